package router

import (
	"context"
	"errors"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/backend"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/datagram"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// retiredFlowLife is how long a UDP flow lasts on a replica that has retired. It is
// time for kube-proxy to drop the replica's endpoints, and with them its conntrack entries.
const retiredFlowLife = 5 * time.Second

// Why the gateway ends a UDP flow that is still allowed. Its sender's next datagram starts another.
var (
	errBackendLeft = errors.New("its backend is no longer ready, so the next datagram will find another")
	errSenderLeft  = errors.New("the Pod that sent it no longer has its address")
	errRetired     = errors.New("the replica is stopping")
)

// Flows returns the table that bounds a workload's UDP flows on one path.
func (r *Router) Flows(workload discovery.Key, path telemetry.Path) *datagram.Table {
	key := telemetry.Flow{Workload: workload, Path: path}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.flows[key] == nil {
		r.flows[key] = datagram.NewTable(func(why datagram.Drop) { r.Telemetry.Drop(path, why) })
	}
	return r.flows[key]
}

func (r *Router) forgetFlows(workload discovery.Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.flows, telemetry.Flow{Workload: workload, Path: telemetry.Inbound})
	delete(r.flows, telemetry.Flow{Workload: workload, Path: telemetry.Outbound})
}

// superviseFlow ends a UDP flow when its backend or this replica leaves. A TCP caller hangs up by itself, or notices
// a dead backend, but a steady UDP sender does neither. The keys are of the backend's Service and workload.
func (r *Router) superviseFlow(c *call, found backend.Backend, keys ...discovery.Key) {
	if c.Protocol != tunnel.UDP || found.Conn == nil {
		return
	}
	r.endUnless(c, found.Current, errBackendLeft, backendsOf(keys...))
	stop := context.AfterFunc(r.retired, func() {
		select {
		case <-time.After(retiredFlowLife):
			c.cancel(errRetired)
		case <-c.ctx.Done():
		}
	})
	context.AfterFunc(c.ctx, func() { stop() })
}

// superviseSender ends a UDP flow when its source address leaves its Pod. The next
// Pod there could send from the same port, and would be taken for the one that was allowed.
func (r *Router) superviseSender(c *call) {
	source := c.Source.Addr()
	sender := r.Mirror.PodAt(source)
	if c.Protocol != tunnel.UDP || sender == nil {
		return
	}
	r.endUnless(c, func() bool {
		now := r.Mirror.PodAt(source)
		return now != nil && now.Key == sender.Key
	}, errSenderLeft, []topic{{podAt: source}})
}

// endUnless is require for a condition that is no matter of policy.
func (r *Router) endUnless(c *call, holds func() bool, cause error, reads []topic) {
	check := func() error {
		if holds() {
			return nil
		}
		return cause
	}
	r.addRule(c, &rule{reads: reads, check: check})
	if err := check(); err != nil {
		c.cancel(err)
	}
}
