package faults

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/app"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/wan"
)

func TestALossyLinkGetsMoreTunnelsWhileThereIsLoadForThem(t *testing.T) {
	const downloads, roundTrip = 4, 50 * time.Millisecond
	w := newWorld(t, 1)
	r := w.replicas[0]
	link := w.link(r.Addr(), wan.Settings{RoundTrip: roundTrip, Loss: 0.01, Locked: true})
	agent := w.gateway.StartAgent(w.Node(), w.shop, "hello", "--gateway", link.String(), "--port", "http="+w.Node().App("v1").Addr).WaitReady()
	hello, writes := w.endpointAt(r), w.sliceWrites()
	tunnels := func(want float64) func() error {
		return func() error { return lab.Is(agent.Metrics().Sum("meshcon_agent_tunnels"), want) }
	}

	small := w.web.Connect(hello)
	var stopped atomic.Bool
	var bulk sync.WaitGroup
	stop := func() { stopped.Store(true); bulk.Wait() }
	defer stop()
	for range downloads {
		conn := w.web.Connect(hello)
		bulk.Go(func() {
			for !stopped.Load() {
				conn.SetDeadline(time.Now().Add(lab.Patience))
				if _, err := app.Exchange(conn, 10, 1<<20); err != nil {
					t.Errorf("a download failed: %v", err)
					return
				}
			}
		})
	}
	w.Eventually("a tunnel for each download, and one for the rest", tunnels(downloads+1))
	// Behind the downloads' bytes, each would take most of a second.
	w.Eventually("small calls to be quick", func() error {
		took := medianExchange(w, small)
		t.Log("a small call takes", took)
		return lab.Is(took < 3*roundTrip, true)
	})

	stop()
	t.Log("one tunnel again after", w.Within(40*time.Second, "the extra tunnels to close", tunnels(1)))
	small.SetDeadline(time.Now().Add(lab.Patience))
	w.Must(exchange(small))
	if n := w.sliceWrites() - writes; n > 0 {
		t.Errorf("slices were written %d times", n)
	}
}

func medianExchange(w *world, conn net.Conn) time.Duration {
	var took []time.Duration
	for range 9 {
		began := time.Now()
		_, err := app.Exchange(conn, 100, 100)
		w.Must(err)
		took = append(took, time.Since(began))
	}
	slices.Sort(took)
	return took[len(took)/2]
}
