package resume

import (
	"context"
	"errors"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// legAuthority marks the request for a new leg. No call has port 0.
const legAuthority = "leg:0"

const (
	// headerStream gives a stream's number, in its first request and in that for each later leg.
	headerStream = "meshcon-stream"
	// headerLeg gives the leg's number. The first leg is 0.
	headerLeg = "meshcon-leg"
	// In the request and in the answer, headerReceived is how many bytes that end has read,
	// and headerKept the offset of the first that it can send again.
	headerReceived = "meshcon-received"
	headerKept     = "meshcon-kept"
)

// These say why a stream got no new leg.
var (
	errForgotten = errors.New("the other end no longer holds it")
	errNotKept   = errors.New("its last bytes were not kept, since the buffers were full")
	errOffset    = errors.New("the other end has lost count of the stream's bytes")
)

// A detachment is a stream's search for a new leg.
type detachment struct {
	timer *time.Timer
	// held says that the old leg's tunnel has failed. Otherwise the stream is only being moved.
	held bool
	// asked is the tunnel on which a leg was last requested or asked for, until that is refused.
	asked *Tunnel
	// attempts are the legs that were requested and not refused. None may be reset until the
	// search ends, since the peer may have taken it, and would see the stream as reset.
	attempts []carrier
}

func (s *stream) detach(patience time.Duration) {
	if s.detached != nil {
		s.detached.timer.Reset(patience)
		return
	}
	d := &detachment{}
	s.detached = d
	s.b.keepRescuing()
	d.timer = time.AfterFunc(patience, func() {
		s.b.mu.Lock()
		defer s.b.mu.Unlock()
		if s.detached == d {
			s.giveUp(errors.New("no tunnel took its place in time"))
		}
	})
}

// hold keeps a stream whose tunnel has failed.
func (s *stream) hold(patience time.Duration) {
	if err := context.Cause(s.leg.Context()); s.detached == nil && wasReset(err) {
		s.fail(err)
		return
	}
	s.detach(patience)
	s.detached.held = true
	s.b.account.held.Add(1)
}

// endDetachment ends the search, if there is one, and resets all its attempts but the winner.
func (s *stream) endDetachment(winner carrier) {
	d := s.detached
	if d == nil {
		return
	}
	s.detached = nil
	d.timer.Stop()
	for _, attempt := range d.attempts {
		if attempt != winner {
			attempt.Reset()
		}
	}
	if d.held {
		s.b.account.held.Add(-1)
	}
	s.changed.Broadcast()
}

// moveTo seeks a new leg on t: by a request if this end opened the stream, and otherwise by a note.
func (s *stream) moveTo(t *Tunnel) {
	d := s.detached
	switch {
	case !s.b.ours(s.id):
		t.send(noteMove, s.id)
		if d != nil {
			d.asked = t
		}
		return
	case d != nil && d.asked == t, d == nil && s.leg.tunnel == t:
		return
	case d != nil && len(d.attempts) >= maxAttempts:
		s.giveUp(errors.New("too many requests to go on with it got no answer"))
		return
	}
	own := s.offsets()
	opened, err := t.Session.Open(tunnel.Request{
		Authority: legAuthority, Header: append(own.header(), field(headerStream, s.id), field(headerLeg, s.legs+1)),
	})
	if err != nil {
		return // the next review, or the next tunnel, tries again
	}
	s.legs++
	if d == nil {
		s.detach(LongHold)
	}
	attempt := opened.(carrier)
	s.detached.asked, s.detached.attempts = t, append(s.detached.attempts, attempt)
	go s.awaitLeg(t, attempt, s.legs, own)
}

// awaitLeg acts on the answer to a request for a leg.
func (s *stream) awaitLeg(t *Tunnel, attempt carrier, number uint64, own offsets) {
	err := attempt.Await(context.Background()) // the end of the search resets it
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	d := s.detached
	if d == nil || number != s.legs {
		return
	}
	peer, valid := offsetsIn(attempt.ResponseHeader())
	switch refused := refusal.As(err); {
	case refused != nil && refused.Reason == refusal.NoEndpoint:
		s.giveUp(refused)
	case refused != nil:
		attempt.Reset()
		d.asked, d.attempts = nil, d.attempts[:len(d.attempts)-1]
		if !d.held && len(d.attempts) == 0 {
			s.stay()
		}
	case err != nil || t.lost || t.abandoned:
		d.asked = nil
	case !valid || s.lacks(peer):
		s.leg.Reset()
		s.fail(errOffset)
	default:
		s.attach(t, attempt, own, peer)
	}
}

// stay goes on with the old leg, after the peer has declined a move.
func (s *stream) stay() {
	s.endDetachment(nil)
	s.tidy()
	if err := context.Cause(s.leg.Context()); err != nil && !s.closed {
		s.survives(s.leg, err)
	}
}

// answerLeg takes or refuses the peer's request for a new leg.
func (t *Tunnel) answerLeg(id uint64, opened carrier) {
	s, h := t.b.streams[id], opened.Request().Header
	peer, valid := offsetsIn(h)
	count, _ := number(h, headerLeg)
	switch {
	case s == nil || !valid || t.b.ours(id) || !s.accepted:
		opened.Refuse(refusal.New(refusal.NoEndpoint, "%v", errForgotten))
		return
	case count <= s.legs || t.lost || t.abandoned:
		opened.Refuse(refusal.New(refusal.Other, "the request has come too late"))
		return
	}
	s.acked = max(s.acked, peer.received)
	switch whole := s.backlog.start <= s.acked && !s.lacks(peer); {
	case whole:
		own := s.offsets()
		if opened.Accept(own.header()) != nil { // the tunnel has failed, or the opener has given up
			opened.Reset()
			return
		}
		s.legs = count
		s.attach(t, opened, own, peer)
	case s.detached == nil:
		opened.Refuse(refusal.New(refusal.Limit, "%v", errNotKept))
	default:
		opened.Refuse(refusal.New(refusal.NoEndpoint, "%v", errNotKept))
		s.giveUp(errNotKept)
	}
}

// lacks reports whether the peer has dropped bytes that this end has yet to read.
func (s *stream) lacks(peer offsets) bool { return !s.closed && peer.kept > s.received.Load() }

// attach makes the stream use a new leg. Each direction starts at the later of two offsets:
// what its reader had received, and the first byte that its writer had kept.
func (s *stream) attach(t *Tunnel, next carrier, own, peer offsets) {
	if s.detached != nil && s.detached.held && !s.closed {
		s.b.account.resumed.Add(1)
	}
	old := s.leg
	if s.request == nil {
		s.request = new(old.Request())
	}
	s.leg = &leg{carrier: next, tunnel: t, position: max(own.received, peer.kept)}
	old.tunnel.dropLeg()
	t.legs++
	s.endDetachment(next)
	old.Reset()
	if s.ctx != nil || s.asked {
		s.watch(s.leg)
	}
	s.listen()
	// The notes that were due on the old tunnel may be lost.
	s.due.Store(false)
	s.confirm(false)
	s.changed.Broadcast()
	go s.resend(s.leg, max(peer.received, own.kept))
}

// offsets are what one end says of a stream, as it gets a new leg.
type offsets struct{ received, kept uint64 }

func (s *stream) offsets() offsets { return offsets{s.received.Load(), s.backlog.start} }

func (o offsets) header() tunnel.Header {
	return tunnel.Header{field(headerReceived, o.received), field(headerKept, o.kept)}
}

func offsetsIn(h tunnel.Header) (o offsets, valid bool) {
	var hasReceived, hasKept bool
	o.received, hasReceived = number(h, headerReceived)
	o.kept, hasKept = number(h, headerKept)
	return o, hasReceived && hasKept
}
