package router

import (
	"context"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/discovery/fixture"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

func test(t *testing.T, body func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) { body(t, newRig(t, discovery.Traffic{})) })
}

func TestACallFailsOverToAPodThatListens(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		g.deploy(pod{}, pod{serve: says("up")}, pod{}, pod{serve: says("leaving"), terminating: true})
		r := g.replica(1)
		for range 20 {
			expectAnswer(t, r.openTo("laptop", "db:80"), "up")
		}
	})
}

func TestATerminatingPodServesWhenNoneIsReady(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		g.deploy(pod{serve: says("leaving"), terminating: true})
		expectAnswer(t, g.replica(1).openTo("laptop", "db.shop.svc.cluster.local:80"), "leaving")
	})
}

func TestARefusedCallSaysWhy(t *testing.T) {
	for _, c := range []struct {
		target  string
		pods    []pod
		reason  refusal.Reason
		message string
	}{
		{"10.0.0.1:80", nil, refusal.Forbidden, "no ClusterIP or endpoint"},
		{"db.pay:80", nil, refusal.Forbidden, "add it to spec.egress"},
		{"cache:80", nil, refusal.NoService, "there is no Service shop/cache"},
		{"db:81", nil, refusal.NoPort, "it has sql 80"},
		{"db:80", nil, refusal.NoEndpoint, "check its selector"},
		{"db:80", []pod{{}}, refusal.DialFailed, "connection refused"},
		{"db:80", []pod{{serve: echo, namespace: "pay"}}, refusal.Forbidden, "a Pod in another namespace"},
		{"hello:80", nil, refusal.NoEndpoint, "meshcon doctor shop/hello"},
	} {
		test(t, func(t *testing.T, g *rig) {
			g.deploy(c.pods...)
			expectRefusal(t, g.replica(1).openTo("laptop", c.target), c.reason, c.message)
		})
	}
}

func TestAReplicaThatIsOutOfDescriptorsDoesNotBlameThePod(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		g.deploy(pod{serve: echo})
		g.dial = func(context.Context, string, netip.AddrPort) (net.Conn, error) { return nil, syscall.EMFILE }
		expectRefusal(t, g.replica(1).openTo("laptop", "db:80"), refusal.Limit, "out of file descriptors for shop/job")
	})
}

func TestOnlyTheCallsThatAChangeForbidsAreReset(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		g.deploy(pod{serve: echo})
		r := g.replica(1)
		r.admit("v1", func(s tunnel.Stream) {
			must(t, s.Accept(nil))
			echo(s)
		})
		caller := fixture.Meta("web/caller")
		g.mirror.SetPod(caller.Key, &discovery.Pod{Meta: caller, Addrs: []netip.Addr{podAddr(1)}})
		toDB, toHello, fromPod := r.openTo("laptop", "db:80"), r.open("laptop"), r.callFrom(podAddr(1))
		for _, conn := range []net.Conn{toDB, toHello, fromPod} {
			expectEcho(t, conn)
		}
		expectOpen := func(want int) {
			t.Helper()
			if r.Open() != want {
				t.Errorf("%d connections are open, want %d", r.Open(), want)
			}
		}

		g.editWorkload(job, func(w *discovery.Workload) { w.Spec.Egress = []v1alpha1.EgressRule{{Service: "hello"}} })
		r.expectReset(toDB, refusal.Forbidden)
		expectOpen(2)
		g.editWorkload(hello, func(w *discovery.Workload) { w.Spec.AllowFrom = []string{"shop"} })
		r.expectReset(fromPod, refusal.Forbidden)
		expectOpen(1)
		g.editService(hello, func(s *discovery.Service) { s.Owner = discovery.Owner{} }) // it is now a user's, with no consent
		r.expectReset(toHello, refusal.Forbidden)
		expectOpen(0)
	})
}

func TestADrainWaitsForOpenCallsAndCloseResetsThem(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		g.deploy(pod{serve: echo})
		r := g.replica(1)
		if r.Used() {
			t.Error("a new router counts as used")
		}
		open := r.openTo("laptop", "db:80")
		expectEcho(t, open)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if r.AwaitIdle(ctx) || !r.Used() {
			t.Error("it counts as idle, with a call open")
		}
		r.Close()
		for _, conn := range []net.Conn{open, r.openTo("laptop", "db:80")} {
			if text, err := answer(conn); err == nil {
				t.Errorf("after Close, a call read %q and ended cleanly", text)
			}
		}
	})
}

func TestAPodsCallWaitsAMomentForATunnel(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		r := g.replica(1)
		r.expectReset(r.callFrom(podAddr(1)), refusal.NoEndpoint)
		conn := r.callFrom(podAddr(1))
		time.Sleep(2 * time.Second)
		r.admit("v1", answerAs("v1"))
		expectAnswer(t, conn, "v1")
	})
}

func TestALookupIsAnsweredAndIsNoConnection(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		g.deploy()
		r := g.replica(1)
		agent := newTunnel(t, func(s tunnel.Stream) { r.Outbound(job, &roster.Way{}, s) })
		lookup := func(name string) tunnel.Stream {
			stream, err := agent.Open(tunnel.LookupRequest(name))
			must(t, err)
			return stream
		}
		for range 100 { // the close must never overtake the answer
			found := lookup("db.shop")
			synctest.Wait()
			must(t, found.Await(t.Context()))
			must(t, found.Close())
		}
		expectRefusal(t, lookup("cache"), refusal.NoService, "shop/cache")
		expectRefusal(t, lookup("db.pay"), refusal.Forbidden, "spec.egress")
		if r.Used() || len(r.Telemetry.Refusals())+len(r.Telemetry.Traffic()) > 0 {
			t.Errorf("lookups left %v and %v", r.Telemetry.Refusals(), r.Telemetry.Traffic())
		}
	})
}

func TestACallToAnEndpointReachesOnlyThatOneAndEndsWhenItLeaves(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		g.deploy(pod{serve: says("first")}, pod{serve: says("leaving"), terminating: true}, pod{}, pod{serve: echo})
		r := g.replica(1)
		call := func(i int) tunnel.Stream { return r.openTo("laptop", podAddr(100+i).String()+":5432") }
		for range 10 {
			expectAnswer(t, call(0), "first")
			expectAnswer(t, call(1), "leaving")
			expectRefusal(t, call(2), refusal.DialFailed, "connection refused")
		}
		open := call(3)
		expectEcho(t, open)
		g.mirror.SetSlice(fixture.Key("shop/db-1"), nil)
		r.expectReset(open, refusal.Forbidden)
	})
}

func TestACallThroughAnAliasEndsWhenTheAliasChanges(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		g.deploy(pod{serve: echo})
		alias := fixture.Edited(fixture.Service("shop/sql"), func(s *discovery.Service) { s.ExternalName = "db.shop.svc.cluster.local" })
		g.mirror.SetService(alias.Key, alias)
		r := g.replica(1)
		open := r.openTo("laptop", "sql:80")
		expectEcho(t, open)
		g.editService(alias.Key, func(s *discovery.Service) { s.ExternalName = "db.example.com" })
		r.expectReset(open, refusal.Forbidden)
		if refused := refusal.As(r.openTo("laptop", "sql:80").Await(t.Context())); refused == nil || refused.ExternalName != "db.example.com" {
			t.Errorf("got %#v, want a refusal with the outside name", refused)
		}
	})
}
