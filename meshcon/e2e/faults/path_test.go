package faults

import (
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// Also the case ktunnel 114.
func TestASilentPathIsWithdrawnAndComesBack(t *testing.T) {
	w := newWorld(t, 2)
	in := w.instance("v1", "--gateway", w.gateway.Addr())
	w.WaitEndpoints(w.shop, "hello", 2)
	load := w.newConnections(in)

	heal := in.vm.Partition()
	t.Log("gone after", w.Within(20*time.Second, "its endpoints to go", func() error { return lab.Is(len(w.endpoints()), 0) }))
	w.Within(5*time.Second, "the agent to turn unready", func() error { return lab.Is(in.Ready() != nil, true) })
	time.Sleep(12 * time.Second) // long enough for TCP's own retries to be far apart

	heal()
	t.Log("back after", w.Within(5*time.Second, "an endpoint", func() error { return lab.Is(len(w.endpoints()) > 0, true) }))
	load.unharmedSince(w.settled())
	w.WaitEndpoints(w.shop, "hello", 2)
}

// hop starts a relay to target, in the cluster's network. It writes to seen all that goes to target.
// hangUp ends its first connection, which is left open, and silent, at the target's end.
func (w *world) hop(target string, seen func() io.Writer) (addr string, hangUp func()) {
	var first atomic.Pointer[func()]
	server := w.PodHost().Serve(func(in net.Conn) {
		out, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer out.Close()
		var forgotten atomic.Bool
		first.CompareAndSwap(nil, new(func() { forgotten.Store(true); in.Close() }))
		go func() {
			_, _ = io.Copy(in, out) // either way, the connection is over
			in.Close()
		}()
		if _, _ = io.Copy(out, io.TeeReader(in, seen())); forgotten.Load() {
			<-w.t.Context().Done()
		}
	})
	return server.Addr, func() { (*first.Load())() }
}

func unseen() io.Writer { return io.Discard }

// The case frp 4023.
func TestTheEndOfAHalfOpenTunnelRemovesNothing(t *testing.T) {
	w := newWorld(t, 1)
	r := w.replicas[0]
	addr, hangUp := w.hop(r.Addr(), unseen)
	in := w.instance("v1", "--gateway", addr)
	writes := w.sliceWrites()

	hangUp()
	w.Within(3*time.Second, "a second tunnel", func() error { return lab.Is(r.Metrics().Sum("meshcon_gateway_tunnels"), 2) })
	began := time.Now()
	for range 4 {
		w.call(w.web.Host, w.hello())
	}
	if took := time.Since(began); took > 5*time.Second {
		t.Errorf("calls waited %v for the old tunnel", took)
	}
	load := w.traffic(in)
	w.Eventually("the old tunnel to end", func() error { return lab.Is(r.Metrics().Sum("meshcon_gateway_tunnels"), 1) })
	time.Sleep(2 * time.Second)
	load.unharmed()
	if n := w.sliceWrites() - writes; n > 0 {
		t.Errorf("slices were written %d times", n)
	}
}

// The case Skupper 1621.
func TestBehindAStickyBalancerEveryEndpointReachesTheWorkload(t *testing.T) {
	w := newWorld(t, 3)
	sticky, _ := w.hop(w.replicas[1].Addr(), unseen)
	in := w.instance("v1", "--gateway", sticky)
	load := w.traffic(in)

	// Another workload, stuck on another replica, reaches it too.
	w.Workload(w.shop, "job", "egress: [{service: hello}]")
	vm, hello := w.Remote(), w.Loopback()
	w.gateway.StartAgent(vm, w.shop, "job", "--gateway", w.replicas[2].Addr(), "--forward", hello+":hello:80")
	vm.WaitApp(hello, "v1")
	load = append(load, w.load(vm, hello))

	// The first replica passes a second tunnel on to another, and nobody else publishes the workload.
	w.WaitEndpoints(w.shop, "hello", 2)
	w.endpointAt(w.replicas[1])
	w.Consistently(3*time.Second, "two endpoints that work", func() error {
		for _, endpoint := range w.endpoints() {
			w.call(w.web.Host, endpoint)
		}
		return lab.Is(len(w.endpoints()), 2)
	})
	load.unharmed()
	w.Must(lab.Is(w.replicas[1].Metrics().Sum("meshcon_gateway_tunnels_admitted_total"), 1))
	w.Must(lab.Is(w.replicas[1].Metrics().Sum("meshcon_gateway_spliced_tunnels"), 1))
}
