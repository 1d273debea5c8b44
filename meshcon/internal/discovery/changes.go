package discovery

import (
	"context"
	"slices"
	"sync"
)

// Handlers are told of changes, after the mirror has taken them in. Before is
// nil for a new object, and after for a deleted one. Any handler may be nil.
// They run on the informers' goroutines, so they must not block.
type Handlers struct {
	Service   func(before, after *Service)
	Slice     func(before, after *Slice)
	Pod       func(before, after *Pod)
	Workload  func(before, after *Workload)
	Machine   func(before, after *Machine)
	Replica   func(before, after *Replica)
	Node      func(before, after *Node)
	Namespace func(before, after *Namespace)
	// Deleting follows the workloads that wait for a finalizer, which Workload is told are gone.
	Deleting func(before, after *Workload)
}

// Each makes a handler that visits both versions of an object, where they exist.
func Each[T any](visit func(*T)) func(before, after *T) {
	return func(before, after *T) {
		if before != nil {
			visit(before)
		}
		if after != nil {
			visit(after)
		}
	}
}

// Either returns the version of an object that exists, the later if both do.
func Either[T any](before, after *T) *T {
	if after != nil {
		return after
	}
	return before
}

type subscribers struct {
	subMu    sync.Mutex
	handlers []*Handlers // replaced, never changed
}

// Subscribe calls h for each later change, until cancel.
func (s *subscribers) Subscribe(h Handlers) (cancel func()) {
	s.subMu.Lock()
	defer s.subMu.Unlock()
	s.handlers = append(slices.Clip(s.handlers), &h)
	return func() {
		s.subMu.Lock()
		defer s.subMu.Unlock()
		s.handlers = slices.DeleteFunc(slices.Clone(s.handlers), func(o *Handlers) bool { return o == &h })
	}
}

// Await tests a condition after each change, until it holds or ctx ends.
func (m *Mirror) Await(ctx context.Context, holds func() bool) bool {
	return m.changed.Await(ctx, holds)
}

func (s *subscribers) current() []*Handlers {
	s.subMu.Lock()
	defer s.subMu.Unlock()
	return s.handlers
}

// SetService stores a Service, or deletes it if s is nil. The informers call
// the Set methods, and so can a test that needs no API server.
func (m *Mirror) SetService(key Key, s *Service) {
	set(m, &m.services, key, s, func(h *Handlers) func(_, _ *Service) { return h.Service })
}

// SetSlice stores an EndpointSlice, or deletes it if s is nil.
func (m *Mirror) SetSlice(key Key, s *Slice) {
	set(m, &m.slices, key, s, func(h *Handlers) func(_, _ *Slice) { return h.Slice })
}

// SetPod stores a Pod, or deletes it if p is nil.
func (m *Mirror) SetPod(key Key, p *Pod) {
	set(m, &m.pods, key, p, func(h *Handlers) func(_, _ *Pod) { return h.Pod })
}

// SetWorkload stores a RemoteWorkload, or deletes it if w is nil or being deleted.
func (m *Mirror) SetWorkload(key Key, w *Workload) {
	var deleting *Workload
	if w != nil && w.Deleting {
		w, deleting = nil, w
	}
	set(m, &m.deleting, key, deleting, func(h *Handlers) func(_, _ *Workload) { return h.Deleting })
	m.deriving.Lock()
	defer m.deriving.Unlock()
	if w != nil || !m.Workload(key).IsInstance() {
		m.storeWorkload(key, w)
	}
	m.derive(key)
	for _, machine := range m.MachinesOf(key) {
		m.derive(instanceKey(machine.Key))
	}
}

func (m *Mirror) storeWorkload(key Key, w *Workload) {
	set(m, &m.workloads, key, w, func(h *Handlers) func(_, _ *Workload) { return h.Workload })
}

// SetReplica stores a replica's Lease, or deletes it if r is nil.
func (m *Mirror) SetReplica(key Key, r *Replica) {
	set(m, &m.replicas, key, r, func(h *Handlers) func(_, _ *Replica) { return h.Replica })
}

func set[T object](m *Mirror, t *table[T], key Key, after T, pick func(*Handlers) func(_, _ T)) {
	m.mu.Lock()
	before := t.set(key, after)
	m.mu.Unlock()
	if before == after {
		return
	}
	m.changed.Notify()
	for _, h := range m.current() {
		if handle := pick(h); handle != nil {
			handle(before, after)
		}
	}
}
