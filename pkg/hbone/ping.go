package hbone

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"
)

// A pinger keeps at most one ping in flight, and the round trips of the last few.
type pinger struct {
	sent, answered uint64 // serial numbers
	sentAt         time.Duration
	answer         chan struct{} // closed by the next answer; nil if nobody waits

	samples   [8]time.Duration
	count     int
	sampledAt time.Duration
	loadedAt  time.Duration // when a grown window last moved
}

func (p *pinger) inFlight() bool { return p.sent != p.answered }

func (p *pinger) sample(rtt, now time.Duration) {
	p.samples[p.count%len(p.samples)] = rtt
	p.count++
	p.sampledAt = now
}

// rtt is the shortest sample, since the others include time spent in queues.
func (p *pinger) rtt() time.Duration {
	least := p.samples[0]
	for _, s := range p.samples[:min(p.count, len(p.samples))] {
		least = min(least, s)
	}
	return least
}

func (c *Conn) sendPing() {
	p := &c.pings
	if p.inFlight() {
		return
	}
	p.sent++
	p.sentAt = c.now()
	var data [8]byte
	binary.BigEndian.PutUint64(data[:], p.sent)
	c.queued(c.framer.WritePing(false, data))
}

// pingAnswered reports whether data answers the ping in flight.
func (c *Conn) pingAnswered(data [8]byte) bool {
	p := &c.pings
	if !p.inFlight() || binary.BigEndian.Uint64(data[:]) != p.sent {
		return false
	}
	p.answered = p.sent
	now := c.now()
	rtt := now - p.sentAt
	if p.count > 0 && p.loadedAt >= p.sentAt {
		// It waited behind bulk data. Believing it would grow the windows, and so the wait, without end.
		rtt = min(rtt, p.rtt())
	}
	p.sample(rtt, now)
	if p.answer != nil {
		close(p.answer)
		p.answer = nil
	}
	return true
}

// watch is the watchdog's function while the Conn lives.
func (c *Conn) watch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.now()
	silence := now - time.Duration(c.heard.Load())
	switch {
	case c.err != nil:
	case !c.greeted && now >= prefaceTimeout:
		c.fail(fmt.Errorf("the peer sent no HTTP/2 preface in %v", prefaceTimeout))
	case c.cfg.PingTimeout > 0 && silence >= c.cfg.PingTimeout:
		c.fail(fmt.Errorf("%w for %v", errSilent, silence.Round(time.Millisecond)))
	default:
		if c.cfg.PingInterval > 0 && now-c.pings.sentAt >= c.cfg.PingInterval {
			c.sendPing()
		}
		c.rearm()
	}
}

// rearm sets the watchdog for the first thing that can fall due.
func (c *Conn) rearm() {
	const never = time.Duration(1<<63 - 1)
	now, next := c.now(), never
	if !c.greeted {
		next = prefaceTimeout
	}
	if c.cfg.PingTimeout > 0 {
		next = min(next, time.Duration(c.heard.Load())+c.cfg.PingTimeout)
	}
	if every := c.cfg.PingInterval; every > 0 {
		due := c.pings.sentAt + every
		if due <= now && c.pings.inFlight() {
			due = now + every
		}
		next = min(next, due)
	}
	if next == never {
		c.watchdog.Stop()
		return
	}
	c.watchdog.Reset(next - now)
}

// Ping returns once the peer has answered a ping that was sent after the call.
func (c *Conn) Ping(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for want := c.pings.sent + 1; c.pings.answered < want; {
		if c.err != nil {
			return c.err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		c.sendPing()
		if c.pings.answer == nil {
			c.pings.answer = make(chan struct{})
		}
		answer := c.pings.answer
		c.mu.Unlock()
		select {
		case <-answer:
		case <-c.done:
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
	return nil
}

// RTT returns the shortest of the last few round trips, or 0 before the first.
func (c *Conn) RTT() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pings.rtt()
}

// LastHeard returns when a byte was last read from the peer, or else when the Conn was made.
func (c *Conn) LastHeard() time.Time { return c.born.Add(time.Duration(c.heard.Load())) }

// Overdue reports whether a ping has gone unanswered, and the peer silent, for a second and for four
// round trips. It is an early sign of a dead path.
func (c *Conn) Overdue() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	since := max(c.pings.sentAt, time.Duration(c.heard.Load()))
	return c.pings.inFlight() && c.now()-since > max(minOverdue, 4*c.pings.rtt())
}
