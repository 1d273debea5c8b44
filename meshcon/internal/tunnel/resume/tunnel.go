package resume

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/hbone"
)

// A Tunnel is a session in a bundle. The TCP connections that it opens outlive it.
type Tunnel struct {
	tunnel.Session
	b         *Bundle
	bulkUntil atomic.Int64 // until when it counts as carrying bulk

	// The bundle's lock guards the rest.
	notes     notes
	gauge     gauge
	legs      int  // the streams that it carries now
	retired   bool // streams should leave it
	abandoned bool // it is being closed on purpose
	lost      bool
}

// Open starts a stream. It may choose another tunnel of the bundle.
func (t *Tunnel) Open(req tunnel.Request) (tunnel.Stream, error) {
	if !tunnel.IsConnection(req) {
		return t.Session.Open(req)
	}
	b := t.b
	b.mu.Lock()
	defer b.mu.Unlock()
	id, numbered := b.nextID, req
	numbered.Header = append(slices.Clip(numbered.Header), field(headerStream, id))
	on := b.quietest(t)
	first, err := on.Session.Open(numbered)
	if err != nil && on != t {
		on = t
		first, err = on.Session.Open(numbered)
	}
	if err != nil {
		return nil, err
	}
	b.nextID += 2
	return b.addStream(id, on, first), nil
}

// Receive takes a stream that the peer has opened. If that is a call, it returns the stream to serve it on.
// Otherwise it has dealt with the stream, and returns nil.
func (t *Tunnel) Receive(opened tunnel.Stream) tunnel.Stream {
	req, b := opened.Request(), t.b
	b.mu.Lock()
	defer b.mu.Unlock()
	switch id, numbered := number(req.Header, headerStream); {
	case req.Authority == notesAuthority && t.notes.stream == nil && opened.Accept(nil) == nil:
		t.startNotes(opened.(carrier))
	case req.Authority == legAuthority:
		t.answerLeg(id, opened.(carrier))
	case !numbered:
		return opened
	case b.ours(id) || b.streams[id] != nil:
		opened.Refuse(refusal.New(refusal.Other, "the number %d is not free for a new stream", id))
	default:
		return b.addStream(id, t, opened)
	}
	return nil
}

// Streams leaves out the stream of notes.
func (t *Tunnel) Streams() int { return max(t.Session.Streams()-1, 0) }

// Retire keeps streams away from the tunnel while the bundle has another. [Bundle.Review] moves those that it has.
func (t *Tunnel) Retire() {
	t.b.mu.Lock()
	defer t.b.mu.Unlock()
	t.retired = true
}

// Abandon makes the tunnel's streams end with it, at both ends. It goes before a Close that is meant to be final.
func (t *Tunnel) Abandon() {
	t.b.mu.Lock()
	defer t.b.mu.Unlock()
	t.abandon()
	if t.notes.stream != nil {
		_ = t.notes.stream.CloseWrite() // if the tunnel has failed, the peer's hold runs out
	}
}

func (t *Tunnel) abandon() {
	t.abandoned = true
	for _, s := range t.b.streams {
		if s.leg.tunnel == t {
			s.giveUp(nil)
		}
	}
}

// Close ends the tunnel. Its streams are held, unless it was abandoned. It must also be called on one that has failed.
func (t *Tunnel) Close() error {
	t.b.mu.Lock()
	t.b.lose(t)
	t.b.mu.Unlock()
	return t.Session.Close()
}

func (t *Tunnel) unfit() bool { return t.abandoned || t.Err() != nil || t.Overdue() }

// networkDown are the errors with which some systems end a connection when this machine loses its network. The peer sees silence.
var networkDown = []error{syscall.ENETDOWN, syscall.ENETUNREACH, syscall.EHOSTUNREACH, syscall.EADDRNOTAVAIL, syscall.ECONNABORTED}

// hold returns how long the streams of a tunnel that has just ended are to be held.
func (t *Tunnel) hold() time.Duration {
	silent := time.Since(t.LastHeard())
	switch {
	case t.Overdue(), slices.ContainsFunc(networkDown, func(e error) bool { return errors.Is(t.Err(), e) }):
	case errors.Is(t.Err(), syscall.ETIMEDOUT): // only the peer heard nothing
		silent = tunnel.PingTimeout
	default:
		return ShortHold
	}
	// The silence may have begun up to a ping after the last sign of life.
	return max(LongHold+tunnel.PingInterval-silent, ShortHold)
}

// quietest returns the tunnel for a new stream: the one that was asked, unless the bundle has extra ones for its load.
//
// The stream may turn out to be bulk, so an empty tunnel is best, until several in a row have not. Next is
// the one that has the most small calls and no bulk, since those share their system calls. Last is the one with the fewest streams.
func (b *Bundle) quietest(asked *Tunnel) *Tunnel {
	// An older tunnel may be dead though it does not show it yet: that can be why the asked one was dialled.
	at := slices.Index(b.tunnels, asked)
	if at < 0 || at == len(b.tunnels)-1 {
		return asked
	}
	now, best := b.now(), asked
	for _, t := range b.tunnels {
		if t.carriesBulk(now) {
			b.sinceBulk = 0
		}
	}
	b.sinceBulk++
	cost := func(t *Tunnel) int {
		switch {
		case t.legs == 0 && b.sinceBulk <= MaxTunnels:
			return math.MinInt
		case !t.carriesBulk(now):
			return -t.legs
		}
		return t.legs
	}
	for _, t := range b.tunnels[at+1:] {
		if cost(t) < cost(best) && !t.retired && !t.unfit() {
			best = t
		}
	}
	return best
}

// dropLeg counts a stream that has left. If it was the last, the bulk that the tunnel carried has gone with it.
func (t *Tunnel) dropLeg() {
	if t.legs--; t.legs == 0 && t.bulkUntil.Swap(0) != 0 {
		t.b.sinceBulk = 0
	}
}

func (t *Tunnel) carriesBulk(now time.Duration) bool { return now < time.Duration(t.bulkUntil.Load()) }

func field(name string, n uint64) hbone.Field {
	return hbone.Field{Name: name, Value: strconv.FormatUint(n, 10)}
}

func number(h tunnel.Header, name string) (n uint64, ok bool) {
	n, err := strconv.ParseUint(h.Get(name), 10, 63)
	return n, err == nil
}
