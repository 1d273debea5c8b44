package faults

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/app"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// A transfer is one connection that is never idle, so that a cut always finds bytes on their way.
type transfer struct {
	*load
	done atomic.Int64 // exchanges
}

func (w *world) transfer(from *lab.Host, addr string) *transfer {
	conn, t := from.Connect(addr), &transfer{}
	w.Must(exchange(conn))
	t.load = w.repeat("a transfer with "+addr, 1, func() error {
		conn.SetDeadline(time.Now().Add(2 * time.Minute))
		_, err := app.Exchange(conn, 100<<10, 100<<10)
		if err == nil {
			t.done.Add(1)
		}
		return err
	})
	stop := t.stop
	t.stop = func() { stop(); conn.Close() }
	return t
}

type transfers []*transfer

// transfers starts one through each replica, and two from the instance.
func (w *world) transfers(in *instance) (all transfers) {
	for _, r := range w.replicas {
		all = append(all, w.transfer(w.web.Host, w.endpointAt(r)), w.transfer(in.vm, in.db))
	}
	return all
}

// flowAgain checks that each completes two more exchanges in the promised time. The first may have been all but done.
func (all transfers) flowAgain(w *world, after string) {
	w.t.Helper()
	var before []int64
	for _, t := range all {
		before = append(before, t.done.Load())
	}
	took := w.Within(8*time.Second, "bytes to flow after "+after, func() error {
		for i, t := range all {
			if t.done.Load() < before[i]+2 {
				return fmt.Errorf("%s is stuck: %v", t.what, failures(t.after(time.Time{})))
			}
		}
		return nil
	})
	w.t.Logf("after %s, bytes flowed in %v", after, took)
}

func (all transfers) unharmed() {
	var ls loads
	for _, t := range all {
		ls = append(ls, t.load)
	}
	ls.unharmed()
}

// balancer starts a real HAProxy before the replicas, and returns it with its address.
func (w *world) balancer(algorithm string) (*lab.Process, string) {
	host := w.PodHost()
	addr := host.Addr(lab.TunnelPort)
	config := fmt.Sprintf("listen tunnels\n mode tcp\n bind %s\n balance %s\n retries 2\n option redispatch 1\n"+
		" timeout connect 1s\n timeout client 1h\n timeout server 1h\n", addr, algorithm)
	for _, r := range w.replicas {
		config += fmt.Sprintf(" server %s %s\n", r.Name, r.Addr())
	}
	haproxy := host.Command("haproxy", "-db", "-f", w.File("haproxy.cfg", config)).Start()
	w.Eventually("HAProxy to listen", func() error { return host.Accepts(addr) })
	return haproxy, addr
}

func TestOpenConnectionsOutliveTheirTunnels(t *testing.T) {
	t.Parallel()
	for _, algorithm := range []string{"roundrobin", "source"} {
		t.Run(algorithm, func(t *testing.T) {
			w := newWorld(t, 2)
			haproxy, addr := w.balancer(algorithm)
			in := w.instance("v1", "--gateway", addr)
			open := w.transfers(in)

			haproxy.Kill()
			time.Sleep(3 * time.Second)
			haproxy.Start()
			open.flowAgain(w, "the balancer's restart")

			in.vm.Readdress()
			open.flowAgain(w, "a new address")

			heal := in.vm.Partition()
			time.Sleep(45 * time.Second)
			w.Must(lab.Is(in.Metrics().Sum("meshcon_agent_held_connections"), float64(len(open))))
			heal()
			open.flowAgain(w, "45 s of silence")

			open.unharmed()
			w.Must(lab.Is(in.Metrics().Sum("meshcon_agent_lost_connections_total"), 0))
			w.Eventually("the surplus tunnels to close", func() error { return lab.Is(in.Metrics().Sum("meshcon_agent_tunnels"), 2) })
		})
	}
}

// No balancer leads to a replica that drains, so the other must pass the tunnel on.
func TestAConnectionOnADrainingReplicaOutlivesACut(t *testing.T) {
	w := newWorld(t, 2, "--drain-timeout", "2m")
	draining := w.replicas[0]
	var target atomic.Pointer[string]
	target.Store(new(draining.Addr()))
	hop := w.PodHost().Serve(func(conn net.Conn) { lab.RelayTo(*target.Load())(conn) })
	in := w.instance("v1", "--gateway", hop.Addr)
	open := transfers{w.transfer(w.web.Host, w.endpointAt(draining))}

	target.Store(new(w.replicas[1].Addr()))
	draining.Signal(syscall.SIGTERM)
	in.WaitLog("the replica is draining")
	hop.Stop()
	hop.Start()
	open.flowAgain(w, "the cut")
	w.Must(lab.Is(w.replicas[1].Metrics().Sum("meshcon_gateway_spliced_tunnels"), 1))
	open.unharmed()
	draining.WaitLog("drained")
}

