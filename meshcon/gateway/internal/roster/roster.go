// Package roster holds the ways by which this replica can reach each workload
// now. Package backend asks it for a way, and the registrar publishes it.
package roster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/wake"
)

// redialGrace is how long a broken tunnel stays published. When a hop cuts one,
// the agent is back in less, and callers wait for it instead of being refused.
const redialGrace = 750 * time.Millisecond

// maxExpiryLag is how far a member's TokenExpires may fall behind its token.
const maxExpiryLag = 30 * time.Minute

// Roster is safe for concurrent use.
type Roster struct {
	changed  wake.Signal
	watchers []func(Change)

	mu      sync.RWMutex
	views   map[discovery.Key]*View
	urlOnly map[discovery.Key]bool
}

// A Change is one workload's view before and after.
type Change struct {
	Workload      discovery.Key
	Before, After *View
}

// ReachChanged reports whether there is something else to publish.
func (c Change) ReachChanged() bool { return !c.Before.Reach.equal(c.After.Reach) }

// New returns an empty roster.
func New() *Roster {
	return &Roster{views: map[discovery.Key]*View{}, urlOnly: map[discovery.Key]bool{}}
}

// Watch calls f, which must not block, after each change. Call it before the roster is in use.
func (r *Roster) Watch(f func(Change)) { r.watchers = append(r.watchers, f) }

// Await tests a condition after each change, until it holds or ctx ends.
func (r *Roster) Await(ctx context.Context, holds func() bool) bool {
	return r.changed.Await(ctx, holds)
}

var empty = &View{}

// View returns what the roster holds of a workload. It is never nil.
func (r *Roster) View(workload discovery.Key) *View {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if v := r.views[workload]; v != nil {
		return v
	}
	return empty
}

// Workloads returns those that have a way.
func (r *Roster) Workloads() []discovery.Key {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Collect(maps.Keys(r.views))
}

// Add enters a way.
func (r *Roster) Add(workload discovery.Key, w *Way, state tunnel.State) {
	r.update(workload, func(all []Member) []Member {
		return append(all, Member{Way: w, State: state, TokenExpires: w.FirstExpiry})
	})
}

// SetState records what a way's instance says of itself.
func (r *Roster) SetState(workload discovery.Key, w *Way, state tunnel.State) {
	r.edit(workload, w, func(m *Member) { m.State = state })
}

// Renewed records the end of a way's new token. That goes into the workload's status, so a slightly later
// one is left out: a token command would otherwise cause a write every few minutes, for each instance.
func (r *Roster) Renewed(workload discovery.Key, w *Way, expires time.Time) {
	r.edit(workload, w, func(m *Member) {
		if gain := expires.Sub(m.TokenExpires); gain < 0 || gain >= min(time.Until(expires)/3, maxExpiryLag) {
			m.TokenExpires = expires
		}
	})
}

// Remove withdraws a way at once. Other ways of the same instance stay.
func (r *Roster) Remove(workload discovery.Key, w *Way) {
	r.update(workload, func(all []Member) []Member {
		return slices.DeleteFunc(all, func(m Member) bool { return m.Way == w })
	})
}

// Lose is Remove for a link that broke without notice: it gets no more
// connections, but its ports stay published for a moment.
func (r *Roster) Lose(workload discovery.Key, w *Way) {
	r.edit(workload, w, func(m *Member) { m.lost = true })
	time.AfterFunc(redialGrace, func() { r.Remove(workload, w) })
}

// SetURL says whether a workload is reached by URL alone and, if it is, by
// which way. That way, which may be nil, is always ready and replaces the last.
func (r *Roster) SetURL(workload discovery.Key, urlOnly bool, w *Way) {
	r.update(workload, func(all []Member) []Member {
		all = slices.DeleteFunc(all, func(m Member) bool { return m.URL })
		delete(r.urlOnly, workload)
		if urlOnly {
			r.urlOnly[workload] = true
			if w != nil {
				all = append(all, Member{Way: w, State: tunnel.State{Ready: true}})
			}
		}
		return all
	})
}

func (r *Roster) edit(workload discovery.Key, w *Way, change func(*Member)) {
	r.update(workload, func(all []Member) []Member {
		if i := slices.IndexFunc(all, func(m Member) bool { return m.Way == w }); i >= 0 {
			change(&all[i])
		}
		return all
	})
}

// update gives change a copy of a workload's members, under the lock.
func (r *Roster) update(workload discovery.Key, change func([]Member) []Member) {
	r.mu.Lock()
	c := Change{Workload: workload, Before: r.views[workload], After: empty}
	if c.Before == nil {
		c.Before = &View{turn: new(atomic.Uint32)}
	}
	if all := change(slices.Clone(c.Before.all)); len(all) > 0 {
		c.After = newView(all, r.urlOnly[workload], c.Before.turn)
		r.views[workload] = c.After
	} else {
		delete(r.views, workload)
	}
	r.mu.Unlock()

	r.changed.Notify()
	for _, f := range r.watchers {
		f(c)
	}
}
