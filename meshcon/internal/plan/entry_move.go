package plan

import (
	"slices"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
)

const (
	// entrySettle is how long a new entry Service has endpoints before callers are sent
	// there, so that every node's kube-proxy has learnt of it.
	entrySettle = 30 * time.Second
	// entryLinger is how long the former one is kept after that, for proxies that lag and for cached DNS answers.
	entryLinger = time.Minute
)

// EntryServices are a workload's, by their part in a move. Either may be nil.
type EntryServices struct{ Wanted, Former *discovery.Service }

// EntryServicesOf sorts a workload's entry Services, given the namespace that should hold its only one.
func EntryServicesOf(m *discovery.Mirror, workload discovery.Key, namespace string) (found EntryServices) {
	for _, svc := range m.EntryServicesOf(workload) {
		if svc.Namespace == namespace {
			found.Wanted = svc
		} else {
			found.Former = svc
		}
	}
	return found
}

// An EntryMove takes a workload's entry from one entry Service to another with no failed call.
// Replicas publish to both meanwhile. A leader that has lost this state only waits longer.
type EntryMove struct {
	// published is since when the wanted Service has had endpoints, and left since when the former has been unused.
	published, left time.Time
}

// An EntryStep is what to do now.
type EntryStep struct {
	// Use is the Service whose address the entry should have, or nil if there must be no entry.
	Use    *discovery.Service
	Weight int32
	// DropFormer is whether the former Service can be deleted.
	DropFormer bool
	// Wait, unless it is zero, is when time alone will change the step.
	Wait time.Duration
}

// Step decides, given the address that the entry has now, if any, and the slices of live replicas.
func (mv *EntryMove) Step(now time.Time, w *discovery.Workload, services EntryServices, address string, published []*discovery.Slice) (step EntryStep) {
	onWanted, onFormer := slicesOn(services.Wanted, published), slicesOn(services.Former, published)
	wanted, former := EntryWeight(w, onWanted), EntryWeight(w, onFormer)
	settling := remaining(&mv.published, wanted > 0, now, entrySettle)
	switch {
	case former > 0 && wanted == 0:
		step = EntryStep{Use: services.Former, Weight: former}
	case former > 0 && address == services.Former.ClusterIPs[0].String() && (settling > 0 || !sameReplicas(onFormer, onWanted)):
		step = EntryStep{Use: services.Former, Weight: former, Wait: settling}
	case wanted > 0:
		step = EntryStep{Use: services.Wanted, Weight: wanted}
	}

	unused := services.Wanted != nil && services.Former != nil && step.Use != services.Former
	if lingering := remaining(&mv.left, unused, now, entryLinger); unused {
		step.DropFormer, step.Wait = lingering == 0, lingering
	}
	return step
}

// remaining keeps in since when a condition began to hold, and returns how much of a wait from then is left.
func remaining(since *time.Time, holds bool, now time.Time, wait time.Duration) time.Duration {
	if !holds {
		*since = time.Time{}
		return wait
	}
	if since.IsZero() {
		*since = now
	}
	return max(0, wait-now.Sub(*since))
}

// slicesOn returns the slices of an entry Service, if there is one and it has an address.
func slicesOn(svc *discovery.Service, published []*discovery.Slice) []*discovery.Slice {
	return slices.DeleteFunc(slices.Clone(published), func(s *discovery.Slice) bool {
		return svc == nil || len(svc.ClusterIPs) == 0 || s.Namespace != svc.Namespace || s.Service != svc.Name
	})
}

// sameReplicas reports whether each replica that has a slice in from also has one in to.
func sameReplicas(from, to []*discovery.Slice) bool {
	return !slices.ContainsFunc(from, func(old *discovery.Slice) bool {
		return !slices.ContainsFunc(to, func(s *discovery.Slice) bool { return s.Gateway == old.Gateway })
	})
}
