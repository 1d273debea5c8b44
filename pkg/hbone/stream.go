package hbone

import (
	"context"
	"net"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http2"
)

// A Stream is one CONNECT stream, as a net.Conn. Its owner must end it with Close, Reset or Refuse.
type Stream struct {
	c       *Conn
	id      uint32
	request Request
	answer  chan struct{} // of a stream that this end opened: closed once verdict is set
	verdict error
	writeMu sync.Mutex // keeps one Write's bytes together
	backlog backlogLink

	// Conn.mu guards the rest.
	changed  sync.Cond
	response Header
	err      error // why it was reset, refused, closed or cut off

	answered, settled bool
	sentEnd, gotEnd   bool
	wrote             bool
	inLine            bool // in sender.waiting
	closed            bool // by its owner
	removed           bool // from Conn.streams: no more frames may be sent for it
	resetDue          bool // a reset with resetCode waits for the answer
	resetCode         http2.ErrCode

	sendWindow int
	window     window
	inbox      inbox
	sink       Sink
	lent       int  // capacity of the chunk that the sink is writing
	delivering bool // someone is using the sink, or has ended it

	readDeadline, writeDeadline deadline

	ctx    context.Context
	cancel context.CancelCauseFunc
}

var _ net.Conn = (*Stream)(nil)

func (c *Conn) addStream(id uint32, req Request) *Stream {
	s := &Stream{c: c, id: id, request: req, sendWindow: c.peer.window, window: newWindow(c.now(), c.account)}
	s.changed.L = &c.mu
	c.streams[id] = s
	*c.count(id)++
	c.idleFrames.earn()
	if id >= retireStreamID {
		c.retire()
	}
	return s
}

// bookkeeping reports whether the stream is to port 0, and so carries no connection, but its two ends' own messages.
// Those come with every bulk transfer, so they do not shrink its window. They wait for their own window, and never
// for the queue, so that a Sink can write them.
func (s *Stream) bookkeeping() bool { return strings.HasSuffix(s.request.Authority, ":0") }

func (c *Conn) count(id uint32) *int {
	if c.ours(id) {
		return &c.opened
	}
	return &c.accepted
}

// remove takes the stream off the wire. What it has received can still be read.
func (s *Stream) remove() {
	if s.removed {
		return
	}
	s.removed, s.resetDue = true, false
	delete(s.c.streams, s.id)
	*s.c.count(s.id)--
	s.releaseWindow()
}

// abort tells everyone who uses the stream that it has failed.
func (s *Stream) abort(err error) {
	if s.err != nil {
		return
	}
	s.err = err
	s.settle(err)
	if s.cancel != nil {
		s.cancel(err)
	}
	if s.sink != nil && !s.closed {
		go s.sink.Broken(err)
	}
	s.wakeReader()
}

// shut is the owner's last word: nothing more will be read.
func (s *Stream) shut() {
	s.closed = true
	s.readDeadline.stop()
	s.writeDeadline.stop()
	s.dropUnread()
	s.abort(net.ErrClosed)
	s.wakeReader()
}

func (s *Stream) sendReset(code http2.ErrCode) {
	if !s.removed {
		s.c.queued(s.c.framer.WriteRSTStream(s.id, code))
		s.remove()
	}
}

// reset sends a reset now, unless the peer would count it toward a flood.
func (s *Stream) reset(code http2.ErrCode) {
	c := s.c
	if s.removed || s.answered || !c.ours(s.id) || c.ownResets.take(ownResetRate, c.now()) {
		s.sendReset(code)
		return
	}
	s.resetAfterAnswer(code, resetRetry)
}

func (s *Stream) resetAfterAnswer(code http2.ErrCode, patience time.Duration) {
	s.resetDue, s.resetCode = true, code
	time.AfterFunc(patience, func() {
		s.c.mu.Lock()
		defer s.c.mu.Unlock()
		s.reset(code)
	})
}

// Reset aborts the stream. The peer reads an error, never EOF, unless CloseWrite came first.
func (s *Stream) Reset() {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	if !s.closed {
		s.shut()
		s.reset(http2.ErrCodeConnect)
	}
}

// Close ends the stream. The peer reads what was written and then EOF, and its writes fail.
// A stream that was neither answered nor written to is reset.
func (s *Stream) Close() error {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	if s.closed {
		return nil
	}
	s.shut()
	switch {
	case s.removed, s.resetDue:
	case s.answered:
		s.queueEnd()
		s.sendReset(http2.ErrCodeNo)
	case s.wrote:
		s.queueEnd()
		s.resetAfterAnswer(http2.ErrCodeNo, writeTimeout)
	default:
		s.reset(http2.ErrCodeConnect)
	}
	return nil
}

// Context returns a context that ends when the stream is reset, refused or closed at this end, or its
// Conn fails. A clean close by the peer does not end it, since bytes may remain to be read.
func (s *Stream) Context() context.Context {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	if s.ctx == nil {
		s.ctx, s.cancel = context.WithCancelCause(context.Background())
		if s.err != nil {
			s.cancel(s.err)
		}
	}
	return s.ctx
}

// LocalAddr returns the address of the connection that carries the stream.
func (s *Stream) LocalAddr() net.Addr { return s.c.conn.LocalAddr() }

// RemoteAddr returns the peer's address on the connection that carries the stream.
func (s *Stream) RemoteAddr() net.Addr { return s.c.conn.RemoteAddr() }
