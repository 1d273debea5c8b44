package resume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/hbone"
)

// A carrier is a stream of package h2, with the two methods that make relaying cheap.
type carrier interface {
	tunnel.Stream
	Deliver(hbone.Sink)
	AwaitRoom() int
}

// A leg carries a stream for a while, on one tunnel.
type leg struct {
	carrier
	tunnel *Tunnel
	// position is the offset of the next byte that it will bring. Only the stream's reader touches it.
	position uint64
	// caughtUp says that it has been given all that was ever written. The bundle's lock guards it.
	caughtUp bool
	unwatch  func() bool // nil unless the stream watches it
}

// A stream is a connection that outlives its legs. Every idle connection has one, so it is kept small.
type stream struct {
	b  *Bundle
	id uint64

	writeMu     sync.Mutex // keeps one Write's bytes together, and is taken before the bundle's lock
	unconfirmed int        // what was read since the last urgent confirmation; the reader's own

	received atomic.Uint64
	due      atomic.Bool // it is among the due notes of a tunnel
	hurried  atomic.Bool
	traffic  traffic

	// The bundle's lock guards the rest.
	changed  sync.Cond
	leg      *leg
	legs     uint64          // the number of the newest leg that was opened or accepted
	request  *tunnel.Request // the first leg's, once that has gone
	detached *detachment     // set while a new leg is sought
	err      error           // the failure that the owner is told of

	backlog backlog
	acked   uint64
	linger  *time.Timer
	sink    sink

	readDeadline, writeDeadline deadline

	ctx    context.Context
	cancel context.CancelCauseFunc

	accepted bool
	// plain says that the stream has left the bundle, and will end with its leg.
	plain           bool
	closed          bool // by its owner
	reading         bool // someone is reading a leg
	writing         bool // someone is writing to a leg, or reading the backlog for that
	sentEnd, gotEnd bool
	asked           bool // a noteHurry was sent
}

// A deadline is a time since the bundle was born, or zero for none.
type deadline time.Duration

func (b *Bundle) deadlineAt(t time.Time) deadline {
	if t.IsZero() {
		return 0
	}
	return deadline(cmp.Or(t.Sub(b.born), -1))
}

func (b *Bundle) timeOf(d deadline) time.Time {
	if d == 0 {
		return time.Time{}
	}
	return b.born.Add(time.Duration(d))
}

var _ carrier = (*stream)(nil)

func (b *Bundle) addStream(id uint64, t *Tunnel, first tunnel.Stream) *stream {
	s := &stream{b: b, id: id, leg: &leg{carrier: first.(carrier), tunnel: t, caughtUp: true}}
	s.changed.L = &b.mu
	s.plain = t.lost || t.abandoned
	if !s.plain {
		if len(b.streams) == 0 && b.cfg.Busy != nil {
			b.cfg.Busy()
		}
		b.streams[id] = s
		t.legs++
	}
	return s
}

func (s *stream) current() *leg {
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	return s.leg
}

func (s *stream) Request() tunnel.Request {
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	if s.request != nil {
		return *s.request
	}
	return s.leg.Request()
}

func (s *stream) ResponseHeader() tunnel.Header { return s.current().ResponseHeader() }
func (s *stream) LocalAddr() net.Addr           { return s.current().LocalAddr() }
func (s *stream) RemoteAddr() net.Addr          { return s.current().RemoteAddr() }

func (s *stream) Await(ctx context.Context) error {
	if err := s.current().Await(ctx); err != nil {
		return err
	}
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	s.accepted = s.accepted || s.b.ours(s.id)
	return nil
}

func (s *stream) Accept(h tunnel.Header) error {
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	err := s.leg.Accept(h)
	s.accepted = s.accepted || err == nil
	return err
}

func (s *stream) Refuse(r *refusal.Error) {
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	if !s.accepted && !s.b.ours(s.id) {
		s.leg.Refuse(r)
		s.closed = true
		s.fail(net.ErrClosed)
	}
}

func (s *stream) Reset() {
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	if !s.closed {
		s.closed = true
		s.leg.Reset()
		s.fail(net.ErrClosed)
	}
}

