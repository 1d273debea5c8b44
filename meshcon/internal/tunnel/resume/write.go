package resume

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/meshcon/meshcon/internal/buffer"
)

var errWriteClosed = fmt.Errorf("the stream is closed for writing: %w", syscall.EPIPE)

func (s *stream) Write(p []byte) (int, error) { return s.write(p, nil) }

// WriteBuffer is Write for package relay. It takes the buffer over, which saves a copy of every byte.
func (s *stream) WriteBuffer(chunk *buffer.Buffer) (int, error) {
	if len(chunk.B) >= bulkPiece && len(chunk.B) > cap(chunk.B)/3 && len(chunk.B) <= maxWrite {
		return s.write(chunk.B, chunk)
	}
	defer chunk.Release()
	return s.write(chunk.B, nil)
}

// write sends p. If chunk is not nil it holds p, and is kept or released.
func (s *stream) write(p []byte, chunk *buffer.Buffer) (written int, err error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	defer func() { chunk.Release() }()
	for {
		if err := s.awaitTurn(); err != nil {
			return written, err
		}
		l, part := s.leg, p[written:min(len(p), written+maxWrite)]
		s.writing = true
		s.b.mu.Unlock()
		n, err := l.Write(part)
		s.traffic.count(l.tunnel, n)
		s.b.mu.Lock()
		s.writing = false
		if n == len(p) && chunk != nil {
			s.keep(p, chunk)
			chunk = nil
		} else {
			s.keep(part[:n], nil)
		}
		written += n

		switch {
		case err == nil && written == len(p):
			return written, nil
		case err == nil:
		case l == s.leg && (errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, syscall.EPIPE)), !s.accepted && l.Context().Err() == nil:
			return written, err
		case !s.survives(l, err):
			return written, s.err
		}
	}
}

// awaitTurn waits until the leg may be written to, and there is room to keep more.
func (s *stream) awaitTurn() error {
	for {
		switch {
		case s.err != nil:
			return s.err
		case s.sentEnd:
			return errWriteClosed
		case s.detached != nil || !s.leg.caughtUp:
		case s.b.account.mayGrow(s.backlog.size):
			return nil
		case s.leg.Context().Err() != nil: // no confirmation will come, and a write tells why
			return nil
		case !s.asked:
			s.asked = true
			s.leg.tunnel.send(noteHurry, s.id)
			s.watch(s.leg)
		}
		if !s.await(s.writeDeadline) {
			return os.ErrDeadlineExceeded
		}
	}
}

// AwaitRoom waits until a Write would not, and returns a good size for it.
func (s *stream) AwaitRoom() int {
	s.b.mu.Lock()
	err := s.awaitTurn()
	l := s.leg
	s.b.mu.Unlock()
	if err != nil {
		return bulkPiece
	}
	return l.AwaitRoom()
}

// keep adds bytes that a leg has taken to the backlog. If chunk is not nil it holds them, and is taken over.
func (s *stream) keep(p []byte, chunk *buffer.Buffer) {
	before := s.backlog.size
	switch {
	case len(p) == 0:
	case !s.pinned() && (s.plain || s.b.account.spent()):
		s.backlog.skip(len(p))
		chunk.Release()
	case chunk != nil:
		s.backlog.link(chunk)
	default:
		s.backlog.add(p)
	}
	s.b.account.charge(s.backlog.size - before)
	s.tidy()
	if !s.leg.caughtUp {
		s.changed.Broadcast()
	}
}

// pinned reports whether the peer has been told where the backlog starts, and may need it from there.
func (s *stream) pinned() bool { return !s.plain && (s.detached != nil || !s.leg.caughtUp) }

func (s *stream) confirmed(offset uint64) {
	s.acked = max(s.acked, offset)
	s.tidy()
	s.changed.Broadcast()
}

// tidy frees what the peer has confirmed, and lets a closed stream go once that is everything.
func (s *stream) tidy() {
	if s.writing && !s.leg.caughtUp {
		return // the backlog is being read
	}
	before := s.backlog.size
	if s.plain {
		s.backlog.trim(everything)
	} else if !s.pinned() {
		s.backlog.trim(s.acked)
	}
	s.b.account.charge(s.backlog.size - before)
	if s.closed && !s.writing && s.leg.caughtUp && s.acked > s.backlog.end {
		s.leave()
	}
}

// resend gives a new leg what the peer lacks, and then the end of the stream if that has come.
func (s *stream) resend(l *leg, from uint64) {
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	for s.writing && l == s.leg && !s.plain {
		s.changed.Wait()
	}
	if l != s.leg || s.plain {
		return
	}
	if from > s.backlog.end {
		s.fail(errOffset)
		return
	}
	var err error
	s.writing = true
	s.b.mu.Unlock()
	for p := range s.backlog.from(from) {
		if _, err = l.Write(p); err != nil {
			break
		}
	}
	s.b.mu.Lock()
	s.writing = false
	s.changed.Broadcast()
	defer s.tidy()
	if err != nil && !errors.Is(err, syscall.EPIPE) { // which means that the peer has closed, and wants none of it
		s.survives(l, err)
		return
	}
	l.caughtUp = true
	_ = l.SetWriteDeadline(s.b.timeOf(s.writeDeadline))
	if s.closed {
		_ = l.Close()
	} else if s.sentEnd {
		_ = l.CloseWrite()
	}
}

func (s *stream) CloseWrite() error {
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	if s.err != nil {
		return s.err
	}
	if l := s.leg; l.caughtUp {
		if err := l.CloseWrite(); err != nil && (l.Context().Err() == nil || !s.survives(l, err)) {
			return err
		}
	}
	s.sentEnd = true
	s.changed.Broadcast()
	return nil
}

func (s *stream) SetWriteDeadline(t time.Time) error {
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	s.writeDeadline = s.b.deadlineAt(t)
	s.changed.Broadcast()
	if !s.leg.caughtUp { // the deadline is for the owner's writes, not for what is sent again
		return nil
	}
	return s.leg.SetWriteDeadline(t)
}
