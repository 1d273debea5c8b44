package pool

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/meshcon/meshcon/meshcon/agent/internal/transport"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
)

// A dialer dials one address whenever the pool is short of a tunnel. Each address
// backs off by itself, so one that is dead or refuses never delays another.
type dialer struct {
	pool    *Pool
	gateway Gateway
	bundle  *bundle      // the one that it dials for, or nil if any replica will do
	misses  atomic.Int32 // the dials since the last tunnel that reached a replica which has one
	// pinned says that the address is a replica's own. Whoever gave it chose that replica, so no other is asked for.
	pinned      atomic.Bool
	hurry       chan struct{} // a tunnel was lost: forget the backoff
	search      chan struct{} // the gateway has a new replica
	lastFailure atomic.Pointer[string]
	// handshake is the step of the one dial that has connected and is not yet admitted, or nil. Only one dial
	// may be at that stage: dials that hung all connect when the network returns, and their key exchanges would overload the replica.
	handshake atomic.Pointer[step]
}

func (p *Pool) newDialer(gateway Gateway, b *bundle) *dialer {
	return &dialer{pool: p, gateway: gateway, bundle: b, hurry: make(chan struct{}, 1), search: make(chan struct{}, 1)}
}

// A step is what a handshake waits for, in the words of a message.
type step string

const (
	stepAnswer    step = "the connection is open, but nothing has answered on it yet"
	stepToken     step = "waiting for the token from its source: see whether that asks you to sign in"
	stepAdmission step = "the gateway has the token, and has not yet said whether it admits it"
)

// obstacle says why this address has given no tunnel.
func (d *dialer) obstacle() string {
	waiting, failed := d.handshake.Load(), d.lastFailure.Load()
	switch {
	case waiting != nil && (failed == nil || *waiting == stepToken):
		return string(*waiting)
	case failed != nil:
		return *failed
	}
	return "no answer yet"
}

// run dials until ctx ends. Its tunnels last as long as the pool.
func (d *dialer) run(ctx context.Context) {
	results := make(chan error)
	var plan schedule
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.hurry:
			plan.hurry(time.Now())
		case <-d.search:
			plan.search(time.Now())
		case err := <-results:
			if errors.Is(err, errSpare) && d.bundle == nil {
				d.misses.Add(1)
				plan.spare(time.Now(), d.pool.othersExist())
			} else {
				if err == nil {
					d.misses.Store(0)
				}
				plan.ended(time.Now(), err)
			}
		case <-timer.C:
			if !d.pool.short(d.bundle) || d.handshake.Load() != nil {
				plan.next = time.Now().Add(redialInterval)
				break
			}
			plan.started(time.Now())
			d.pool.running.Go(func() { d.keep(ctx, results) })
		}
		timer.Reset(time.Until(plan.next))
	}
}

// keep dials one tunnel, reports how that went, and serves it until it ends.
func (d *dialer) keep(dialling context.Context, results chan<- error) {
	ctx := d.pool.life
	l, err := d.join(ctx)
	if errors.Is(err, errOutrun) {
		return
	}
	switch {
	case err == nil || errors.Is(err, errSpare) || ctx.Err() != nil:
	case d.bundle != nil: // the pool's own dialers report a fault of the address
		d.pool.cfg.Log.Debug("cannot reach a replica by name", "gateway", d.gateway.String(), "replica", d.bundle.replica, "error", err)
	default:
		d.failed(ctx, err)
	}
	select {
	case results <- err:
	case <-dialling.Done():
	}
	if err != nil {
		return
	}
	d.lastFailure.Store(nil)
	d.pool.logged.Forget(d.gateway.String())
	level := slog.LevelInfo
	if l.extra { // these come and go with the load
		level = slog.LevelDebug
	}
	l.log.Log(ctx, level, "connected", "identity", l.identity)

	err = l.serve(ctx)
	switch {
	case ctx.Err() != nil:
	case errors.Is(err, errRetired) || errors.Is(err, errMoved):
		l.log.Log(ctx, level, "tunnel closed", "cause", err)
	case refusal.As(err) != nil:
		d.failed(ctx, err)
	default:
		d.pool.cfg.Failed("lost")
		l.log.Warn("tunnel lost", "error", err)
	}
}

// failed counts a failure, and logs each cause once.
func (d *dialer) failed(ctx context.Context, err error) {
	d.lastFailure.Store(new(err.Error()))
	reason, passing := classify(err)
	d.pool.cfg.Failed(reason)
	level, message := slog.LevelError, "cannot connect, will keep trying"
	switch {
	case !d.pool.logged.First(d.gateway.String(), err) || reason == string(refusal.Draining):
		level = slog.LevelDebug
	case passing:
		level = slog.LevelWarn
	}
	d.pool.cfg.Log.Log(ctx, level, message, "gateway", d.gateway.String(), "reason", reason, "error", err)
}

// classify names a failure for metrics, and says whether it tends to pass by itself.
func classify(err error) (reason string, passing bool) {
	if refused := refusal.As(err); refused != nil {
		known := refused.Reason.Known()
		return string(known), known == refusal.Draining || known == refusal.Unverifiable
	}
	if _, ok := errors.AsType[tokenError](err); ok {
		return "no_token", false
	}
	if _, ok := errors.AsType[transport.RejectedError](err); ok {
		return "misconfigured", false
	}
	return "unreachable", true
}
