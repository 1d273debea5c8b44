package pool

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/resume"
	"github.com/meshcon/meshcon/meshcon/internal/wake"
)

// maxLabel bounds a name that a replica sends for people to read.
const maxLabel = 253

var errMoved = errors.New("its replica has drained")

// A link is the agent's end of one tunnel.
type link struct {
	pool     *Pool
	conn     tunnel.Session
	control  *tunnel.Control
	replica  string
	identity string
	features tunnel.Features // of the replica
	log      *slog.Logger
	// via is the replica that passes the tunnel on, if one does.
	via string
	// bundle is nil if streams end with the tunnel. Otherwise conn is bundled.
	bundle  *bundle
	bundled *resume.Tunnel
	// extra says that it only adds to its bundle, and does not count towards the pool's size.
	extra   bool
	decided chan struct{} // closed once it is admitted or not, and the fields above are final

	stateChanged chan struct{}                // the state to send may have changed
	renew        chan struct{}                // the replica asked for a token
	doubt        chan struct{}                // doubted was set
	ended        chan error                   // the first reason to end
	stated       atomic.Pointer[tunnel.State] // what the replica was last told

	// Guarded by the pool's lock.
	moving   bool
	detoured bool // the replica that passes it on is draining
	doubted  bool
	retired  time.Time
}

func newLink(p *Pool) *link {
	return &link{
		pool:         p,
		decided:      make(chan struct{}),
		stateChanged: make(chan struct{}, 1),
		renew:        make(chan struct{}, 1),
		doubt:        make(chan struct{}, 1),
		ended:        make(chan error, 1),
	}
}

// greeted takes the control stream, once the replica has answered it.
func (l *link) greeted(control tunnel.Stream) {
	l.control = tunnel.NewControl(control, tunnel.MaxMessageSize)
	l.replica = safetext.Printable(control.ResponseHeader().Get(tunnel.HeaderReplica), maxLabel)
	l.via = safetext.Printable(control.ResponseHeader().Get(tunnel.HeaderVia), maxLabel)
}

// accept owns each stream that the replica opens. The first can overtake the Welcome.
func (l *link) accept(s tunnel.Stream) {
	<-l.decided
	if l.bundled != nil {
		s = l.bundled.Receive(s)
	}
	if s != nil {
		l.pool.cfg.Inbound(s)
	}
}

// serve runs an admitted tunnel, and returns why it ended. Sending has goroutines
// of its own, so that a stuck tunnel or a slow token holds up nothing else.
func (l *link) serve(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() { l.end(l.receive()) })
	wg.Go(func() { l.each(ctx, l.stateChanged, l.sendState) })
	wg.Go(func() { l.each(ctx, l.renew, l.sendToken) })
	wg.Go(func() { l.each(ctx, l.doubt, l.confirm) })
	wake.Nudge(l.stateChanged) // it may have changed since the hello

	var err error
	select {
	case err = <-l.ended:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if l.bundled != nil && ctx.Err() != nil {
		l.bundled.Abandon()
	}
	l.pool.remove(l)
	cancel()
	_ = l.conn.Close()
	wg.Wait()
	return err
}

func (l *link) end(cause error) {
	select {
	case l.ended <- cause:
	default:
	}
}

func (l *link) each(ctx context.Context, woken <-chan struct{}, send func(context.Context) error) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-woken:
			if err := send(ctx); err != nil {
				l.end(err)
				return
			}
		}
	}
}

func (l *link) receive() error {
	defer l.pool.cfg.Follower.Forget(l.control)
	moved := false
	for {
		m, err := l.control.Receive()
		l.pool.cfg.Follower.Receive(l.control, m)
		switch {
		case err != nil && moved:
			return errMoved
		case errors.Is(err, io.EOF):
			return errors.New("the replica closed it")
		case err != nil:
			return err
		case m.Refusal != nil:
			return m.Refusal
		case m.Warning != nil:
			l.warn("the gateway warns", m.Warning)
		case m.Profile != nil:
			l.pool.setProfile(*m.Profile)
		case m.Replicas != nil:
			l.pool.setReplicas(*m.Replicas)
		case m.Renew != nil && l.pool.cfg.Prove == nil:
			wake.Nudge(l.renew)
		case m.Move != nil:
			moved = true
			if !l.extra {
				l.log.Info("the replica is draining, moving to another")
			}
			l.pool.update(func() {
				l.moving = true
				for _, other := range l.pool.links {
					other.detoured = other.detoured || other.via == l.replica
				}
			})
		}
	}
}

func (l *link) warn(message string, err error) {
	if l.pool.logged.First(message, err) {
		l.log.Warn(message, "error", err)
	}
}

// state is what this tunnel reports of the agent. A retired tunnel reports Draining, so that its replica stops using it.
func (l *link) state() tunnel.State {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	state := l.pool.state
	state.Draining = state.Draining || !l.retired.IsZero()
	return state
}

// told reports whether the current state has been sent.
func (l *link) told() bool { return l.state() == *l.stated.Load() }

func (l *link) sendState(context.Context) error {
	if l.told() {
		return nil
	}
	state := l.state()
	err := l.control.Send(tunnel.Message{State: &state})
	l.stated.Store(&state)
	l.pool.changed.Notify()
	return err
}

func (l *link) sendToken(ctx context.Context) error {
	const message = "cannot renew the token, the tunnel will end when the old one expires"
	token, err := l.pool.token(ctx)
	if err == nil {
		l.pool.logged.Forget(message)
	} else if ctx.Err() == nil {
		l.warn(message, err)
	}
	return l.control.Send(tunnel.Message{Token: &tunnel.Token{Value: token}})
}

// streams counts the connections that the tunnel carries.
func (l *link) streams() int { return max(l.conn.Streams()-1, 0) }
