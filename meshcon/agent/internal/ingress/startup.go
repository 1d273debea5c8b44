package ingress

import (
	"context"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/agent/internal/probe"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

const (
	// startupGrace is how long after the agent the app may start.
	startupGrace = 10 * time.Second
	startupPoll  = 25 * time.Millisecond
)

// startup holds the request that caused a cold start, which arrives as soon as the
// agent listens, until the app listens too.
type startup map[string]startingPort

type startingPort struct {
	addr string
	done chan struct{}
}

func newStartup(ports map[string]string) startup {
	s := startup{}
	for name, addr := range ports {
		s[name] = startingPort{addr, make(chan struct{})}
	}
	return s
}

func (s startup) watch(ctx context.Context, wg *sync.WaitGroup, probeOf func(addr string) probe.Check) {
	for _, port := range s {
		check := probeOf(port.addr)
		wg.Go(func() {
			defer close(port.done)
			ctx, cancel := context.WithTimeout(ctx, startupGrace)
			defer cancel()
			for check(ctx) != nil && ctx.Err() == nil {
				time.Sleep(startupPoll)
			}
		})
	}
}

// await waits for a port. A mesh caller that has not said which it wants waits for all.
func (s startup) await(ctx context.Context, wanted tunnel.Port) {
	for served, port := range s {
		if wanted.Name == served || wanted == tunnel.HBONEPort {
			select {
			case <-port.done:
			case <-ctx.Done():
			}
		}
	}
}
