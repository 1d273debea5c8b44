package faults

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

func TestMain(m *testing.M) {
	lab.Main(m, lab.Options{Tools: []string{"nginx", "haproxy", "tinyproxy", "ss", "kubectl", "openssl", "ssh", "sshd", "ssh-keygen"}})
}

const helloSpec = "ports: [{name: http, port: 80}]\negress: [{service: \"*\"}]"

// A world is one test's gateway and namespace. The namespace holds the workload
// hello, the Pod web that calls it, and the Service db that it calls.
type world struct {
	*lab.Lab
	t       *testing.T
	shop    string
	gateway *lab.Gateway
	web     *lab.Pod
	// replicas are those that the world began with. The first leads.
	replicas []*lab.Replica
}

// newWorld makes the test parallel, and starts so many replicas with args.
func newWorld(t *testing.T, replicas int, args ...string) *world {
	t.Helper()
	t.Parallel()
	return serialWorld(t, replicas, args...)
}

// aloneWorld is newWorld for a test that would starve others of processor time.
func aloneWorld(t *testing.T, replicas int, args ...string) *world {
	t.Helper()
	lab.Alone(t)
	return serialWorld(t, replicas, args...)
}

// serialWorld is newWorld for a test that disturbs the cluster.
func serialWorld(t *testing.T, replicas int, args ...string) *world {
	t.Helper()
	l := lab.New(t)
	w := &world{Lab: l, t: t, shop: l.Namespace("shop")}
	w.gateway = l.Gateway(lab.GatewayOptions{Watch: []string{w.shop}, Args: args})
	w.web = l.Pod(w.shop, "web")
	l.Backend(w.shop, "db")
	l.Workload(w.shop, "hello", helloSpec)
	for range replicas {
		w.replicas = append(w.replicas, w.gateway.StartReplica())
		w.waitLeader(w.replicas[0])
	}
	return w
}

// run runs a subtest in this world.
func (w *world) run(name string, test func(*world)) {
	w.t.Run(name, func(t *testing.T) {
		sub := *w
		sub.Lab, sub.t = lab.New(t), t
		test(&sub)
	})
}

// relayedReplica starts a replica whose way to the API server can be cut.
func (w *world) relayedReplica() (*lab.Replica, *lab.Server) {
	w.t.Helper()
	r, api := w.gateway.NewReplica(), w.Relay(lab.APIServer)
	r.UseAPI(api.Addr)
	r.Start()
	r.WaitReady()
	return r, api
}

// podlessReplica starts a replica that runs in no Pod.
func (w *world) podlessReplica() *lab.Replica {
	w.t.Helper()
	r := w.gateway.NewReplica()
	r.Pod.Delete()
	r.Start()
	w.Eventually(r.Name+" to be ready", r.Ready)
	return r
}

// filter applies nftables rules to the packets that pods receive, until lift is called or the test ends.
func (w *world) filter(rules string) (lift func()) {
	w.t.Helper()
	table := "inet " + w.shop
	w.Node().Nft("table " + table + " { chain input { type filter hook input priority 0; " + rules + "; }; }")
	lift = sync.OnceFunc(func() { w.Node().Nft("delete table " + table) })
	w.t.Cleanup(lift)
	return lift
}

// hello returns the ClusterIP and port of the workload's Service.
func (w *world) hello() string { return w.ServiceAddr(w.shop, "hello", 80) }

// An instance is an agent and its app, on a machine that the cluster cannot dial.
type instance struct {
	*lab.Agent
	name string // what its app answers
	vm   *lab.Host
	db   string // where, on vm, the agent forwards to the Service db
}

// newInstance prepares an instance of hello. Unless args say otherwise, it knows each replica's own address.
func (w *world) newInstance(name string, args ...string) *instance {
	w.t.Helper()
	in := &instance{name: name, vm: w.Remote(), db: w.Loopback()}
	in.Agent = w.gateway.NewAgent(in.vm, w.shop, "hello", append([]string{
		"--instance", name, "--port", "http=" + in.vm.App(name).Addr, "--forward", in.db + ":db:80",
	}, args...)...)
	in.Name = "agent " + name
	return in
}

