package credential

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/once"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/wake"
)

// storeRetry follows a write that failed, as on a full disk.
const storeRetry = 5 * time.Second

// published is the content of roots.json.
type published struct {
	// Invitation is that of the enrolment which they were published to.
	Invitation string        `json:"invitation"`
	Roots      []tunnel.Root `json:"roots"`
}

func (p published) complete() bool { return len(p.Roots) > 0 }

// Roots are how a machine recognises its gateway. Those that trusted replicas publish
// replace them, so the machine still knows the gateway after its CA was replaced.
type Roots struct {
	folder     Folder
	invitation string
	changed    chan struct{}

	mu      sync.Mutex
	current []tunnel.Root
	// Replicas learn of a new certificate at different times, so what each has published counts while its tunnel lasts.
	byTunnel map[*tunnel.Control][]tunnel.Root

	stored []tunnel.Root // belongs to Run
}

// Roots returns a machine's, which are stored only while Run runs.
func (f Folder) Roots(m *Machine) *Roots {
	return &Roots{
		folder: f, invitation: m.Invitation, changed: make(chan struct{}, 1),
		current: m.Roots, stored: m.Roots, byTunnel: map[*tunnel.Control][]tunnel.Root{},
	}
}

// Current returns the roots to dial with. There is at least one.
func (r *Roots) Current() []tunnel.Root {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current
}

// Receive takes each message of a tunnel.
func (r *Roots) Receive(from *tunnel.Control, m tunnel.Message) {
	if len(m.Roots) == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.byTunnel[from] = m.Roots
	all := slices.Concat(slices.Collect(maps.Values(r.byTunnel))...)
	slices.SortFunc(all, func(a, b tunnel.Root) int { return strings.Compare(a.Pin+" "+a.Name, b.Pin+" "+b.Name) })
	r.current = slices.Compact(all)
	wake.Nudge(r.changed)
}

// Forget is told that a tunnel has ended. Its roots stay until the next are published.
func (r *Roots) Forget(from *tunnel.Control) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.byTunnel, from)
}

// Run stores each change until ctx ends.
func (r *Roots) Run(ctx context.Context) {
	var logged once.Causes
	var retry <-chan time.Time
	for ctx.Err() == nil {
		select {
		case <-ctx.Done(): // the last change is still stored
		case <-r.changed:
		case <-retry:
		}
		err := r.store()
		if err != nil {
			retry = time.After(storeRetry)
		}
		if logged.Began(rootsFile, err) {
			r.folder.Log.Warn("cannot store the gateway's new roots, so after a restart this machine may not know it; will keep trying", "error", err)
		}
	}
}

func (r *Roots) store() error {
	roots := r.Current()
	if slices.Equal(roots, r.stored) {
		return nil
	}
	if err := r.folder.write(rootsFile, seal(published{Invitation: r.invitation, Roots: roots})); err != nil {
		return err
	}
	r.stored = roots
	r.folder.Log.Info("stored the gateway's new roots", "roots", len(roots))
	return nil
}
