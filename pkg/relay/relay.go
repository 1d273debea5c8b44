// Package relay joins two connections so that they behave as one: a half-close is passed on as a
// half-close, and a reset as a reset. An idle pair holds no buffer.
package relay

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshcon/meshcon/internal/stack"
)

// lastWords is how long the bytes that a connection sent before it broke may take to be passed on.
const lastWords = time.Second

// A Meter keeps live totals, and may be shared by many connections. Sent is from callers to backends.
type Meter struct{ Sent, Received atomic.Int64 }

// A Result is how a pair of connections ended. Sent is from the caller to the backend.
type Result struct {
	Sent, Received int64
	// Err is nil if both sides ended cleanly.
	Err error
}

// Join copies both ways until both have ended, and closes both connections. If either fails, or ctx
// ends, it resets both. The meter may be nil.
//
// It is fastest given a *net.TCPConn or a stream as they are. A wrapper that leaves Read and Write
// alone keeps that speed if it has a method Socket() *net.TCPConn.
// A wrapper must have CloseWrite for a
// half-close to pass, and Reset, SetLinger or NetConn for a reset to. One that embeds a stream must
// not change what Read returns. Read deadlines are the relay's from then on.
func Join(ctx context.Context, caller, backend net.Conn, m *Meter) Result {
	result := make(chan Result, 1)
	Carry(ctx, caller, backend, m, func(r Result) { result <- r })
	return <-result
}

// Carry is Join for those who hold many idle connections. It may return as soon as the pair falls idle,
// which frees the calling goroutine and its stack, and calls done once both connections are closed.
func Carry(ctx context.Context, caller, backend net.Conn, m *Meter, done func(Result)) {
	newPair(caller, backend, m, done).run(ctx)
}

// A pair is two joined connections.
type pair struct {
	up, down flow
	ended    atomic.Int32 // flows
	unwatch  func() bool  // the context
	done     func(Result)

	mu      sync.Mutex
	err     error
	aborted bool
	grace   *time.Timer
}

func newPair(caller, backend net.Conn, m *Meter, done func(Result)) *pair {
	p := &pair{done: done}
	p.up = flow{pair: p, src: source{conn: caller}, dst: backend, reverse: &p.down}
	p.down = flow{pair: p, src: source{conn: backend}, dst: caller, reverse: &p.up}
	if m != nil {
		p.up.meter, p.down.meter = &m.Sent, &m.Received
	}
	return p
}

func (p *pair) run(ctx context.Context) {
	p.unwatch = context.AfterFunc(ctx, func() { p.abort(context.Cause(ctx)) })
	// A stream pushes its bytes. Only a flow from anything else needs a goroutine, and one can have this.
	switch pushUp, pushDown := p.up.subscribe(), p.down.subscribe(); {
	case !pushUp && !pushDown:
		go func() {
			stack.Grow()
			p.down.pull()
		}()
		p.up.pull()
	case !pushUp:
		p.up.pull()
	case !pushDown:
		p.down.pull()
	}
}

// leave is a flow's last act. The second to leave closes the pair.
func (p *pair) leave() {
	if p.ended.Add(1) < 2 {
		return
	}
	p.unwatch()
	p.mu.Lock()
	err := p.err
	p.aborted = true // too late for anyone else to
	if p.grace != nil {
		p.grace.Stop()
	}
	p.mu.Unlock()
	for _, c := range [...]net.Conn{p.up.src.conn, p.up.dst} {
		if err != nil {
			Reset(c)
		} else {
			_ = c.Close()
		}
	}
	p.done(Result{Sent: p.up.total, Received: p.down.total, Err: err})
}

// abort resets both connections, which ends both flows.
func (p *pair) abort(err error) {
	p.mu.Lock()
	again := p.aborted
	p.aborted = true
	if p.err == nil {
		p.err = err
	}
	p.mu.Unlock()
	if !again {
		Reset(p.down.dst) // not p.up.src, which its flow may be replacing
		Reset(p.up.dst)
	}
}

// broken handles the news that f's source has failed, when it came by another way than reading it.
// What it sent before, such as an error page, gets a moment to pass.
func (p *pair) broken(f *flow, err error) {
	p.mu.Lock()
	if p.err == nil {
		p.err = err
	}
	drained := f.drained
	if !drained && !p.aborted && p.grace == nil {
		p.grace = time.AfterFunc(lastWords, func() { p.abort(err) })
	}
	p.mu.Unlock()
	if drained {
		p.abort(err)
	}
}

// drain notes that f has nothing more to pass on, and returns the pair's error or else the source's.
func (p *pair) drain(f *flow, err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	f.drained = true
	if p.err != nil {
		return p.err
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
