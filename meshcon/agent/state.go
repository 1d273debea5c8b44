package agent

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/meshcon/meshcon/meshcon/agent/internal/shortage"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

const (
	// maxStragglerWait is how long a withdrawn agent expects new connections, from
	// nodes whose kube-proxy has yet to catch up.
	maxStragglerWait = 5 * time.Second
	// drainPoll is how often a drain looks whether it is done.
	drainPoll = 10 * time.Millisecond
	// lastDatagramWait lets what a command sent just before it ended leave the kernel's queues.
	lastDatagramWait = 20 * time.Millisecond
	// UDP has no close, so a drain ends a flow once it has been idle. The
	// wait for one that leads out is the shorter, since it delays a command's exit.
	inboundFlowIdle  = time.Second
	outboundFlowIdle = 200 * time.Millisecond
	// maxReason bounds the words of a probe or a replica, for the log and /readyz.
	maxReason = 1024
)

func (a *Agent) currentState() tunnel.State {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.state
}

func (a *Agent) setState(change func(*tunnel.State)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	before := a.state
	if change(&a.state); a.state != before {
		a.tunnels.SetState(a.state)
	}
	if before.Ready && !a.state.Ready || !before.Draining && a.state.Draining {
		a.mesh.Shed()
	}
}

func (a *Agent) setMeshState(state tunnel.MeshState) {
	a.setState(func(s *tunnel.State) { s.Mesh = state })
}

func (a *Agent) setTokenEnding(ending bool) {
	a.setState(func(s *tunnel.State) { s.TokenEnding = ending })
}

func (a *Agent) check(ctx context.Context) error {
	if a.parsed.probe == nil {
		return a.ports.Check(ctx)
	}
	// The probe may ask another server, and know nothing of the listeners in this process.
	return cmp.Or(a.ports.CheckListeners(ctx), a.parsed.probe(ctx))
}

// probed takes each verdict of the probe.
func (a *Agent) probed(err error) {
	const notReady = "the app is not ready, and gets no traffic"
	const noVerdict = "cannot probe the app, so the last verdict stands"
	if shortage.Is(err) && a.currentState().Ready {
		if a.logged.First(noVerdict, err) {
			a.log.Warn(noVerdict, "error", err)
		}
		return
	}
	a.logged.Forget(noVerdict)
	if err != nil {
		err = errors.New(safetext.Printable(err.Error(), maxReason)) // it may quote the app's answer
		// Each new reason is written to the workload's status, so repeats are held back.
		if a.logged.First(notReady, err) {
			a.log.Warn(notReady, "error", err)
			a.setState(func(s *tunnel.State) { s.Ready, s.Reason = false, err.Error() })
		}
		return
	}
	if a.currentState().Ready {
		return
	}
	a.logged.Forget(notReady)
	if a.parsed.probe != nil || len(a.ports.Names()) > 0 {
		a.log.Info("the app is ready")
	}
	a.setState(func(s *tunnel.State) { s.Ready, s.Reason = true, "" })
}

// Withdraw asks the cluster to send new connections to other instances, for good.
// Stragglers are still served, and calls still go out. It is the first step of a
// drain, for a program that has work to finish before it ends Run's context.
func (a *Agent) Withdraw() {
	a.setState(func(s *tunnel.State) {
		if !s.Draining {
			s.Draining, a.withdrawn = true, time.Now()
		}
	})
}

// drain withdraws the agent, serves stragglers, and lets open connections finish.
func (a *Agent) drain() {
	timeout := cmp.Or(a.cfg.DrainTimeout, DefaultDrainTimeout)
	ctx, cancel := context.WithTimeout(a.life, timeout)
	defer cancel()
	a.Withdraw()
	close(a.draining)
	a.mesh.Drain()

	if len(a.ports.Names()) > 0 {
		a.log.Info("draining", "timeout", max(timeout, 0))
		quiet := a.withdrawn.Add(min(timeout/2, maxStragglerWait))
		poll(ctx, func() bool {
			return time.Now().After(quiet) || !a.currentState().Ready || a.tunnels.Status().Tunnels == 0
		})
	}
	if a.cfg.Sidecar && a.cfg.calls() {
		// The app got its SIGTERM when we did, and nothing tells when it has made its last call.
		deadline, _ := ctx.Deadline()
		poll(ctx, func() bool { return time.Until(deadline) < timeout/8 })
	}
	if (len(a.cfg.UDPForwards) > 0 || a.cfg.Capture.Mode != "") && timeout > 0 {
		time.Sleep(lastDatagramWait)
	}
	a.served.Flows.Drain(inboundFlowIdle)
	a.called.Flows.Drain(outboundFlowIdle)
	a.external.Flows.Drain(outboundFlowIdle)
	poll(ctx, a.idle)
	// A connection may be on its way even now. From here it is refused, not cut.
	a.tunnels.GoAway()
	if poll(ctx, a.idle); a.open() > 0 {
		a.log.Warn("resetting the connections that outlasted --drain-timeout", "connections", a.open())
	}
	a.tunnels.Flush(ctx)
}

func (a *Agent) open() int64 { return a.served.Open() + a.called.Open() + a.external.Open() }

// idle counts streams too, since one that is still being dialled is not yet open.
func (a *Agent) idle() bool {
	return a.open() == 0 && a.tunnels.Status().Streams == 0 && !a.capture.Busy() && (a.ingress == nil || a.ingress.Open() == 0)
}

func poll(ctx context.Context, done func() bool) {
	for !done() {
		select {
		case <-ctx.Done():
			return
		case <-time.After(drainPoll):
		}
	}
}
