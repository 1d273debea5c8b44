package router

import (
	"context"
	"errors"
	"net"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/backend"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/relay"
)

// serveHTTP accepts a call that has no backend of its own, since each of its requests is routed.
func (r *Router) serveHTTP(c *call, caller *discovery.Workload, d route.Destination, stream tunnel.Stream) {
	if err := stream.Accept(nil); err != nil {
		r.answer(c, stream, nil, err)
		return
	}
	c.Backend = "routed"
	meter, done := r.Telemetry.Carry(&c.Connection)
	done(r.HTTP.Serve(c.ctx, caller, d, stream, meter))
}

// DialPooled opens a connection for a workload's routed requests. It is a call like the workload's
// own: it must pass the same rules, a change that breaks one resets it, and a drain waits until it is closed.
func (r *Router) DialPooled(ctx context.Context, workload discovery.Key, to route.Route) (backend.Backend, error) {
	c := r.begin(nil, nil, telemetry.Connection{Flow: telemetry.Flow{Workload: workload, Path: telemetry.Outbound}})
	c.origin = route.Origin{Namespace: workload.Namespace}
	found, err := r.connectPooled(ctx, c, to)
	if err != nil {
		if ctx.Err() == nil {
			r.Telemetry.Fail(&c.Connection, err)
		}
		r.remove(c)
		return found, err
	}
	conn := found.Conn
	context.AfterFunc(c.ctx, func() {
		if !errors.Is(context.Cause(c.ctx), context.Canceled) {
			relay.Reset(conn)
		}
		r.remove(c)
	})
	found.Conn = pooledConn{conn, c}
	return found, nil
}

func (r *Router) connectPooled(ctx context.Context, c *call, to route.Route) (backend.Backend, error) {
	caller := r.Mirror.Workload(c.Workload)
	target := tunnel.Target{Name: plan.ServiceHost(to.Service.Key, r.ClusterDomain), Port: to.Port.Port}
	if _, refused := r.permit(c, caller, target.Request()); refused != nil {
		return backend.Backend{}, refused
	}
	req := c.request(nil)
	req.As, req.Pooled, req.Abandoned = caller, true, ctx
	return r.connectBackend(c, to, req)
}

// A pooledConn ends its call when it is closed.
type pooledConn struct {
	net.Conn
	call *call
}

func (p pooledConn) Close() error {
	defer p.call.cancel(nil)
	return p.Conn.Close()
}

func (p pooledConn) NetConn() net.Conn { return p.Conn }

func (p pooledConn) CloseWrite() error {
	if half, ok := p.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
