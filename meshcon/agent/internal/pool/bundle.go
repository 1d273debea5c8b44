package pool

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel/resume"
	"github.com/meshcon/meshcon/meshcon/internal/wake"
)

var errBundleGone = errors.New("its replica no longer holds it")

// A bundle is the tunnels to one replica, and the streams that outlive them. The pool's lock guards it.
//
// It has dialers of its own, which name the replica. They dial while streams are stranded with
// no tunnel that answers, and while bulk transfers strain the tunnels that there are.
type bundle struct {
	*resume.Bundle
	replica, secret string

	dialers          []*dialer // none until it first wants a tunnel
	stop             context.CancelFunc
	wanted, stranded bool // as of the last review

	load resume.Load
	// usefulAt is when there was last load for each number of tunnels.
	usefulAt [resume.MaxTunnels + 1]time.Time
	usedAt   time.Time // when it last had a tunnel or a stream
}

// secretFor returns what lets a tunnel join the bundle for a replica, if there is one.
func (p *Pool) secretFor(replica string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if b := p.bundles[replica]; b != nil {
		return b.secret
	}
	return ""
}

// bundleUp adds an admitted tunnel to the bundle that its replica has named.
func (p *Pool) bundleUp(l *link, secret string) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	b := p.bundles[l.replica]
	if b != nil && b.secret != secret {
		p.drop(b, errBundleGone)
		b = nil
	}
	if secret == "" || p.cfg.NoResume {
		return nil
	}
	if b == nil {
		b = &bundle{replica: l.replica, secret: secret}
		b.Bundle = resume.New(resume.Config{Keeper: p.keeper, Agent: true, Busy: func() { wake.Nudge(p.busy) }})
		p.bundles[l.replica] = b
	}
	b.usedAt = time.Now()
	if l.bundled, err = b.Add(l.conn); err == nil {
		l.bundle, l.conn = b, l.bundled
	}
	return err
}

func (p *Pool) drop(b *bundle, cause error) {
	delete(p.bundles, b.replica)
	b.Close(cause)
	if b.stop != nil {
		b.stop()
	}
}

// tend measures each bundle's load, and retires the extra tunnels that it no longer needs.
// It reports whether any bundle has streams, and so should be tended again soon.
func (p *Pool) tend() (busy bool) {
	now := time.Now()
	for _, b := range p.bundles {
		b.load = b.Review()
		b.usefulAt[b.load.Useful] = now
		busy = busy || b.Busy()
		switch {
		case !b.Idle():
			b.usedAt = now
		case now.Sub(b.usedAt) > keepIdleBundle:
			p.drop(b, nil)
		}
	}
	extras := map[*bundle]int{}
	for _, l := range p.links {
		if l.extra && l.retired.IsZero() {
			if extras[l.bundle]++; l.bundle == nil || extras[l.bundle] >= l.bundle.useful(now) {
				l.retire()
			}
		}
	}
	return busy
}

// useful returns the most tunnels that there has lately been load for.
func (b *bundle) useful(now time.Time) int {
	for n, at := range slices.Backward(b.usefulAt[:]) {
		if now.Sub(at) < keepExtras {
			return n
		}
	}
	return 1
}

// stranded reports whether the bundle has streams, and no tunnel that answers.
func (p *Pool) stranded(b *bundle) bool {
	return !slices.ContainsFunc(p.links, func(l *link) bool { return l.bundle == b && l.fitness() != overdue }) && b.Busy()
}

// wants reports whether a bundle should have another tunnel.
func (p *Pool) wants(b *bundle) bool {
	if p.bundles[b.replica] != b || p.isJoining(b.replica) {
		return false
	}
	if p.stranded(b) {
		return true
	}
	tunnels, staying := 0, false
	for _, l := range p.links {
		if l.bundle == b && l.retired.IsZero() {
			tunnels++
			staying = staying || l.healthy()
		}
	}
	return b.load.Strained && staying && tunnels < b.load.Useful
}

// reviewBundles has the dialers of each bundle that has come to want a tunnel dial at once.
func (p *Pool) reviewBundles() {
	for _, b := range p.bundles {
		wanted, stranded := p.wants(b), p.stranded(b)
		news := wanted && (!b.wanted || stranded && !b.stranded)
		b.wanted, b.stranded = wanted, stranded
		if !news || p.stopped {
			continue
		}
		for _, d := range b.dialers {
			wake.Nudge(d.hurry)
		}
		if b.dialers != nil {
			continue
		}
		var dialling context.Context
		dialling, b.stop = context.WithCancel(p.life)
		for _, gateway := range p.cfg.Gateways {
			d := p.newDialer(gateway, b)
			b.dialers = append(b.dialers, d)
			p.running.Go(func() { d.run(dialling) })
		}
	}
}