// Close returns at once. The stream stays in the bundle until the peer has confirmed its last bytes.
func (s *stream) Close() error {
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed, s.sentEnd = true, true
	if s.leg.unwatch != nil {
		s.leg.unwatch() // which saves a goroutine for every connection
	}
	if s.leg.caughtUp {
		_ = s.leg.Close()
	} else {
		s.discard()
	}
	if s.plain || !s.accepted || !s.b.account.mayLinger() {
		s.fail(net.ErrClosed)
		return nil
	}
	s.confirm(false)
	s.b.account.linger(1)
	s.linger = time.AfterFunc(maxLinger, func() {
		s.b.mu.Lock()
		defer s.b.mu.Unlock()
		s.leave()
	})
	s.tell(net.ErrClosed)
	s.tidy()
	return nil
}

func (s *stream) Context() context.Context {
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	if s.ctx == nil {
		s.ctx, s.cancel = context.WithCancelCause(context.Background())
		if s.err != nil {
			s.cancel(s.err)
		} else {
			s.watch(s.leg)
		}
	}
	return s.ctx
}

// watch notices a leg's failure while nobody reads or writes, for the sake of the stream's context.
func (s *stream) watch(l *leg) {
	if l.unwatch != nil {
		return
	}
	ended := l.Context()
	l.unwatch = context.AfterFunc(ended, func() {
		s.b.mu.Lock()
		defer s.b.mu.Unlock()
		s.survives(l, context.Cause(ended))
	})
}

// survives judges a leg's failure. If the stream cannot go on without that leg, it fails too.
func (s *stream) survives(l *leg, err error) bool {
	if l.tunnel.Err() != nil && !wasReset(err) {
		s.b.lose(l.tunnel)
	}
	switch {
	case s.err != nil:
		return false
	case l != s.leg || s.detached != nil:
		return true
	}
	s.fail(err)
	return false
}

// wasReset reports whether a leg's failure was its own, and not its tunnel's.
func wasReset(err error) bool {
	return errors.Is(err, syscall.ECONNRESET) || errors.Is(err, hbone.ErrOverBudget)
}

// giveUp stops hiding the leg's failure, now or when it comes. The cause, if any, says why there is no other leg.
func (s *stream) giveUp(cause error) {
	if s.detached != nil && s.detached.held && !s.closed {
		s.b.account.lost.Add(1)
	}
	s.leave()
	if err := context.Cause(s.leg.Context()); err != nil && cause != nil {
		s.fail(fmt.Errorf("%w, and %s", err, cause.Error())) // a refusal as the cause must not pass for the stream's own
	} else if err != nil {
		s.fail(err)
	}
}

// fail ends the stream for its owner.
func (s *stream) fail(err error) {
	s.leave()
	s.tell(err)
}

// tell makes all that the owner does, or waits for, end with an error. Only the first counts.
func (s *stream) tell(err error) {
	if s.err != nil {
		return
	}
	s.err = err
	if s.cancel != nil {
		s.cancel(err)
	}
	s.changed.Broadcast()
	s.tellSink()
}

// leave takes the stream out of the bundle, and frees what it kept.
func (s *stream) leave() {
	if s.plain {
		return
	}
	b := s.b
	s.plain = true
	delete(b.streams, s.id)
	s.leg.tunnel.dropLeg()
	if s.linger != nil {
		s.linger.Stop()
		b.account.linger(-1)
	} else {
		s.confirm(false) // so that the peer keeps nothing more for it
	}
	if s.leg.tunnel.lost {
		if fit := b.fit(); len(fit) > 0 {
			fit[0].send(noteGone, s.id)
		}
	}
	s.endDetachment(nil)
	if !s.leg.caughtUp {
		s.leg.Reset() // what it lacks is about to be freed
	}
	s.tidy()
	s.changed.Broadcast()
	b.noticeIdle()
}

func (s *stream) SetDeadline(t time.Time) error {
	return cmp.Or(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

// await waits for a change, and returns false if the deadline has passed instead.
func (s *stream) await(until deadline) bool {
	if until != 0 {
		left := time.Until(s.b.timeOf(until))
		if left <= 0 {
			return false
		}
		defer time.AfterFunc(left, func() {
			s.b.mu.Lock()
			defer s.b.mu.Unlock()
			s.changed.Broadcast()
		}).Stop()
	}
	s.changed.Wait()
	return true
}
