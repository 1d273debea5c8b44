package enrol

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
)

// Both are measured from the stored time, so they bound the writes of all replicas together.
const (
	// minWriteGap is the least time between two writes for one machine, however often it reconnects.
	minWriteGap = time.Minute
	// refreshInterval bounds how old the stored time is if the replicas die with the tunnels open.
	refreshInterval = time.Hour
)

const sightingWorkers = 4

// Sightings keeps status.lastSeen of the machines that have tunnels to this replica.
type Sightings struct {
	mirror *discovery.Mirror
	queue  *kube.Queue
	write  func(ctx context.Context, m *discovery.Machine, seen time.Time) error

	mu   sync.Mutex
	seen map[discovery.Key]sighting // until the machine has no tunnel, and that is written
}

type sighting struct {
	tunnels int
	changed time.Time // when one last opened or closed, in the whole seconds that the API keeps
}

// NewSightings returns Sightings that write nothing until Run.
func NewSightings(client *kube.Client, mirror *discovery.Mirror) *Sightings {
	write := func(ctx context.Context, m *discovery.Machine, seen time.Time) error {
		// The version keeps a second replica from repeating the write, or moving the time back.
		patch := fmt.Appendf(nil, `{"metadata": {"resourceVersion": %q}, "status": {"lastSeen": %q}}`, m.ResourceVersion, stamp(metav1.NewTime(seen)))
		_, err := client.RemoteInstances(m.Namespace).Patch(ctx, m.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager}, "status")
		return kube.IgnoreNotFound(err)
	}
	return &Sightings{mirror: mirror, queue: kube.NewQueue("last-seen"), write: write, seen: map[discovery.Key]sighting{}}
}

// Opened notes a machine's tunnel. Call what it returns when that has closed.
func (s *Sightings) Opened(machine discovery.Key) (closed func()) {
	s.note(machine, 1)
	return func() { s.note(machine, -1) }
}

func (s *Sightings) note(machine discovery.Key, tunnels int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen[machine] = sighting{tunnels: s.seen[machine].tunnels + tunnels, changed: time.Now().Truncate(time.Second)}
	s.queue.Add(machine)
}

// Run writes until ctx ends.
func (s *Sightings) Run(ctx context.Context, log *slog.Logger) {
	s.queue.Run(ctx, log, sightingWorkers, func(ctx context.Context, key discovery.Key) error {
		m := s.mirror.Machine(key)
		seen, due := s.next(key, m)
		if seen.IsZero() {
			return nil
		}
		if wait := time.Until(due); wait > 0 {
			s.queue.AddAfter(key, wait)
			return nil
		}
		s.queue.AddAfter(key, minWriteGap)
		return s.write(ctx, m, seen)
	})
}

// Close frees the queue of Sightings that may never have run.
func (s *Sightings) Close() { s.queue.ShutDown() }

// next returns the time to write, and when to do so. If there is none, it returns zero and forgets the machine.
func (s *Sightings) next(key discovery.Key, m *discovery.Machine) (seen, due time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var stored time.Time
	if m != nil && m.Status.LastSeen != nil {
		stored = m.Status.LastSeen.Time
	}
	last := s.seen[key]
	unwritten, open := m != nil && last.changed.After(stored), last.tunnels > 0
	switch {
	case unwritten && open:
		return time.Now(), stored.Add(minWriteGap)
	case unwritten:
		return last.changed, stored.Add(minWriteGap)
	case open && m != nil:
		return time.Now(), stored.Add(refreshInterval)
	case !open:
		delete(s.seen, key)
	}
	return time.Time{}, time.Time{}
}
