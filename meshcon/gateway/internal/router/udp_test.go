package router

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/ports"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/internal/datagram"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/discovery/fixture"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

var statsPort = tunnel.Port{Name: "stats", Protocol: tunnel.UDP}

// declareUDP gives hello a UDP port with the number of its TCP port.
func (g *rig) declareUDP() {
	g.editWorkload(hello, func(w *discovery.Workload) {
		w.Spec.Ports = append(w.Spec.Ports, v1alpha1.Port{Name: statsPort.Name, Port: 80, Protocol: v1alpha1.ProtocolUDP})
	})
	g.editService(hello, func(s *discovery.Service) { s.Ports = append(s.Ports, fixture.UDPPort(statsPort.Name, 80)) })
}

// echoStats is an agent that echoes on hello's UDP port, and refuses any other.
func echoStats(s tunnel.Stream) {
	if tunnel.ParseInbound(s.Request()).Port != statsPort {
		s.Refuse(refusal.New(refusal.NoPort, "it is not the UDP port"))
	} else if s.Accept(nil) == nil {
		_, _ = io.Copy(s, s)
		s.Close()
	}
}

func (r *testReplica) inboundUDP(flow net.Conn) {
	r.Inbound(ports.Owner{Workload: hello, Port: statsPort}, flow)
}

func (r *testReplica) openUDP(name string) tunnel.Stream {
	agent := newTunnel(r.t, func(s tunnel.Stream) { r.Outbound(job, &roster.Way{}, s) })
	stream, err := agent.Open(tunnel.Target{Name: name, Port: 80, Protocol: tunnel.UDP}.Request())
	must(r.t, err)
	return stream
}

func expectDatagramEcho(t *testing.T, flow net.Conn) {
	t.Helper()
	sent := datagram.AppendCapsule(nil, []byte("ping"))
	got := make([]byte, len(sent))
	flow.SetDeadline(time.Now().Add(time.Minute))
	_, _ = flow.Write(sent) // if it has ended, reading says so
	if _, err := io.ReadFull(flow, got); err != nil || !bytes.Equal(got, sent) {
		t.Fatalf("got %q and %v", got, err)
	}
}

func expectEnded(t *testing.T, flow net.Conn, after time.Duration) {
	t.Helper()
	began := time.Now()
	if _, err := answer(flow); err == nil || time.Since(began) != after {
		t.Fatalf("got %v after %v, want a reset after %v", err, time.Since(began), after)
	}
}

func TestAFlowLeavesAnInstanceThatDrainsAndALastResort(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		g.declareUDP()
		r := g.replica(1)
		old := r.admit("old", echoStats)
		open := func() []net.Conn {
			flows := []net.Conn{r.connectTo(r.inboundUDP, podAddr(1)), r.openUDP("hello")}
			for _, flow := range flows {
				expectDatagramEcho(t, flow)
			}
			return flows
		}
		flows := open()
		r.Roster.SetState(hello, old, tunnel.State{Ready: true, Draining: true})
		for _, flow := range flows {
			expectEnded(t, flow, 0)
		}
		flows = open()
		r.admit("new", echoStats)
		for _, flow := range flows {
			expectEnded(t, flow, 0)
		}
		flows = open()
		r.admit("another", echoStats)
		expectDatagramEcho(t, flows[0])
		if refusals := r.Telemetry.Refusals(); len(refusals) > 0 {
			t.Errorf("these count as refusals: %v", refusals)
		}
	})
}

func TestAFlowEndsWhenItsSendersAddressPassesOn(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		g.declareUDP()
		web := &discovery.Pod{Meta: fixture.Meta("shop/web"), Addrs: []netip.Addr{podAddr(1)}}
		g.mirror.SetPod(web.Key, web)
		r := g.replica(1)
		r.admit("v1", echoStats)
		flow := r.connectTo(r.inboundUDP, podAddr(1))
		expectDatagramEcho(t, flow)
		g.mirror.SetPod(web.Key, fixture.Edited(new(*web), func(p *discovery.Pod) { p.Ready = true }))
		expectDatagramEcho(t, flow)
		g.mirror.SetPod(web.Key, nil)
		expectEnded(t, flow, 0)
	})
}

func TestFlowsDoNotHoldUpADrain(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		g.declareUDP()
		r := g.replica(1)
		r.admit("v1", echoStats)
		flow := r.openUDP("hello")
		expectDatagramEcho(t, flow)
		r.Retire()
		expectEnded(t, flow, retiredFlowLife)
		synctest.Wait()
		if r.Open() > 0 {
			t.Errorf("%d calls are left", r.Open())
		}
	})
}

func TestACallNeverChangesProtocolWhileAServiceLagsBehindItsWorkload(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		g.editService(hello, func(s *discovery.Service) { s.Ports = []discovery.ServicePort{fixture.UDPPort("http", 80)} })
		r := g.replica(1)
		r.admit("v1", answerAs("v1"))
		expectRefusal(t, r.openUDP("hello"), refusal.NoEndpoint, "no ready endpoint")
	})
}

func TestAFlowIsForwardedToAPeerAsUDPOrNotAtAll(t *testing.T) {
	for name, older := range map[string]bool{"by its peer port": false, "with no peer port": true} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, discovery.Traffic{})
			g.declareUDP()
			r, far := g.peer(1, false), g.peer(2, older)
			far.admit("v1", echoStats)
			key := discovery.Key{Namespace: hello.Namespace, Name: far.Replica}
			publish := func(port uint16, protocol corev1.Protocol) {
				g.mirror.SetSlice(key, fixture.Edited(new(*g.mirror.Slice(key)), func(s *discovery.Slice) {
					s.Ports = []discovery.SlicePort{{Name: statsPort.Name, Port: port, Protocol: protocol}}
				}))
			}

			// A replica that knows nothing of UDP takes the port for TCP.
			publish(far.listen(func(net.Conn) { t.Error("a UDP call came by TCP") }), corev1.ProtocolTCP)
			expectRefusal(t, r.openUDP("hello"), refusal.NoEndpoint, "stats/udp")

			l, err := far.Flows(hello, "inbound").Listen(t.Context(), far.addr.String()+":0")
			must(t, err)
			defer l.Close()
			go l.Serve(func(f *datagram.Flow) { far.inboundUDP(f) })
			publish(l.Addr().(*net.UDPAddr).AddrPort().Port(), corev1.ProtocolUDP)
			flow := r.openUDP("hello")
			expectDatagramEcho(t, flow)
			if direct := !l.LastHeard().IsZero(); direct != older {
				t.Errorf("it came to the workload's own port: %v", direct)
			}

			g.mirror.SetSlice(key, nil)
			if _, err := answer(flow); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("once the peer was withdrawn, got %v", err)
			}
		})
	}
}
