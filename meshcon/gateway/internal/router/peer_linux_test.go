package router

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/peer"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

func TestAPeerThatCannotServeIsPassedOver(t *testing.T) {
	for name, older := range map[string]bool{"for a peer of this version": false, "for an older peer": true} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, discovery.Traffic{})
			self := g.peer(1, false)
			g.peer(2, false) // it has lost its tunnel
			g.peer(3, false).admit("down", refuseWith(refusal.DialFailed, "the app is down"))
			g.peer(4, older).admit("v1", answerAs("v1"))
			for range 30 {
				expectAnswer(t, self.open("laptop"), "v1")
			}
		})
	}
}

func TestACallWaitsForATunnelToComeBackAtAnyPeer(t *testing.T) {
	g := newRig(t, discovery.Traffic{})
	self, peers := g.peer(1, false), []*testReplica{g.peer(2, false), g.peer(3, false)}
	for _, other := range peers {
		stream := self.open("laptop")
		time.Sleep(100 * time.Millisecond) // for the peers to have refused
		way := other.admit("v1", answerAs("v1"))
		expectAnswer(t, stream, "v1")
		other.Roster.Remove(hello, way)
	}
	if refused := refusal.As(self.open("laptop").Await(t.Context())); refused == nil || refused.Reason != refusal.NoEndpoint {
		t.Errorf("with no tunnel anywhere: %v", refused)
	}
}

func TestBytesThatAPeerMayHaveUsedAreNotSentAgain(t *testing.T) {
	g, used := newRig(t, discovery.Traffic{}), make(chan struct{}, 10)
	self := g.peer(1, false)
	for n := range byte(2) {
		g.peer(2+n, false).admit("v1", func(s tunnel.Stream) {
			readAndHang(used)(s)
			s.Reset()
		})
	}
	if err := self.open("laptop").Await(t.Context()); !errors.Is(err, syscall.ECONNRESET) || len(used) != 1 {
		t.Errorf("the request ran %d times, and got %v", len(used), err)
	}
}

func TestThePeerPortServesOnlyReplicas(t *testing.T) {
	g := newRig(t, discovery.Traffic{})
	self, other := g.peer(1, false), g.peer(2, false)
	other.admit("v1", answerAs("v1"))
	port := netip.AddrPortFrom(other.addr, g.mirror.ReplicaAt(other.addr).PeerPort)

	pod, err := net.Dial("tcp", port.String())
	must(t, err)
	defer pod.Close()
	must(t, peer.Write(pod, peer.Request{Namespace: hello.Namespace, Workload: hello.Name, Port: tunnel.Port{Name: "http"}}))
	var got peer.Answer
	if must(t, peer.Read(pod, &got)); got.Refusal == nil || !got.Stranger {
		t.Errorf("a pod's request got %+v", got)
	}

	astray, err := net.Dial("tcp", port.String())
	must(t, err)
	_, err = io.WriteString(astray, "\x00\x04ping")
	must(t, err)
	if text, err := answer(astray); text != "" || !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a stray caller read %q, and then %v", text, err)
	}

	// A replica that its peer has yet to learn of gets in as a pod would.
	g.mirror.SetReplica(discovery.Key{Namespace: hello.Namespace, Name: self.Replica}, nil)
	expectAnswer(t, self.open("laptop"), "v1")
}

func TestAnAgentIsToldOfTheOriginalCaller(t *testing.T) {
	g, told := newRig(t, discovery.Traffic{}), make(chan tunnel.Caller, 1)
	far, near := g.peer(1, false), g.peer(2, false)
	near.admit("v1", func(s tunnel.Stream) {
		told <- tunnel.ParseInbound(s.Request()).Caller
		answerAs("v1")(s)
	})
	web := discovery.Key{Namespace: "shop", Name: "web"}
	g.mirror.SetPod(web, &discovery.Pod{Meta: discovery.Meta{Key: web}, Addrs: []netip.Addr{podAddr(1)}})
	expect := func(call net.Conn, want tunnel.Caller) {
		t.Helper()
		expectAnswer(t, call, "v1")
		if got := <-told; got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
	expect(near.callFrom(podAddr(1)), tunnel.Caller{Addr: netip.AddrPortFrom(podAddr(1), 1), Pod: "shop/web"})
	expect(near.callFrom(podAddr(2)), tunnel.Caller{Addr: netip.AddrPortFrom(podAddr(2), 1)})
	expect(near.callFrom(far.addr), tunnel.Caller{Addr: netip.AddrPortFrom(far.addr, 1)}) // an older replica's call
	expect(near.open("laptop"), tunnel.Caller{Workload: "shop/job"})
	expect(far.open("laptop"), tunnel.Caller{Workload: "shop/job"})
}
