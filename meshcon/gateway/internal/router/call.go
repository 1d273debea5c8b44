package router

import (
	"context"
	"net"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/relay"
)

// A call is one connection on its way through the router.
type call struct {
	telemetry.Connection
	caller *relay.Caller
	origin route.Origin
	// owner is the workload, or the exposed Service, whose share of the replica it uses.
	owner discovery.Key

	// ctx ends when the call must be reset, with a refusal as its cause if it is no longer allowed.
	ctx    context.Context
	cancel context.CancelCauseFunc

	carried bool    // it has a backend, and ends when the bytes do
	rules   []*rule // guarded by the router's lock
}

// begin records a new call. Its handler must defer end.
func (r *Router) begin(conn net.Conn, peeked []byte, about telemetry.Connection) *call {
	about.Began = time.Now()
	c := &call{Connection: about, owner: about.Workload, caller: relay.NewCaller(conn, peeked)}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls[c], r.used = struct{}{}, true
	if r.closed {
		c.cancel(errClosed)
	}
	return c
}

// end removes a call, unless carry has taken it over and will remove it later.
func (r *Router) end(c *call) {
	if !c.carried {
		r.remove(c)
	}
}

func (r *Router) remove(c *call) {
	c.cancel(nil)
	r.mu.Lock()
	delete(r.calls, c)
	for _, rule := range c.rules {
		for _, read := range rule.reads {
			if delete(r.byTopic[read], c); len(r.byTopic[read]) == 0 {
				delete(r.byTopic, read)
			}
		}
	}
	idle := len(r.calls) == 0
	r.mu.Unlock()
	if idle {
		r.ended.Notify()
	}
}

// carry joins a call to its backend. It may return long before they end, which frees its goroutine while the call is idle.
func (r *Router) carry(c *call, conn net.Conn) {
	c.carried = true
	meter, done := r.Telemetry.Carry(&c.Connection)
	c.caller.Carry(c.ctx, conn, meter, func(result relay.Result) {
		done(result)
		r.remove(c)
	})
}

// finish carries a call on a plain connection, which can be told of a failure only by a reset.
func (r *Router) finish(c *call, caller, conn net.Conn, err error) {
	if err != nil {
		r.Telemetry.Fail(&c.Connection, err)
		relay.Reset(caller)
		return
	}
	r.carry(c, conn)
}

// answer is finish for a stream, whose opener is told how the search for a backend ended.
func (r *Router) answer(c *call, stream tunnel.Stream, conn net.Conn, err error) {
	if err == nil {
		err = stream.Accept(nil)
		if err == nil {
			r.carry(c, conn)
			return
		}
		relay.Reset(conn)
	}
	r.Telemetry.Fail(&c.Connection, err)
	// A refusal promises that no byte was used, so any other error must be a reset.
	if refused := refusal.As(err); refused != nil {
		stream.Refuse(refused)
	} else {
		stream.Reset()
	}
}
