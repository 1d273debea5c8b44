package release

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

func TestAnAgentLeavesADrainingReplicaAndItsOpenCallsFinish(t *testing.T) {
	eachPairing(t, func(w *world, p pairing) {
		// The drain may outlast the test, so that the replica ends only because nothing is left open.
		leaving := w.startReplica(p.gateway, "--drain-timeout=5m")
		in := w.startInstance(p.agent, "--gateway", w.gateway.Addr())
		inbound, outbound := w.open(w.web.Host, w.hello(), "v1"), w.open(in.vm, in.db, "db")

		next := w.startReplica(p.gateway)
		leaving.Pod.Terminate()
		leaving.Signal(syscall.SIGTERM)
		in.WaitLog("the replica is draining")
		w.Eventually("a tunnel to the next replica", func() error { return lab.Is(next.Metrics().Sum("meshcon_gateway_tunnels") > 0, true) })
		w.exchange(inbound, "v1")
		w.exchange(outbound, "db")

		inbound.Close()
		outbound.Close()
		w.Must(lab.Is(leaving.Wait(), 0))
		w.web.WaitApp(w.hello(), "v1")
		in.vm.WaitApp(in.db, "db")
	})
}

// Halfway through an upgrade, today's chart is installed and a replica of each version runs.
// Each agent here has a tunnel to only one of them, so every call must pass from one replica to the other.
func TestReplicasOfBothVersionsForwardCallsToEachOther(t *testing.T) {
	t.Parallel()
	for _, fleet := range [][]version{{released, current}, {current, released}} {
		t.Run(fmt.Sprintf("the %s one starts first", fleet[0]), func(t *testing.T) {
			w := newWorld(t, current)
			vm := w.Remote()
			var forwards []string
			for i, v := range fleet {
				r := w.startReplica(v)
				// Each workload bears the name of its replica's version, and its agent is of the other.
				name, other, forward := string(v), fleet[1-i], w.Loopback()
				w.Workload(w.shop, name, httpPort, anyService)
				w.startAgent(other, vm, name, "--gateway", r.Addr(),
					"--port", "http="+vm.App(name).Addr, "--forward", forward+":"+string(other)+":80")
				forwards = append(forwards, forward)
			}
			for i, forward := range forwards {
				callee := string(fleet[1-i])
				vm.WaitApp(forward, callee)
				w.open(vm, forward, callee)
				w.web.WaitApp(w.ServiceAddr(w.shop, callee, 80), callee)
			}
			// The released one cannot say who it is when asked, and does not renew its Lease on demand.
			w.Consistently(5*time.Second, "neither to take the other for dead", func() error {
				return lab.Is(strings.Contains(w.gateway.Replicas[0].Log()+w.gateway.Replicas[1].Log(), "a replica has ended"), false)
			})
		})
	}
}