// The replica in between cannot see whether the agent is ever admitted.
func TestAStrangerCannotKeepASpliceOpen(t *testing.T) {
	w := newWorld(t, 2)
	near, far := w.replicas[0], w.replicas[1]
	spliced := func(want float64) func() error {
		return func() error { return lab.Is(near.Metrics().Sum("meshcon_gateway_spliced_tunnels"), want) }
	}
	handshake := func(replica string) error {
		return tls.Client(w.web.Connect(near.Addr()), &tls.Config{InsecureSkipVerify: true, NextProtos: tunnel.Only(replica).Protocols()}).Handshake()
	}
	if err := handshake("nobody"); !tunnel.IsNoSuchReplica(err) {
		t.Errorf("a dial for a replica that does not exist gave %v", err)
	}
	w.Eventually("a splice", func() error { return handshake(far.Name) })
	w.Must(spliced(1)())
	w.Within(tunnel.HandshakeTimeout+3*time.Second, "it to end", spliced(0))
}

// A witness tells how the caller and the server of each connection saw it end.
type witness struct{ ended chan error }

// witnessed starts an agent behind a hop, with one idle connection to it and one from it.
func (w *world) witnessed(args ...string) (vm *lab.Host, hop *lab.Server, ends witness) {
	ends = witness{make(chan error, 4)}
	watch := func(conn net.Conn) {
		conn.SetDeadline(time.Time{})
		_, err := io.Copy(io.Discard, conn)
		ends.ended <- err
	}
	serve := func(conn net.Conn) {
		if _, err := io.CopyN(conn, conn, 1); err == nil { // and not the probe
			watch(conn)
		}
	}
	w.Pod(w.shop, "idle").Serve(serve)
	w.Service(w.shop, "idle")
	vm, hop = w.Remote(), w.PodHost().Relay(w.replicas[0].Addr())
	forward := w.Loopback()
	w.gateway.StartAgent(vm, w.shop, "hello",
		append(args, "--gateway", hop.Addr, "--port", "http="+vm.Serve(serve).Addr, "--forward", forward+":idle:80")...).WaitReady()
	for from, addr := range map[*lab.Host]string{w.web.Host: w.endpointAt(w.replicas[0]), vm: forward} {
		w.Eventually("a connection to open", func() error {
			conn := from.Connect(addr)
			_, _ = conn.Write([]byte{1}) // the read fails too
			_, err := conn.Read(make([]byte, 1))
			if err == nil {
				go watch(conn)
			}
			return err
		})
	}
	return vm, hop, ends
}

// reset waits for so many more ends to be reset, and checks that each came between least and most after since.
func (ends witness) reset(t *testing.T, count int, since time.Time, least, most time.Duration) {
	t.Helper()
	for range count {
		select {
		case err := <-ends.ended:
			if took := time.Since(since); !errors.Is(err, syscall.ECONNRESET) || took < least {
				t.Errorf("an end read %v after %v, want a reset after at least %v", err, took, least)
			}
		case <-time.After(time.Until(since.Add(most))):
			t.Fatalf("an end is still open after %v", most)
		}
	}
}

func TestAHeldConnectionIsResetAtBothEnds(t *testing.T) {
	t.Parallel()
	t.Run("after a minute of silence", func(t *testing.T) {
		vm, _, ends := newWorld(t, 1).witnessed()
		cut := time.Now()
		vm.Partition()
		ends.reset(t, 4, cut, time.Minute, 70*time.Second)
	})
	t.Run("10 s after a reset", func(t *testing.T) {
		_, hop, ends := newWorld(t, 1).witnessed()
		cut := time.Now()
		hop.Stop()
		ends.reset(t, 4, cut, 10*time.Second, 13*time.Second)
	})
	t.Run("as soon as its agent may not connect", func(t *testing.T) {
		w := newWorld(t, 1)
		_, hop, ends := w.witnessed()
		hop.Stop()
		w.Eventually("both to be held", func() error { return lab.Is(w.replicas[0].Metrics().Sum("meshcon_gateway_held_connections"), 2) })
		w.Workload(w.shop, "hello", helloSpec, "principals: []")
		ends.reset(t, 2, time.Now(), 0, 2*time.Second)
	})
	t.Run("at a drain's deadline", func(t *testing.T) {
		w := newWorld(t, 1, "--drain-timeout", "3s")
		vm, _, ends := w.witnessed()
		vm.Partition()
		w.Eventually("both to be held", func() error { return lab.Is(w.replicas[0].Metrics().Sum("meshcon_gateway_held_connections"), 2) })
		w.replicas[0].Signal(syscall.SIGTERM)
		ends.reset(t, 2, time.Now(), 0, 6*time.Second)
	})
	for name, args := range map[string]struct{ gateway, agent []string }{
		"gateway": {gateway: []string{"--no-resume"}}, "agent": {agent: []string{"--no-resume"}},
	} {
		t.Run("at once if the "+name+" has --no-resume", func(t *testing.T) {
			_, hop, ends := newWorld(t, 1, args.gateway...).witnessed(args.agent...)
			hop.Stop()
			ends.reset(t, 4, time.Now(), 0, 2*time.Second)
		})
	}
}
