// Package pool keeps an agent's tunnels: it dials them, replaces those that fail
// or are asked to move, and picks one for each call.
package pool

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/once"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/resume"
	"github.com/meshcon/meshcon/meshcon/internal/wake"
	"github.com/meshcon/meshcon/pkg/hbone"
)

// Gateway is one address at which replicas answer.
type Gateway interface {
	fmt.Stringer
	Reach(ctx context.Context) (net.Conn, error)
	// Secure verifies the replica at the end of raw, or closes it.
	Secure(ctx context.Context, raw net.Conn, aim tunnel.Aim) (net.Conn, error)
}

// A Follower receives the control messages of each replica, until its tunnel ends. It may send on the control stream.
type Follower interface {
	Receive(from *tunnel.Control, m tunnel.Message)
	Forget(from *tunnel.Control)
}

// Followers are told in turn.
type Followers []Follower

// Receive implements [Follower].
func (all Followers) Receive(from *tunnel.Control, m tunnel.Message) {
	for _, f := range all {
		f.Receive(from, m)
	}
}

// Forget implements [Follower].
func (all Followers) Forget(from *tunnel.Control) {
	for _, f := range all {
		f.Forget(from)
	}
}

// Config is what a Pool needs. Every field is required, but only one of Token and Prove.
type Config struct {
	Gateways []Gateway
	// Size is how many tunnels to keep, each to a different replica.
	Size int
	// NoResume makes each stream end with its tunnel. There is then only one tunnel to a replica.
	NoResume bool
	// Hello leaves out the token and the state, which the pool fills in.
	Hello func() tunnel.Hello
	Token func(context.Context) (string, error)
	Prove Prover
	// Inbound owns each stream that a replica opens.
	Inbound func(tunnel.Stream)
	// Profile is told of each profile that a replica sends.
	Profile  func(tunnel.Profile)
	Follower Follower
	// Failed is told why each dial failed or tunnel ended, from a closed set of reasons.
	Failed func(reason string)
	Log    *slog.Logger
}

// ErrStopped is the answer of a pool whose Run has returned.
var ErrStopped = errors.New("the agent has stopped")

// Pool is an agent's tunnels.
type Pool struct {
	cfg     Config
	budget  *hbone.Budget
	keeper  *resume.Keeper
	dialers []*dialer // those that take any replica
	logged  once.Causes
	busy    chan struct{} // a bundle has got its first stream
	changed wake.Signal   // notified by every update

	// life is Run's context. A tunnel may outlive the dialer that made it, but not this.
	life    context.Context
	running sync.WaitGroup

	mu       sync.Mutex
	links    []*link            // admitted, oldest first
	bundles  map[string]*bundle // by replica
	joining  []*link            // those whose replica has yet to answer the hello
	healthy  int                // how many links were healthy at the last review
	replicas int                // how many the gateway says that it has
	state    tunnel.State
	profile  *tunnel.Profile
	awake    time.Time // when this process was last seen to run
	stopped  bool
}

// New returns a pool that dials nothing until Run.
func New(cfg Config) *Pool {
	p := &Pool{cfg: cfg, budget: hbone.NewBudget(receiveBudget), bundles: map[string]*bundle{}, busy: make(chan struct{}, 1)}
	p.keeper = resume.NewKeeper(p.budget, receiveBudget)
	for _, gateway := range cfg.Gateways {
		p.dialers = append(p.dialers, p.newDialer(gateway, nil))
	}
	return p
}

// Run keeps the tunnels until ctx ends, and then closes them.
func (p *Pool) Run(ctx context.Context) {
	p.life = ctx
	for _, d := range p.dialers {
		p.running.Go(func() { d.run(ctx) })
	}
	timer := time.NewTimer(reviewInterval)
	defer timer.Stop()
	for busy := p.busy; ctx.Err() == nil; { // nil while the reviews are frequent
		select {
		case <-busy:
			busy = nil
			timer.Reset(resume.ReviewInterval)
		case <-timer.C:
			next := reviewInterval
			busy = p.busy
			p.update(func() {
				if p.tend() {
					next, busy = resume.ReviewInterval, nil
				}
			})
			timer.Reset(next)
		case <-ctx.Done():
		}
	}
	p.update(func() { p.stopped = true })
	p.running.Wait()
	p.update(func() {
		for _, b := range p.bundles {
			p.drop(b, ErrStopped)
		}
	})
}

// Keeper has the counts of held and resumed streams.
func (p *Pool) Keeper() *resume.Keeper { return p.keeper }

// update makes a change under the lock, and acts on the result.
func (p *Pool) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.noticePause()
	change()
	p.review()
	p.changed.Notify()
}

// SetState tells every replica, now and in later hellos, whether to send connections.
func (p *Pool) SetState(state tunnel.State) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state = state
	for _, l := range p.links {
		wake.Nudge(l.stateChanged)
	}
}

// GoAway makes replicas open no more streams. One that is already on its way is
// refused in a way that lets the replica try another instance.
func (p *Pool) GoAway() {
	for _, l := range p.snapshot() {
		l.conn.GoAway()
	}
}

// Flush waits until every replica has read the agent's state, and all else that was sent to it.
// Without that, closing a tunnel could lose the end of a connection, or the message that the agent stopped on purpose.
func (p *Pool) Flush(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, l := range p.snapshot() {
		if !l.conn.Overdue() {
			wg.Go(func() {
				// The link's own goroutine sends the state, since a send can outlast ctx.
				if p.changed.Await(ctx, func() bool { return l.told() || l.conn.Err() != nil }) {
					_ = l.conn.Ping(ctx) // a failure leaves nothing to wait for
				}
			})
		}
	}
}

// Status is a summary of the admitted tunnels.
type Status struct {
	Tunnels int
	// Answering leaves out the tunnels that have gone silent.
	Answering int
	// Streams leaves out the control streams, and takes in those that are between tunnels.
	Streams int
	// RTT is the longest round-trip time.
	RTT time.Duration
}

// Status returns the current summary.
func (p *Pool) Status() Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	var s Status
	for _, l := range p.links {
		s.Tunnels++
		if l.fitness() != overdue {
			s.Answering++
		}
		s.Streams += l.streams()
		s.RTT = max(s.RTT, l.conn.RTT())
	}
	for _, b := range p.bundles {
		s.Streams += b.Unsettled()
	}
	return s
}

func (p *Pool) snapshot() []*link {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.links)
}

// Connected waits for a tunnel. If ctx ends first, the error says why there is none.
func (p *Pool) Connected(ctx context.Context) error {
	return p.await(ctx, func() bool { return len(p.links) > 0 })
}

// await returns once ready, which runs under the lock, is true.
func (p *Pool) await(ctx context.Context, ready func() bool) error {
	stopped := false
	ended := p.changed.Await(ctx, func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		stopped = p.stopped
		return stopped || ready()
	})
	switch {
	case !ended:
		return noTunnelError{ctx.Err(), p.obstacles()}
	case stopped:
		return ErrStopped
	}
	return nil
}

// obstacles says, for each address, why it has given no tunnel.
func (p *Pool) obstacles() string {
	var causes []string
	for _, d := range p.dialers {
		causes = append(causes, fmt.Sprintf("%s: %s", d.gateway, d.obstacle()))
	}
	return strings.Join(causes, "; ")
}

// noTunnelError is a context's error, with a message that says why there was no tunnel.
type noTunnelError struct {
	ended     error
	obstacles string
}

func (e noTunnelError) Error() string { return "no tunnel to the gateway at " + e.obstacles }
func (e noTunnelError) Unwrap() error { return e.ended }
