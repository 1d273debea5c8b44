package soak

import (
	"crypto/tls"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"slices"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/flood"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// A kind is one way to go wrong.
type kind struct {
	name    string
	subject subject
	// usesAPI is set if begin or end needs the API server, and stopsAPI if that is down in between.
	usesAPI, stopsAPI bool
	// begin strikes the subject's member of that number, and returns what ends the fault.
	begin func(w *world, n int) (end func())
}

// A subject is what a kind strikes. One member has one fault at a time.
type subject string

const (
	aReplica          subject = "replica"
	anInstance        subject = "instance"
	aWorkload         subject = "workload"
	theAPI            subject = "API"
	kubeProxy         subject = "kube-proxy"
	controllerManager subject = "controller manager"
)

func (w *world) members(s subject) int {
	switch s {
	case aReplica:
		return len(w.replicas)
	case anInstance:
		return len(w.instances)
	case aWorkload:
		return len(w.workloads)
	default:
		return 1
	}
}

var kinds = slices.Concat(cuts, []*kind{
	{name: "one packet in five to it is lost", subject: anInstance, begin: func(w *world, n int) func() {
		return w.dropAt(n, "iifname eth0 numgen random mod 5 0")
	}},
	{name: "its app is down", subject: anInstance, begin: func(w *world, n int) func() {
		w.instances[n].app.stop()
		return w.instances[n].app.start
	}},
	{name: "its agent is killed", subject: anInstance, begin: func(w *world, n int) func() { return kill(w.instances[n].Process) }},
	{name: "its agent is restarted", subject: anInstance, begin: func(w *world, n int) func() { return terminate(w.instances[n].Process) }},
	{name: "its agent is frozen", subject: anInstance, begin: func(w *world, n int) func() { return freeze(w.instances[n].Process) }},
	{name: "its token file is empty, and its tunnels are cut", subject: anInstance, begin: (*world).emptyToken},

	{name: "is killed, and restarts at its address", subject: aReplica, begin: func(w *world, n int) func() { return kill(w.replicas[n].Process) }},
	{name: "is frozen", subject: aReplica, begin: func(w *world, n int) func() { return freeze(w.replicas[n].Process) }},
	{name: "is cut off from the API", subject: aReplica, begin: func(w *world, n int) func() { return stop(w.replicas[n].api) }},
	{name: "is flooded", subject: aReplica, begin: (*world).flood},
	{name: "is rolled", subject: aReplica, usesAPI: true, begin: func(w *world, n int) func() { return w.replace(n, syscall.SIGTERM) }},
	{name: "is killed, and its Pod replaced", subject: aReplica, usesAPI: true, begin: func(w *world, n int) func() { return w.replace(n, syscall.SIGKILL) }},

	{name: "loses its egress", subject: aWorkload, usesAPI: true, begin: func(w *world, n int) func() {
		wl := w.workloads[n]
		w.Workload(wl.namespace, wl.name, wl.serves)
		return func() { w.Workload(wl.namespace, wl.name, wl.serves, wl.egress) }
	}},
	{name: "or its Service is deleted, and made again", subject: aWorkload, usesAPI: true, begin: (*world).remake},

	{name: "loses etcd", subject: theAPI, stopsAPI: true, begin: func(w *world, _ int) func() {
		w.Etcd.Freeze()
		return func() { w.Etcd.Thaw(); w.WaitAPI() }
	}},
	{name: "is killed", subject: theAPI, stopsAPI: true, begin: (*world).killAPI},
	{name: "lags", subject: kubeProxy, begin: func(w *world, _ int) func() { return freeze(w.KubeProxy) }},
	{name: "lags", subject: controllerManager, begin: func(w *world, _ int) func() { return freeze(w.ControllerManager) }},
})

func stop(s *lab.Server) (end func()) {
	s.Stop()
	return s.Start
}

func kill(p *lab.Process) (end func()) {
	p.Kill()
	return func() { p.Start() }
}

// terminate kills the process if it has not left by the fault's end, as a grace period would.
func terminate(p *lab.Process) (end func()) {
	p.Signal(syscall.SIGTERM)
	return func() { kill(p)() }
}

func freeze(p *lab.Process) (end func()) {
	p.Freeze()
	return p.Thaw
}

func (w *world) dropAt(n int, packets string) (end func()) {
	vm := w.instances[n].vm
	vm.Nft("table inet loss { chain input { type filter hook prerouting priority -300; " + packets + " drop; }; }")
	return func() { vm.Nft("delete table inet loss") }
}

func (w *world) emptyToken(n int) (end func()) {
	in := w.instances[n]
	token, err := os.ReadFile(in.TokenFile)
	w.Must(err)
	w.Rewrite(in.TokenFile, "")
	stop(in.hop)()
	return func() { w.Rewrite(in.TokenFile, string(token)) }
}

// flood abuses a replica's tunnel port in every way that the harness knows, and holds silent connections to it.
func (w *world) flood(n int) (end func()) {
	const silent = 200
	from, addr := w.PodHost(), w.replicas[n].Addr()
	var conns []net.Conn
	for range silent {
		if conn, err := from.Dial(addr); err == nil { // it may be starting
			conns = append(conns, conn)
		}
	}
	for i, step := range slices.Collect(maps.Values(flood.Kinds))[:min(len(flood.Kinds), len(conns))] {
		secure := tls.Client(conns[i], &tls.Config{InsecureSkipVerify: true, NextProtos: []string{tunnel.ALPN}})
		go func() {
			if client, err := flood.Open(secure, tunnel.ControlAuthority, nil); err == nil {
				_ = client.Flood(step, tunnel.HandshakeTimeout) // other tests hold that it is dropped
			}
		}()
	}
	return func() {
		for _, conn := range conns {
			conn.Close()
		}
	}
}

// replace starts a replica in a new Pod, and ends an old one with a signal.
func (w *world) replace(n int, signal syscall.Signal) (end func()) {
	old := w.replicas[n]
	w.replicas[n] = w.startReplica()
	w.replicas[n].Pod.SetReady(true)
	old.Pod.Terminate()
	old.Signal(signal)
	return func() {
		old.Kill()
		old.Pod.Delete()
	}
}

// remake deletes the user's Service that a workload joins, or else the workload with the Service that it owns.
func (w *world) remake(n int) (end func()) {
	wl := w.workloads[n]
	if wl == w.joined {
		w.Must(w.Client.CoreV1().Services(wl.namespace).Delete(w.t.Context(), wl.name, metav1.DeleteOptions{}))
		return func() { w.makeUsersService(wl.namespace) }
	}
	w.DeleteWorkload(wl.namespace, wl.name)
	return func() { w.Workload(wl.namespace, wl.name, wl.serves, wl.egress) }
}

func (w *world) killAPI(int) (end func()) {
	w.API.Kill()
	return func() {
		w.API.Start()
		w.WaitAPI()
		// Their informers would back off for over a minute, which is no fault of ours.
		w.restartKubeProxy()
		kill(w.ControllerManager)()
	}
}

var emptyEndpointChain = regexp.MustCompile(`chain (endpoint-\S+) \{\s*\}`)

// restartKubeProxy works around a fault of kube-proxy 1.34. It empties the chain of an endpoint that has
// gone, and deletes it only later. A new process trusts any chain that exists, so if that endpoint has
// come back meanwhile, its share of calls is refused.
func (w *world) restartKubeProxy() {
	w.KubeProxy.Kill()
	list := w.Command("nft", "list", "table", "ip", "kube-proxy")
	list.Privileged = true
	for _, chain := range emptyEndpointChain.FindAllStringSubmatch(list.Output(), -1) {
		w.t.Logf("deleting kube-proxy's empty chain %s", chain[1])
		w.Node().Nft("delete chain ip kube-proxy " + chain[1])
	}
	w.KubeProxy.Start()
}

// A fault is one entry of a schedule.
type fault struct {
	*kind
	member   int
	from, to time.Duration
}

// clashes reports whether two faults could not both be carried out.
func (f fault) clashes(other fault) bool {
	overlap := f.from <= other.to && other.from <= f.to
	return overlap && (f.subject == other.subject && f.member == other.member || f.usesAPI && other.stopsAPI || f.stopsAPI && other.usesAPI)
}

// A deck deals every kind once before it deals any again, so that even a short run has them all.
type deck struct {
	*rand.Rand
	left []*kind
}

// deal draws the faults of one round. They overlap, and all end within it.
func (d *deck) deal(w *world, round time.Duration) (faults []fault) {
	between := func(least, most time.Duration) time.Duration {
		return (least + time.Duration(d.Int64N(int64(most-least)))).Round(10 * time.Millisecond)
	}
	for at := time.Duration(0); at < round-time.Second; at += between(0, 5*time.Second) {
		if len(d.left) == 0 {
			d.left = slices.Clone(kinds)
			d.Shuffle(len(d.left), func(i, j int) { d.left[i], d.left[j] = d.left[j], d.left[i] })
		}
		// Most are short. Some outlast a tunnel's ping and a replica's Lease.
		longest := []time.Duration{2 * time.Second, 10 * time.Second, 25 * time.Second}[d.IntN(3)]
		until := min(at+between(100*time.Millisecond, longest), round)
		for i, k := range d.left {
			if f := (fault{k, d.IntN(w.members(k.subject)), at, until}); !slices.ContainsFunc(faults, f.clashes) {
				faults, d.left = append(faults, f), slices.Delete(d.left, i, i+1)
				break
			}
		}
	}
	return faults
}
