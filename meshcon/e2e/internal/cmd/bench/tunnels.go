package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/load"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

const tunnelsPerWorkload = 10

// A fleet is many agents, in crowds.
type fleet struct {
	*bench
	namespace          string
	gateway            *lab.Gateway
	tunnels, workloads int
}

func (b *bench) tunnels() {
	b.atTwoSizes("Tunnels on one replica, 10 to a workload", "tunnels", 5000, func(size int, add func(figure, float64)) {
		f := &fleet{bench: b, namespace: b.Namespace("fleet"), tunnels: size, workloads: size / tunnelsPerWorkload}
		f.gateway = b.Gateway(lab.GatewayOptions{Watch: []string{f.namespace}})
		first := f.gateway.StartReplica()
		// The second also takes the first's address, as it would a balancer's.
		second := f.gateway.NewReplica("--bind", first.Pod.IP.String())
		defer second.Kill()
		crowds := f.prepare()
		f.awaitRest()
		before := usageOf(first.Process)
		heap, stacks := b.collect(first)

		for _, crowd := range crowds {
			defer crowd.Kill()
			crowd.Start().WaitLog(crowdConnected)
		}
		b.Eventually("all to be routable", func() error { return lab.Is(f.routable(first), size) })
		f.measureRest(first, add)
		add(bounded("Resident KiB per idle tunnel", 100), float64(usageOf(first.Process).resident-before.resident)/kib/float64(size))
		heapNow, stacksNow := b.collect(first)
		add(figure{name: "Of that, live heap and stacks"}, (heapNow+stacksNow-heap-stacks)/kib/float64(size))
		f.measureAgents(first, add)

		writes, began := f.awaitRest(), time.Now()
		first.Kill()
		second.Start()
		second.WaitReady()
		back := 0
		for back < size && time.Since(began) < lab.Patience {
			time.Sleep(250 * time.Millisecond)
			back = f.routable(second)
		}
		add(bounded("Replica killed, to all routable on a new one or a minute, s", 45), time.Since(began).Seconds())
		add(figure{name: "Tunnels back by then"}, float64(back))
		add(figure{name: "API writes for that, per workload"}, float64(len(f.gateway.Writes())-writes)/float64(f.workloads))
	})
}

func (f *fleet) prepare() (crowds []*lab.Process) {
	name := func(i int) string { return fmt.Sprint("app-", i%f.workloads) }
	f.Must(load.Parallel(f.workloads, writers, func(i int) error {
		f.ServiceAccount(f.namespace, name(i))
		return f.TryWorkload(f.namespace, name(i), "ports: [{name: tcp, port: 80}]")
	}))
	members := make([]member, f.tunnels)
	f.Must(load.Parallel(f.tunnels, writers, func(i int) error {
		members[i] = member{Workload: f.namespace + "/" + name(i), Instance: fmt.Sprint("instance-", i), Token: f.Token(f.namespace, name(i), lab.Audience)}
		return nil
	}))
	pin := f.gateway.MeshEnv("CA_PIN")
	for some := range slices.Chunk(members, crowdSize) {
		spec, err := json.Marshal(crowd{Gateway: f.gateway.Replicas[0].Addr(), Pin: pin, Members: some})
		f.Must(err)
		process := f.Command(f.self, "crowd")
		process.Env = []string{"GOMAXPROCS=1", "GOGC=400"}
		process.Stdin = bytes.NewReader(spec)
		crowds = append(crowds, process)
	}
	return crowds
}

func ready(slice *discoveryv1.EndpointSlice) bool {
	return slice.AddressType == discoveryv1.AddressTypeIPv4 && len(slice.Endpoints) > 0 && *slice.Endpoints[0].Conditions.Ready
}

// routable returns how many tunnels a replica holds; once that is all, no more than its ready endpoints
// account for. Listing them sooner would take the cores from the replica. One too busy to say holds none.
func (f *fleet) routable(r *lab.Replica) int {
	text, err := f.Node().Get("http://" + r.Pod.Addr(lab.HealthPort) + "/metrics")
	if err != nil {
		return 0
	}
	_, held, _ := strings.Cut(text, "\nmeshcon_gateway_tunnels ")
	held, _, _ = strings.Cut(held, "\n")
	if int(number(held)) < f.tunnels {
		return int(number(held))
	}
	list, err := f.Client.DiscoveryV1().EndpointSlices(f.namespace).List(ctx, metav1.ListOptions{LabelSelector: v1alpha1.LabelGateway + "=" + r.Name})
	f.Must(err)
	published := 0
	for i := range list.Items {
		if ready(&list.Items[i]) {
			published++
		}
	}
	return min(f.tunnels, published*tunnelsPerWorkload)
}

// awaitRest waits until the gateway has stopped writing, and returns how many writes it has made.
func (f *fleet) awaitRest() (writes int) {
	const calm = 2500 * time.Millisecond // a status is written at most every 2 s
	writes = len(f.gateway.Writes())
	f.Within(3*lab.Patience, "the gateway to stop writing", func() error {
		time.Sleep(calm)
		last := writes
		writes = len(f.gateway.Writes())
		return lab.Is(writes, last)
	})
	return writes
}

func (f *fleet) measureRest(r *lab.Replica, add func(figure, float64)) {
	period, writes := 10*f.duration, f.awaitRest()
	elapsed, cpu := (&path{ends: []*lab.Process{r.Process}}).cost(func() { time.Sleep(period) })
	add(figure{name: fmt.Sprintf("API writes in %v at rest, but for Leases and TokenReviews", period)}, float64(len(f.gateway.Writes())-writes))
	add(figure{name: "CPU at rest, % of a core"}, 100*cpu/elapsed)
}
