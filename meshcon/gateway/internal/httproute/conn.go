package httproute

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/rules"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/relay"
)

var errCut = errors.New("an answer was cut short")

// A conn is one call of a workload's, as the HTTP server reads it.
type conn struct {
	tunnel.Stream
	caller      *caller
	destination route.Destination
	dialled     rules.Cluster

	life      context.Context
	end       context.CancelFunc
	finishing sync.Once
	err       error

	meter          *relay.Meter
	sent, received atomic.Int64
	// busy counts the requests and the writes that are under way.
	busy atomic.Int32
	// leaving makes each answer tell the caller to use another connection.
	leaving atomic.Bool

	// Only the sweep uses these.
	bytesSeen int64
	quiet     int
}

func newConn(stream tunnel.Stream, meter *relay.Meter, d route.Destination, dialled rules.Cluster) *conn {
	c := &conn{Stream: stream, meter: meter, destination: d, dialled: dialled}
	c.life, c.end = context.WithCancel(context.Background())
	return c
}

type connKey struct{}

// bind returns the context of the connection's requests. The server would not see a reset while a body waits to be read.
func (c *conn) bind(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(context.WithValue(ctx, connKey{}, c))
	context.AfterFunc(c.life, cancel)
	return ctx
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Stream.Read(p)
	c.sent.Add(int64(n))
	c.meter.Sent.Add(int64(n))
	return n, err
}

func (c *conn) Write(p []byte) (int, error) {
	c.busy.Add(1)
	defer c.busy.Add(-1)
	n, err := c.Stream.Write(p)
	c.received.Add(int64(n))
	c.meter.Received.Add(int64(n))
	return n, err
}

func (c *conn) Close() error {
	c.finish(context.Cause(c.Context()), func() { _ = c.Stream.Close() })
	return nil
}

func (c *conn) Reset() { c.abort(errCut) }

func (c *conn) abort(cause error) { c.finish(cause, c.Stream.Reset) }

// finish ends the stream before its requests, so that none of those can close a cut one cleanly. Only the first call counts.
func (c *conn) finish(cause error, endStream func()) {
	c.finishing.Do(func() {
		c.err = cause
		endStream()
		c.end()
	})
}

// wait returns when the connection has ended. It resets it if ctx ends first.
func (c *conn) wait(ctx context.Context) relay.Result {
	select {
	case <-ctx.Done():
		c.abort(context.Cause(ctx))
	case <-c.Context().Done():
		c.abort(context.Cause(c.Context()))
	}
	return relay.Result{Sent: c.sent.Load(), Received: c.received.Load(), Err: c.err}
}

// review sends the caller away if its calls are no longer routed here, and closes a connection that should leave and is idle.
func (c *conn) review(w *discovery.Workload) {
	mirror, d := c.caller.cfg.Mirror, c.destination
	d.Service = cmp.Or(mirror.Service(d.Service.Key), d.Service)
	if !route.ByIstio(mirror, w, d) {
		c.leaving.Store(true)
	}
	bytes := c.sent.Load() + c.received.Load()
	c.quiet++
	if c.busy.Load() > 0 || bytes != c.bytesSeen {
		c.bytesSeen, c.quiet = bytes, 0
	}
	if c.leaving.Load() && c.quiet >= quietSweeps {
		_ = c.Close()
	}
}
