package faults

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// partition applies a verdict of nftables to all TCP between the first two replicas, but for resets.
func (w *world) partition(verdict string) (heal func()) {
	w.t.Helper()
	both := fmt.Sprintf("{ %s, %s }", w.replicas[0].Pod.IP, w.replicas[1].Pod.IP)
	return w.filter(fmt.Sprintf("ip saddr %s ip daddr %[1]s tcp flags & rst == 0 %s", both, verdict))
}

// pinInstances gives each replica an instance of its own, and returns traffic through the ClusterIP.
func (w *world) pinInstances() loads {
	w.t.Helper()
	for _, r := range w.replicas {
		w.instance(r.Name, "--gateway", r.Addr())
	}
	return loads{w.load(w.web.Host, w.hello())}
}

func (w *world) deaths() (n int) {
	for _, r := range w.replicas {
		n += strings.Count(r.Log(), "a replica has ended")
	}
	return n
}

func TestAPartitionBetweenReplicasWithdrawsNothing(t *testing.T) {
	t.Parallel()
	for name, verdict := range map[string]string{"packets are lost": "drop", "a NetworkPolicy rejects": "reject with tcp reset"} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 2)
			load, writes := w.pinInstances(), w.sliceWrites()
			w.partition(verdict)
			for _, r := range w.replicas {
				r.WaitLog("let replicas reach each other's health port")
			}
			load.unharmed()
			// A partition that has lasted is no witness, even against a replica that then stalls.
			w.replicas[0].Freeze()
			time.Sleep(6 * time.Second)
			w.replicas[0].Thaw()
			if n := w.sliceWrites() - writes; n > 0 || w.deaths() > 0 {
				t.Errorf("slices were written %d times, and %d deaths were seen", n, w.deaths())
			}
		})
	}
}

func TestAPausedReplicaStaysAndOneThatIsWronglySweptReturnsAtOnce(t *testing.T) {
	w := newWorld(t, 2)
	paused := w.replicas[0]
	w.pinInstances()[0].stop()
	port := w.endpointAt(paused)

	paused.Freeze()
	w.Consistently(vanishedTime, "both endpoints", func() error { return lab.Is(len(w.endpoints()), 2) })
	w.Must(lab.Is(w.deaths(), 0))

	// Paused and also refusing, it cannot be told from a dead one.
	w.partition("reject with tcp reset")
	w.Eventually("it to be swept, wrongly", func() error { return w.swept(paused) })
	paused.Thaw()
	t.Log("back after", w.Within(2*time.Second, "it to publish again", func() error { return lab.Is(len(w.endpoints()), 2) }))
	w.Eventually("it to report again", func() error { return lab.Is(len(w.reporters()), 2) })
	w.staysAt(paused, port)
	w.Must(lab.Is(w.deaths(), 1))
}

func TestAReplicaThatRestartsAtItsAddressIsNotTakenForTheOldOne(t *testing.T) {
	w := newWorld(t, 2)
	w.instance("v1")
	restarted := w.replicas[1]
	port := w.endpointAt(restarted)
	restarted.Kill()
	restarted.Start()
	w.Eventually("it to serve again", func() error { _, err := w.web.Call(port); return err })
	w.WaitEndpoints(w.shop, "hello", 2)
	w.Consistently(killedTime, "both endpoints", func() error { return lab.Is(len(w.endpoints()), 2) })

	restarted.Kill()
	w.Within(killedTime, "the new process to be swept as fast as any", func() error { return w.swept(restarted) })
}
