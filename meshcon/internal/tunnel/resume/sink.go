package resume

import (
	"errors"
	"io"
	"time"

	"github.com/meshcon/meshcon/pkg/hbone"
)

// A sink is the owner's, with how far it has got. One leg at a time feeds it, so that bytes stay in order.
type sink struct {
	hbone.Sink
	fed    bool // a leg feeds it, and has not yet ended
	ended  bool // it has been told of the end
	failed bool // its own write has failed
}

// Deliver is that of [hbone.Sink]'s source: it sends the sink all that Read would have returned.
func (s *stream) Deliver(to hbone.Sink) {
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	s.sink.Sink = to
	if !s.reading { // or else skipRepeated does this when it is done
		s.feed()
	}
	if s.err != nil {
		s.tellSink()
	}
}

func (s *stream) feed() {
	s.sink.fed = true
	s.leg.Deliver(&feeder{s, s.leg})
}

// tellSink passes on the stream's failure.
func (s *stream) tellSink() {
	k := &s.sink
	if k.Sink == nil {
		return
	}
	if !s.closed {
		go k.Broken(s.err)
	}
	if !k.fed && !k.ended {
		k.ended = true
		go k.End(s.err)
	}
}

// discard drops what a leg brings to a closed stream. The peer may not read until it has written.
func (s *stream) discard() {
	if !s.sink.fed {
		_ = s.leg.SetReadDeadline(time.Unix(1, 0)) // ends a Read that waits
		s.leg.Deliver(nowhere{})
	}
}

type nowhere struct{}

func (nowhere) TryWrite(p []byte) int       { return len(p) }
func (nowhere) Write(p []byte) (int, error) { return len(p), nil }
func (nowhere) End(error)                   {}
func (nowhere) Broken(error)                {}

// A feeder passes one leg's bytes to the stream's sink.
type feeder struct {
	s *stream
	l *leg
}

func (f *feeder) TryWrite(p []byte) int {
	n := f.s.repeated(f.l, len(p))
	if n < len(p) {
		n += f.s.sink.TryWrite(p[n:])
	}
	f.s.took(f.l, n)
	return n
}

func (f *feeder) Write(p []byte) (n int, err error) {
	if n = f.s.repeated(f.l, len(p)); n < len(p) {
		var fresh int
		fresh, err = f.s.sink.Write(p[n:])
		n += fresh
		f.s.sink.failed = err != nil
	}
	f.s.took(f.l, n)
	return n, err
}

func (f *feeder) Broken(err error) {
	f.s.b.mu.Lock()
	defer f.s.b.mu.Unlock()
	f.s.survives(f.l, err)
}

func (f *feeder) End(err error) {
	if err = f.end(err); err != nil {
		f.s.sink.End(err)
	}
}

// end returns what the sink is to be told, or nil if that is nothing.
func (f *feeder) end(err error) error {
	s, k := f.s, &f.s.sink
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	switch {
	case k.failed:
	case errors.Is(err, io.EOF):
		err = s.reachedEnd(f.l)
	case s.survives(f.l, err):
		err = nil
	default:
		err = s.err
	}
	k.fed = false
	if f.l != s.leg {
		s.listen()
	}
	if err == nil || k.ended {
		return nil
	}
	k.ended = true
	return err
}

// listen starts to take what a new leg brings.
func (s *stream) listen() {
	switch {
	case s.closed:
		s.discard()
	case s.sink.Sink == nil:
		_ = s.leg.SetReadDeadline(s.b.timeOf(s.readDeadline))
		s.skipRepeated()
	case !s.reading && !s.sink.fed && !s.sink.failed:
		s.feed()
	}
}
