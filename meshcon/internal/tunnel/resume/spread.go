package resume

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"
)

// traffic is what a stream has carried lately, in both directions.
type traffic struct {
	bulk  atomic.Int64 // bytes since the last review
	small atomic.Int32 // messages since then, up to chatty

	// The bundle's lock guards these.
	onlySmall bool // it is trading many small messages, and nothing else
	score     int64
	nextMove  time.Duration
}

func (c *traffic) count(t *Tunnel, n int) {
	if n >= bulkPiece {
		c.bulk.Add(int64(n))
		t.bulkUntil.Store(int64(t.b.now() + bulkFor))
	} else if n > 0 && c.small.Load() < chatty {
		c.small.Add(1)
	}
}

// A gauge is a tunnel's load, as of the last review.
type gauge struct {
	bulk, small []*stream // its bulk transfers, and the other streams that were in use
	strained    bool

	base     time.Duration // the shortest round trip
	pinging  bool
	pingedAt time.Duration
	lastPing time.Duration // how long that took
}

// Load is what a review has found.
type Load struct {
	// Useful is how many tunnels there is load for: one for each bulk transfer and one for the rest, up to [MaxTunnels].
	Useful int
	// Strained says that a core or congestion limits a tunnel that carries bulk.
	Strained bool
}

// Review moves streams off the tunnels that are silent or retired, and spreads bulk transfers over the others.
// Only the agent calls it, since only the agent can open more tunnels.
func (b *Bundle) Review() Load {
	b.mu.Lock()
	defer b.mu.Unlock()
	now, fit := b.now(), b.fit()
	load := b.measure(now)
	if len(fit) > 0 {
		b.evacuate(fit, now)
		spread(fit, now)
	}
	for _, t := range b.tunnels {
		t.gauge.bulk, t.gauge.small = nil, nil
	}
	return load
}

// Busy reports whether there are streams, and so whether [Bundle.Review] has anything to do.
func (b *Bundle) Busy() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.streams) > 0
}

func (b *Bundle) measure(now time.Duration) (load Load) {
	carried := map[*Tunnel]int64{}
	for _, s := range b.streams {
		c, t := &s.traffic, s.leg.tunnel
		bulk, small := c.bulk.Swap(0), c.small.Swap(0)
		carried[t] += bulk
		// However fast it was, a transfer that has stopped is forgotten within a few seconds.
		c.score = min(c.score-c.score/8+bulk, 4*bulkBytes)
		switch {
		case !s.accepted || s.closed || t.lost:
		case c.score >= bulkBytes:
			t.gauge.bulk = append(t.gauge.bulk, s)
			load.Useful++
		case small > 0:
			c.onlySmall = small >= chatty && c.score < bulkPiece
			t.gauge.small = append(t.gauge.small, s)
		}
	}
	load.Useful = min(load.Useful+1, MaxTunnels)
	elapsed := max(now-b.reviewed, ReviewInterval)
	b.reviewed = now
	for _, t := range b.tunnels {
		t.gauge.strained = len(t.gauge.bulk) > 0 && (t.queued(now) || float64(carried[t]) >= coreRate*elapsed.Seconds())
		load.Strained = load.Strained || t.gauge.strained
	}
	return load
}

// queued reports whether the last ping had to wait behind other bytes, and sends the next.
func (t *Tunnel) queued(now time.Duration) bool {
	g := &t.gauge
	if rtt := t.RTT(); g.base == 0 || rtt < g.base {
		g.base = rtt
	}
	took := g.lastPing
	if g.pinging {
		took = max(took, now-g.pingedAt)
	} else {
		g.pinging, g.pingedAt = true, now
		go func() {
			_ = t.Ping(context.Background()) // it ends with the tunnel at the latest
			t.b.mu.Lock()
			defer t.b.mu.Unlock()
			g.pinging, g.lastPing = false, t.b.now()-g.pingedAt
		}()
	}
	return took > g.base+max(g.base/4, minQueueing)
}

// evacuate moves the streams that are on no fit tunnel, nor on their way to one.
func (b *Bundle) evacuate(fit []*Tunnel, now time.Duration) {
	next := 0
	for _, s := range b.streams {
		to := s.leg.tunnel
		if s.detached != nil {
			to = s.detached.asked
		}
		switch placed := slices.Contains(fit, to); {
		case !s.accepted || now < s.traffic.nextMove, placed && s.detached == nil:
		case placed: // the peer may have been unable to act on the last note
			s.move(to, now)
		default:
			s.move(fit[next%len(fit)], now)
			next++
		}
	}
}

func (s *stream) move(to *Tunnel, now time.Duration) {
	s.traffic.nextMove = now + moveGap
	s.moveTo(to)
}

// spread evens out the bulk transfers. While there are small calls, it keeps one tunnel clear for them,
// and gathers them there, since on one tunnel they share their system calls.
func spread(fit []*Tunnel, now time.Duration) {
	if len(fit) < 2 {
		return
	}
	lighter := func(a, b *Tunnel) int {
		return cmp.Or(cmp.Compare(len(a.gauge.bulk), len(b.gauge.bulk)), cmp.Compare(len(b.gauge.small), len(a.gauge.small)))
	}
	var calm *Tunnel
	forBulk := fit
	if slices.ContainsFunc(fit, func(t *Tunnel) bool { return len(t.gauge.small) > 0 }) {
		calm = slices.MinFunc(fit, lighter)
		forBulk = slices.DeleteFunc(slices.Clone(fit), func(t *Tunnel) bool { return t == calm })
	}
	moves := 0
	may := func(s *stream) bool { return moves < maxMoves && now >= s.traffic.nextMove && s.detached == nil }
	for _, from := range fit {
		for _, s := range from.gauge.bulk {
			to := slices.MinFunc(forBulk, lighter)
			if !from.gauge.strained || from != calm && len(from.gauge.bulk) <= len(to.gauge.bulk)+1 {
				break
			}
			// One that was asked to move a moment ago may not have arrived yet, but takes up its place.
			from.gauge.bulk, to.gauge.bulk = from.gauge.bulk[1:], append(slices.Clip(to.gauge.bulk), s)
			if may(s) {
				s.move(to, now)
				moves++
			}
		}
		for _, s := range from.gauge.small {
			if from != calm && (from.gauge.strained || s.traffic.onlySmall) && may(s) {
				s.move(calm, now)
				moves++
			}
		}
	}
}
