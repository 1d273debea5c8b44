package router

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/backend"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/network"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/ports"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/quota"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/datagram"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/h2"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
	"github.com/meshcon/meshcon/pkg/relay"
)

var (
	hello = discovery.Key{Namespace: "shop", Name: "hello"}
	job   = discovery.Key{Namespace: "shop", Name: "job"}
	quiet = slog.New(slog.DiscardHandler)
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A rig is a cluster in which the workload job may call the workload hello. Its replicas share one
// mirror, and are told apart by their loopback addresses.
type rig struct {
	t      *testing.T
	mirror *discovery.Mirror

	// These apply to the replicas that are made afterwards.
	eager int // the calls that may send bytes ahead of an answer
	dial  func(context.Context, string, netip.AddrPort) (net.Conn, error)
	mesh  interface {
		MeshServer
		backend.MeshClient
	}
}

func newRig(t *testing.T, traffic discovery.Traffic) *rig {
	g := &rig{t: t, mirror: discovery.New(), eager: 100}
	g.mirror.SetWorkload(hello, &discovery.Workload{Meta: discovery.Meta{Key: hello}, Spec: v1alpha1.RemoteWorkloadSpec{Ports: []v1alpha1.Port{{Name: "http", Port: 80}}}})
	g.mirror.SetWorkload(job, &discovery.Workload{Meta: discovery.Meta{Key: job}, Spec: v1alpha1.RemoteWorkloadSpec{Egress: []v1alpha1.EgressRule{{Service: "*"}}}})
	g.mirror.SetService(hello, &discovery.Service{
		Meta: discovery.Meta{Key: hello}, Owner: discovery.Owner{Name: hello.Name}, Traffic: traffic,
		Ports: []discovery.ServicePort{{Name: "http", Port: 80, Protocol: corev1.ProtocolTCP}},
	})
	return g
}

type testReplica struct {
	*Router
	t    *testing.T
	addr netip.Addr
}

// replica returns one that is not on the network.
func (g *rig) replica(n byte) *testReplica {
	addr := netip.AddrFrom4([4]byte{127, 0, 2, n})
	ways, waiting, dial := roster.New(), quota.New(100), g.dial
	if dial == nil {
		dial = func(ctx context.Context, owner string, to netip.AddrPort) (net.Conn, error) {
			return network.NewDialer([]netip.Addr{addr}).Dial(ctx, owner, to)
		}
	}
	backends := backend.New(backend.Config{
		Replica: addr.String(), Mirror: g.mirror, Roster: ways, Dial: dial, Mesh: g.mesh, Waiting: waiting, Eager: quota.New(g.eager),
		DialUDP: func(ctx context.Context, flows *datagram.Table, owner string, to netip.AddrPort) (net.Conn, error) {
			return network.NewDialer([]netip.Addr{addr}).DialUDP(ctx, flows, owner, to)
		},
	})
	r := &testReplica{t: g.t, addr: addr, Router: New(Config{
		Replica: addr.String(), ClusterDomain: "cluster.local", Mirror: g.mirror, Roster: ways, Backends: backends, Waiting: waiting, Mesh: g.mesh,
		Telemetry: telemetry.New(quiet, false),
	})}
	g.t.Cleanup(backends.Close)
	g.t.Cleanup(r.Close)
	return r
}

// peer returns a replica with a Lease, which publishes hello. An older one has no peer port.
func (g *rig) peer(n byte, older bool) *testReplica {
	r := g.replica(n)
	key := discovery.Key{Namespace: hello.Namespace, Name: r.Replica}
	lease := &discovery.Replica{Meta: discovery.Meta{Key: key}, Gateway: r.Replica, Addrs: []netip.Addr{r.addr}, WorkloadPorts: discovery.PortRange{First: 1, Last: 65535}}
	if !older {
		lease.PeerPort = r.listen(r.Peer)
	}
	g.mirror.SetReplica(key, lease)
	g.mirror.SetSlice(key, &discovery.Slice{
		Meta: discovery.Meta{Key: key}, Service: hello.Name, Ours: true, Gateway: r.Replica, Workload: hello,
		Ports:     []discovery.SlicePort{{Name: "http", Port: r.listen(r.inbound), Protocol: corev1.ProtocolTCP}},
		Endpoints: []discovery.Endpoint{{Addr: r.addr, Ready: true}},
	})
	return r
}

func (r *testReplica) inbound(conn net.Conn) {
	r.Inbound(ports.Owner{Workload: hello, Port: tunnel.Port{Name: "http"}}, conn)
}

func (r *testReplica) listen(handle func(net.Conn)) uint16 {
	l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(r.addr, 0)))
	must(r.t, err)
	r.t.Cleanup(func() { l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go handle(conn)
		}
	}()
	return l.Addr().(*net.TCPAddr).AddrPort().Port()
}

