package faults

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// laggingLoad calls hello as a node would whose kube-proxy is 3 s behind the API.
func (w *world) laggingLoad() *load {
	return w.repeat("new connections from a lagging node", maxInFlight, func() error {
		list, err := w.Client.DiscoveryV1().EndpointSlices(w.shop).List(w.t.Context(), metav1.ListOptions{
			LabelSelector: discoveryv1.LabelServiceName + "=hello", ResourceVersion: "0",
		})
		if err != nil {
			return err
		}
		var ready []string
		for _, s := range list.Items {
			if s.AddressType == discoveryv1.AddressTypeIPv4 && *s.Endpoints[0].Conditions.Ready {
				ready = append(ready, net.JoinHostPort(s.Endpoints[0].Addresses[0], strconv.Itoa(int(*s.Ports[0].Port))))
			}
		}
		if len(ready) == 0 {
			return errors.New("no endpoint is ready")
		}
		time.Sleep(3 * time.Second)
		_, err = w.web.Call(ready[rand.IntN(len(ready))])
		return err
	})
}

// Also the case Tailscale 14326.
func TestRollingEveryReplicaFailsNoNewConnection(t *testing.T) {
	w := newWorld(t, 2)
	in := w.instance("v1", "--gateway", w.gateway.Addr())
	w.WaitEndpoints(w.shop, "hello", 2)
	load := append(w.newConnections(in), w.laggingLoad())
	for _, old := range w.replicas {
		w.gateway.StartReplica()
		if status := old.Evict(); status != 0 {
			t.Errorf("%s ended with status %d", old.Name, status)
		}
		w.Within(5*time.Second, old.Name+" to leave nothing", func() error { return w.swept(old) })
	}
	load.unharmed()
	w.WaitEndpoints(w.shop, "hello", 2)
}

// A Deployment does not wait for a terminating Pod, so the old replicas drain side by side.
func TestLongQueriesOutlastARolloutAndEachReplicaLeavesWithItsLast(t *testing.T) {
	const long = 30 * time.Second // past the program's own default, so it is the chart's that holds
	w := newWorld(t, 2)
	in := w.instance("v1", "--gateway", w.gateway.Addr())
	var queries loads
	for _, old := range w.replicas {
		queries = append(queries, w.hold(w.web.Host, w.endpointAt(old)))
	}
	outbound, fresh := w.hold(in.vm, in.db), w.newConnections(in)
	for _, old := range w.replicas {
		w.gateway.StartReplica()
		old.Pod.Terminate()
		old.Signal(syscall.SIGTERM)
	}
	time.Sleep(long)
	append(fresh, outbound).unharmed()
	for i, old := range w.replicas {
		loads{queries[i]}.unharmed()
		t.Log("it left after", w.Within(3*time.Second, old.Name+" to leave", func() error { return lab.Is(old.Running(), false) }))
		w.Must(errors.Join(lab.Is(old.Wait(), 0), w.swept(old)))
	}
	w.WaitEndpoints(w.shop, "hello", 2)
}

func TestRollingTwoAgentsFailsNoNewConnection(t *testing.T) {
	w := newWorld(t, 2)
	// One on each replica, so that each restart takes an endpoint away.
	at := func(i int) []string { return []string{"--gateway", w.replicas[i].Addr()} }
	agents := []*instance{w.instance("a", at(0)...), w.instance("b", at(1)...)}
	load := loads{w.load(w.web.Host, w.hello()), w.laggingLoad()}
	for i, in := range agents {
		open := w.web.Connect(w.endpointAt(w.replicas[i]))
		w.Must(exchange(open))
		in.Signal(syscall.SIGTERM)
		w.WaitEndpoints(w.shop, "hello", 1)
		time.Sleep(4 * time.Second) // past its wait for stragglers
		w.Must(exchange(open))
		open.Close()
		if status := in.Wait(); status != 0 {
			t.Errorf("%s ended with status %d", in.Name, status)
		}
		w.start(in)
	}
	load.unharmed()
}

func TestADrainingReplicaLetsGoInOrder(t *testing.T) {
	const deadline = 16 * time.Second
	w := newWorld(t, 1, "--drain-timeout", deadline.String())
	old, in := w.replicas[0], w.instance("v1")
	port := w.endpointAt(old)
	finishing := loads{w.hold(w.web.Host, port), w.hold(in.vm, in.db)}
	endless := w.web.Connect(port)
	w.Must(exchange(endless))

	began := time.Now()
	old.Signal(syscall.SIGTERM)
	w.Within(2*time.Second, "it to turn unready", func() error { return lab.Is(old.Ready() != nil, true) })
	in.WaitLog("the replica is draining")
	w.Within(8*time.Second, "its endpoints to be terminating", func() error {
		return lab.Is(slices.ContainsFunc(w.Slices(w.shop, "hello"), func(s discoveryv1.EndpointSlice) bool {
			c := s.Endpoints[0].Conditions
			return !*c.Ready && *c.Serving && *c.Terminating
		}), true)
	})
	// With nothing else ready, kube-proxy goes on sending to them.
	stragglers := w.newConnections(in)
	time.Sleep(time.Until(began.Add(8 * time.Second)))
	stragglers.unharmed()
	time.Sleep(time.Until(began.Add(deadline - 4*time.Second)))
	finishing.unharmed()

	if _, err := io.ReadAll(endless); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a connection that outlasts the deadline: got %v, want a reset", err)
	}
	if status, took := old.Wait(), time.Since(began); status != 0 || took > deadline+3*time.Second {
		t.Errorf("it ended with status %d after %v", status, took)
	}
	w.Must(w.swept(old))
}
