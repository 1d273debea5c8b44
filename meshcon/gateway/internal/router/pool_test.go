package router

import (
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/discovery/fixture"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/h2"
	"github.com/meshcon/meshcon/pkg/relay"
)

func TestCallsToAnAmbientPodShareAConnectionOnlyWithThoseOfTheSameIdentities(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		m := g.joinMesh()
		var handshakes atomic.Int32
		var latest atomic.Pointer[net.Conn]
		p := m.sidecar("db", func(a mtls.Accepted) {
			handshakes.Add(1)
			latest.Store(new(a.Conn.NetConn()))
			h2.HBONEServer{Handler: answerAs(a.Caller.ServiceAccount)}.Serve(t.Context(), a)
		})
		p.mesh = &discovery.PodMesh{HBONE: true}
		g.deploy(p)
		r := g.replica(1)
		expectCalls := func(as string, connections int32) {
			t.Helper()
			for range 5 {
				expectAnswer(t, r.openTo("laptop", "db:80"), as)
			}
			if got := handshakes.Load(); got != connections {
				t.Fatalf("there have been %d connections, want %d", got, connections)
			}
		}
		expectCalls("job", 1)

		g.editWorkload(job, func(w *discovery.Workload) { w.Spec.ServiceAccountName = "other" })
		expectCalls("other", 2)

		m.issued.Clear() // as a renewal does
		expectCalls("other", 3)

		synctest.Wait()
		relay.Reset(*latest.Load())
		expectCalls("other", 4)

		// The address passes to a pod that must prove another identity.
		was := g.mirror.PodAt(podAddr(100))
		g.mirror.SetPod(was.Key, fixture.Edited(new(*was), func(p *discovery.Pod) { p.ServiceAccount = "cache" }))
		expectRefusal(t, r.openTo("laptop", "db:80"), refusal.Handshake, "sa/cache")
	})
}