// newTunnel returns the end that opens streams, for handler to take.
func newTunnel(t *testing.T, handler func(tunnel.Stream)) tunnel.Session {
	a, b := net.Pipe()
	opener, acceptor := h2.Client(a, h2.Config{Accept: tunnel.Stream.Reset}), h2.Server(b, h2.Config{Accept: handler})
	t.Cleanup(func() {
		opener.Close()
		acceptor.Close()
	})
	return opener
}

type testLink struct{ tunnel.Session }

func (l testLink) Open(_ context.Context, in tunnel.Inbound) (relay.Pending, error) {
	return l.Session.Open(in.Request())
}

// admit enters an instance of hello.
func (r *testReplica) admit(instance string, handler func(tunnel.Stream)) *roster.Way {
	way := &roster.Way{Link: testLink{newTunnel(r.t, handler)}, Instance: instance, Name: instance, Ports: []tunnel.Port{{Name: "http"}, statsPort}}
	r.Roster.Add(hello, way, tunnel.State{Ready: true})
	return way
}

// answerAs is an app that reads "ping" and says its name.
func answerAs(name string) func(tunnel.Stream) {
	return func(s tunnel.Stream) {
		defer s.Close()
		got := make([]byte, len("ping"))
		if s.Accept(nil) != nil {
			return
		}
		if _, err := io.ReadFull(s, got); err == nil && string(got) == "ping" {
			_, _ = io.WriteString(s, name)
		}
	}
}

// open starts a call from an instance of job to hello, and sends "ping" ahead of the answer.
func (r *testReplica) open(instance string) tunnel.Stream { return r.openTo(instance, "hello:80") }

func (r *testReplica) openTo(instance, target string) tunnel.Stream {
	stream, err := newTunnel(r.t, func(s tunnel.Stream) { r.Outbound(job, &roster.Way{Name: instance}, s) }).Open(tunnel.Request{Authority: target})
	must(r.t, err)
	_, _ = io.WriteString(stream, "ping") // if it has been refused, reading says so
	return stream
}

// callFrom makes a call from a pod's address, and returns the caller's end.
func (r *testReplica) callFrom(addr netip.Addr) net.Conn {
	conn := r.connectTo(r.inbound, addr)
	_, err := io.WriteString(conn, "ping")
	must(r.t, err)
	return conn
}

// connectTo hands one of the router's entrances a connection from an address, and returns the caller's end.
func (r *testReplica) connectTo(entrance func(net.Conn), from netip.Addr) net.Conn {
	near, far := pipe(r.t)
	go entrance(fromAddr{far, from})
	return near
}

// pipe stands in for a TCP connection. Unlike [net.Pipe] it buffers, and can be half closed or reset.
func pipe(t *testing.T) (near, far tunnel.Stream) {
	accepted := make(chan tunnel.Stream)
	near, err := newTunnel(t, func(s tunnel.Stream) { accepted <- s }).Open(tunnel.Request{Authority: "pod:80"})
	must(t, err)
	far = <-accepted
	must(t, far.Accept(nil))
	return near, far
}

type fromAddr struct {
	tunnel.Stream
	addr netip.Addr
}

func (f fromAddr) RemoteAddr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(f.addr, 1))
}

// answer returns all that a call is told.
func answer(conn net.Conn) (string, error) {
	conn.SetReadDeadline(time.Now().Add(time.Minute))
	text, err := io.ReadAll(conn)
	return string(text), errors.Join(err, conn.Close())
}

func expectAnswer(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	if got, err := answer(conn); got != want || err != nil {
		t.Fatalf("got %q and %v, want %q", got, err, want)
	}
}

func refuseWith(reason refusal.Reason, message string) func(tunnel.Stream) {
	return func(s tunnel.Stream) { s.Refuse(refusal.New(reason, "%s", message)) }
}
