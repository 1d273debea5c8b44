package resume

import (
	"errors"
	"io"
	"net"
	"os"
	"time"
)

func (s *stream) Read(p []byte) (int, error) {
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	for s.reading && !s.closed {
		if !s.await(s.readDeadline) {
			return 0, os.ErrDeadlineExceeded
		}
	}
	switch {
	case s.closed:
		return 0, net.ErrClosed
	case s.gotEnd:
		return 0, io.EOF
	}
	s.reading = true
	n, err := s.read(p)
	s.reading = false
	s.changed.Broadcast()
	s.skipRepeated()
	return n, err
}

func (s *stream) read(p []byte) (int, error) {
	for {
		l := s.leg
		s.b.mu.Unlock()
		n, err := l.Read(p)
		repeated := s.repeated(l, n)
		s.took(l, n)
		s.b.mu.Lock()
		switch {
		case err != nil:
			if err = s.afterRead(l, err); err != nil {
				return 0, err
			}
		case repeated == 0:
			return n, nil
		case repeated < n:
			return copy(p, p[repeated:n]), nil
		}
	}
}

// afterRead returns the error for the owner, or nil once there is another leg to read.
func (s *stream) afterRead(l *leg, err error) error {
	switch {
	case s.closed:
		return net.ErrClosed
	case errors.Is(err, os.ErrDeadlineExceeded):
		return err
	case errors.Is(err, io.EOF):
		return s.reachedEnd(l)
	}
	for s.survives(l, err) {
		if l != s.leg {
			return nil
		}
		if !s.await(s.readDeadline) {
			return os.ErrDeadlineExceeded
		}
	}
	return s.err
}

// repeated returns how many of a leg's next n bytes an earlier leg has brought already. There are some if
// the reader went on with the earlier leg while the new one was being set up.
func (s *stream) repeated(l *leg, n int) int {
	return int(min(s.received.Load()-l.position, uint64(n))) //nolint:gosec // n is a length.
}

// took counts n bytes from a leg, repeated or new, and sees that the peer is told.
func (s *stream) took(l *leg, n int) {
	l.position += uint64(n) //nolint:gosec // n is a length.
	if l.position <= s.received.Load() {
		return
	}
	s.received.Store(l.position)
	s.traffic.count(l.tunnel, n)
	s.unconfirmed += n
	urgent := s.unconfirmed >= ackBytes || s.unconfirmed >= hurriedAckBytes && s.hurried.Load()
	if !urgent && s.due.Load() {
		return
	}
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	if urgent {
		s.unconfirmed = 0
		s.confirmNow()
	} else {
		s.confirm(false)
	}
}

// confirm sees that the peer is told how far the stream has been read.
func (s *stream) confirm(urgent bool) {
	if t := s.leg.tunnel; s.due.Swap(true) {
		t.schedule(urgent)
	} else {
		t.confirm(s, urgent)
	}
}

// confirmation is the offset for a note that is about to leave.
func (s *stream) confirmation() uint64 {
	s.due.Store(false)
	switch {
	case s.closed || s.plain:
		return everything
	case s.gotEnd:
		return s.received.Load() + 1
	}
	return s.received.Load()
}

// reachedEnd takes a leg's clean end, and returns what the reader is told.
func (s *stream) reachedEnd(l *leg) error {
	if l.position != s.received.Load() {
		l.Reset()
		s.fail(errOffset)
		return s.err
	}
	if !s.gotEnd {
		s.gotEnd = true
		s.confirm(false)
	}
	return io.EOF
}

// skipRepeated reads a new leg's repeated bytes while the owner does not. They would hold up the peer's writes.
func (s *stream) skipRepeated() {
	l := s.leg
	if s.reading || s.err != nil || s.sink.Sink != nil || l.position >= s.received.Load() {
		return
	}
	s.reading = true
	go func() {
		n, _ := io.CopyN(io.Discard, l, int64(s.received.Load()-l.position)) //nolint:gosec // Offsets have 63 bits.
		s.b.mu.Lock()
		defer s.b.mu.Unlock()
		l.position += uint64(n) //nolint:gosec // n is a length.
		s.reading = false
		s.changed.Broadcast()
		if s.sink.Sink != nil || l != s.leg {
			s.listen()
		}
	}()
}

func (s *stream) SetReadDeadline(t time.Time) error {
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	if s.closed {
		return nil
	}
	s.readDeadline = s.b.deadlineAt(t)
	s.changed.Broadcast()
	return s.leg.SetReadDeadline(t)
}