// instance starts an instance, and waits until calls work both ways.
func (w *world) instance(name string, args ...string) *instance {
	w.t.Helper()
	return w.start(w.newInstance(name, args...))
}

func (w *world) start(in *instance) *instance {
	w.t.Helper()
	in.Start()
	w.waitServing(in)
	return in
}

func (w *world) waitServing(in *instance) {
	w.t.Helper()
	w.web.WaitApp(w.hello(), in.name)
	in.vm.WaitApp(in.db, "db")
}

func (w *world) waitLeader(r *lab.Replica) {
	w.t.Helper()
	w.Eventually(r.Name+" to lead", func() error {
		lease, err := w.Client.CoordinationV1().Leases(w.gateway.Namespace).Get(w.t.Context(), "meshcon-leader", metav1.GetOptions{})
		if err != nil {
			return err
		}
		return lab.Is(*lease.Spec.HolderIdentity, r.Name)
	})
}

func (w *world) endpoints() []string {
	return w.Endpoints(w.shop, "hello", discoveryv1.AddressTypeIPv4)
}

// endpointAt waits until r publishes hello, and returns where.
func (w *world) endpointAt(r *lab.Replica) (addr string) {
	w.t.Helper()
	w.Eventually(r.Name+" to publish hello", func() error {
		for _, addr = range w.endpoints() {
			if strings.HasPrefix(addr, r.Pod.IP.String()+":") {
				return nil
			}
		}
		return fmt.Errorf("the endpoints are %q", w.endpoints())
	})
	return addr
}

// swept returns nil if r has no slice, no entry in status and no Lease.
func (w *world) swept(r *lab.Replica) error {
	w.t.Helper()
	its := metav1.ListOptions{LabelSelector: "meshcon.io/gateway=" + r.Name}
	published, err := w.Client.DiscoveryV1().EndpointSlices(w.shop).List(w.t.Context(), its)
	w.Must(err)
	leases, err := w.Client.CoordinationV1().Leases(w.gateway.Namespace).List(w.t.Context(), its)
	w.Must(err)
	if entry := slices.Contains(w.reporters(), r.Name); entry || len(published.Items)+len(leases.Items) > 0 {
		return fmt.Errorf("it has %d slices and %d Leases; an entry in status: %v", len(published.Items), len(leases.Items), entry)
	}
	return nil
}

// reporters returns the replicas with an entry in hello's status.
func (w *world) reporters() (names []string) {
	for _, entry := range w.GetWorkload(w.shop, "hello").Status.Gateways {
		names = append(names, entry.Name)
	}
	return names
}

// sliceWrites counts the gateway's writes of EndpointSlices so far.
func (w *world) sliceWrites() int {
	return len(slices.DeleteFunc(w.gateway.Writes(), func(r lab.Request) bool { return r.ObjectRef.Resource != "endpointslices" }))
}

// staysAt checks that a replica which has just published again comes to rest on its old port. Its slice
// of the other family may still be on its way, and is written twice if its mirror lags. Nothing else may be.
func (w *world) staysAt(r *lab.Replica, port string) {
	w.t.Helper()
	writes := w.sliceWrites()
	time.Sleep(5 * time.Second)
	late := slices.DeleteFunc(w.gateway.Writes(), func(r lab.Request) bool { return r.ObjectRef.Resource != "endpointslices" })[writes:]
	if len(late) > 2 || slices.ContainsFunc(late, func(r lab.Request) bool { return r.Verb == "delete" }) || w.endpointAt(r) != port {
		w.t.Errorf("%s has not come to rest on its old port: %v", r.Name, late)
	}
}

// call makes one call that must succeed.
func (w *world) call(from *lab.Host, addr string) {
	w.t.Helper()
	if _, err := from.Call(addr); err != nil {
		w.t.Fatalf("calling %s: %v", addr, err)
	}
}
