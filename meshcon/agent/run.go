package agent

import (
	"context"
	"errors"
	"sync"

	"github.com/meshcon/meshcon/meshcon/agent/internal/pool"
	"github.com/meshcon/meshcon/meshcon/agent/internal/probe"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// Run keeps the agent connected until ctx ends, then drains it and returns nil.
// It fails only if it cannot bind a local address or capture the host: whatever else
// goes wrong may heal, so it is logged and retried. Run may be called once.
func (a *Agent) Run(ctx context.Context) error {
	a.mu.Lock()
	again := a.started
	a.started = true
	a.mu.Unlock()
	if again {
		return errors.New("the agent has already been run")
	}
	defer a.ports.Close()

	defer a.tokens.Wait()
	var wg sync.WaitGroup
	defer wg.Wait()
	defer a.capture.Wait()
	defer a.stop(pool.ErrStopped)
	if a.cfg.Capture.Mode == CaptureHost {
		// It comes before the first dial, whose socket it must know as the agent's own.
		if err := a.capture.StartHost(a.life); err != nil {
			a.stop(err)
			return err
		}
	}
	for _, s := range a.servers() {
		if err := a.startServer(s, &wg); err != nil {
			a.stop(err)
			return err
		}
	}

	// The probe runs beside the first dial, and usually has its verdict in time for the hello.
	a.setState(func(s *tunnel.State) { s.Reason = "the app has not been probed yet" })
	wg.Go(func() { probe.Watch(a.life, a.check, a.probed) })
	wg.Go(func() { a.tunnels.Run(a.life) })
	wg.Go(func() { a.mesh.Run(a.life) })
	if a.roots != nil {
		wg.Go(func() { a.roots.Run(a.life) })
	}
	<-ctx.Done()
	a.drain()
	return nil
}

// serveStream owns each stream that a replica opens.
func (a *Agent) serveStream(s tunnel.Stream) { a.ports.ServeStream(a.life, s) }
