package pool

import (
	"errors"
	"slices"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/wake"
)

// A fitness is how fit a tunnel is for new calls. Lower is better.
type fitness int

const (
	healthy fitness = iota // counts towards the pool's size
	extra                  // it only adds to its bundle
	leaving                // asked to move, retired, or near its last stream ID
	overdue                // its ping is late: probably dead, so the last resort
)

// fitness must be called with the pool's lock held.
func (l *link) fitness() fitness {
	switch {
	case l.doubted || l.conn.Overdue():
		return overdue
	case l.moving || !l.retired.IsZero() || l.needsReplacing():
		return leaving
	case l.extra:
		return extra
	}
	return healthy
}

func (l *link) healthy() bool { return l.fitness() == healthy }

// needsReplacing reports whether the replica, or the one that passes the tunnel on, is going away, or the connection is near its last stream ID.
func (l *link) needsReplacing() bool {
	select {
	case <-l.conn.Retiring():
		return true
	default:
		return l.detoured
	}
}

// retire takes this tunnel out of use, and leaves the agent's others. It is closed once it is idle.
func (l *link) retire() {
	if l.retired.IsZero() {
		l.retired = time.Now()
		wake.Nudge(l.stateChanged)
		if l.bundled != nil {
			l.bundled.Retire()
		}
	}
}

// review makes the dialers skip their backoff when a tunnel has stopped being healthy. It also
// retires surplus tunnels, which appear when an overdue one recovers after it was replaced.
func (p *Pool) review() {
	var kept []*link
	for _, l := range p.links {
		twin := slices.IndexFunc(kept, func(k *link) bool { return k.replica == l.replica })
		switch {
		case !l.retired.IsZero() && time.Since(l.retired) > retireGrace && l.streams() == 0:
			l.end(errRetired)
		case l.needsReplacing() && !l.moving && p.healthy > 0:
			l.retire()
		case !l.healthy():
		case twin >= 0:
			// Of two tunnels to one replica the newer stays, since an older gateway judges the
			// whole instance by it, and would take its retirement for the agent's drain.
			kept[twin].retire()
			kept[twin] = l
		case len(kept) == p.cfg.Size:
			l.retire()
		default:
			kept = append(kept, l)
		}
	}
	if len(kept) < p.healthy {
		for _, d := range p.dialers {
			wake.Nudge(d.hurry)
		}
	}
	p.healthy = len(kept)
	p.reviewBundles()
}

// setReplicas takes the gateway's count of its replicas, and restarts the search when there is a new one.
func (p *Pool) setReplicas(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n > p.replicas {
		for _, d := range p.dialers {
			wake.Nudge(d.search)
		}
	}
	p.replicas = n
}

// othersExist reports whether the gateway says that it has a replica to which there is no tunnel.
func (p *Pool) othersExist() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.replicas > p.healthy
}

var (
	errSpare   = errors.New("no tunnel to this replica is needed")
	errRetired = errors.New("it is no longer needed")
)

// covered returns the replicas with a tunnel that is healthy or being admitted.
func (p *Pool) covered() []string {
	var replicas []string
	for _, l := range slices.Concat(p.joining, p.links) {
		if l.healthy() && !slices.Contains(replicas, l.replica) {
			replicas = append(replicas, l.replica)
		}
	}
	return replicas
}

// short reports whether a bundle needs another tunnel or, given nil, whether the pool does.
// One that another replica passes on leaves the pool short, since a direct one would be better.
func (p *Pool) short(b *bundle) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if b != nil {
		return p.wants(b)
	}
	return len(p.covered()) < p.cfg.Size || slices.ContainsFunc(p.links, (*link).indirect)
}

func (l *link) indirect() bool { return l.via != "" && l.healthy() }

// reserve keeps other dialers from also connecting to a link's replica, until settle is called.
// It does so only if a tunnel there is needed, and decides whether that is an extra one.
func (p *Pool) reserve(l *link) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	covered, b := p.covered(), p.bundles[l.replica]
	shortcut := l.via == "" && slices.ContainsFunc(p.links, func(other *link) bool { return other.replica == l.replica && other.indirect() })
	switch {
	case p.isJoining(l.replica):
		return false
	case len(covered) < p.cfg.Size && !slices.Contains(covered, l.replica), shortcut:
	case b != nil && p.wants(b):
		l.extra = true
	default:
		return false
	}
	p.joining = append(p.joining, l)
	return true
}

func (p *Pool) isJoining(replica string) bool {
	return slices.ContainsFunc(p.joining, func(l *link) bool { return l.replica == replica })
}

// settle ends the reservation for l, and adds l to the pool if it was admitted.
func (p *Pool) settle(l *link, admitted bool) {
	p.update(func() {
		p.joining = slices.DeleteFunc(p.joining, func(other *link) bool { return other == l })
		if admitted {
			p.links = append(p.links, l)
		}
	})
}

func (p *Pool) remove(l *link) {
	p.update(func() { p.links = slices.DeleteFunc(p.links, func(other *link) bool { return other == l }) })
}
