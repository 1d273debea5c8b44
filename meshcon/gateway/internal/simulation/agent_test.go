package simulation

import (
	"context"
	"fmt"
	"time"

	"github.com/meshcon/meshcon/meshcon/agent/pooltest"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// An agent is one agent process, as far as tunnels go.
type agent struct {
	*pooltest.Pool
	id   string
	stop context.CancelFunc
}

// startAgent starts an agent, in place of any that ran before.
func (w *world) startAgent() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.agent != nil {
		w.agent.stop()
	}
	w.agentsStarted++
	a := &agent{id: fmt.Sprint("agent-id-", w.agentsStarted)}
	a.Pool = pooltest.New(pooltest.Config{
		Gateways: []pooltest.Gateway{balancer{w}},
		Size:     tunnelsPerAgent,
		Hello: func() tunnel.Hello {
			return tunnel.Hello{
				Version: tunnel.Version, AgentID: a.id, Instance: "vm",
				Namespace: workload.Namespace, Workload: workload.Name, Ports: []string{port, lastingPort},
			}
		},
		Token:    w.token,
		Inbound:  w.serve,
		Profile:  func(tunnel.Profile) {},
		Follower: noMesh{},
		Failed:   func(string) {},
		Log:      w.log.With("in", a.id),
	})
	a.SetState(w.appState())
	ctx, stop := context.WithCancel(w.ctx)
	a.stop, w.agent = stop, a
	w.wg.Go(func() { a.Run(ctx) })
}

func (w *world) currentAgent() *agent {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.agent
}

// failApp adds to the faults that keep the app down, or takes from them.
func (w *world) failApp(faults int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.appFaults += faults
	w.agent.SetState(w.appState())
}

func (w *world) appState() tunnel.State { return tunnel.State{Ready: w.appFaults == 0} }

// token is the agent's source of tokens. While it is slow, it answers only when that fault ends.
func (w *world) token(ctx context.Context) (string, error) {
	w.mu.Lock()
	wait := max(w.tokenDelay, time.Until(w.tokensStuckUntil))
	w.mu.Unlock()
	if !sleep(ctx, wait) {
		return "", ctx.Err()
	}
	return time.Now().Add(w.tokenLife).Format(time.RFC3339Nano), nil
}

type noMesh struct{}

func (noMesh) Receive(*tunnel.Control, tunnel.Message) {}
func (noMesh) Forget(*tunnel.Control)                  {}
