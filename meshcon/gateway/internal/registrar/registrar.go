// Package registrar publishes the roster: this replica's EndpointSlices, and its
// writes to each workload's status.
package registrar

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/ports"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
)

// Config is what a Registrar needs.
type Config struct {
	Self plan.Replica
	// Home is the gateway's namespace.
	Home     string
	Client   *kube.Client
	Mirror   *discovery.Mirror
	Roster   *roster.Roster
	Ports    *ports.Table
	Ledger   *ports.Ledger
	Reporter *Reporter
	// Dead reports whether another replica is known to have ended.
	Dead      func(replica string) bool
	Telemetry *telemetry.Telemetry
	Log       *slog.Logger
}

// Registrar keeps this replica's EndpointSlices equal to its roster.
//
// Deletes have a queue of their own, so that a write that fails or hangs never holds one back.
type Registrar struct {
	Config
	writes, deletes *kube.Queue
	phase           atomic.Int32
	owner           atomic.Pointer[metav1.OwnerReference]
	predecessors    sync.Map // the names of earlier replicas that left slices at this address
	changes         changes
	handovers       handovers
}

// New returns a Registrar that follows the roster and the mirror.
func New(cfg Config) *Registrar {
	r := &Registrar{Config: cfg, writes: kube.NewQueue("registrar"), deletes: kube.NewQueue("withdrawals")}
	r.changes.oldest, r.handovers.takenBack = map[discovery.Key]time.Time{}, map[discovery.Key]bool{}
	cfg.Telemetry.Queue(r.writes)
	cfg.Telemetry.Queue(r.deletes)
	cfg.Roster.Watch(func(c roster.Change) {
		if c.ReachChanged() {
			r.changes.note(c.Workload, time.Now())
			r.enqueue(c.Workload)
		}
	})
	cfg.Mirror.Subscribe(discovery.Handlers{
		Service: discovery.Each(func(s *discovery.Service) {
			for _, w := range r.Mirror.WorkloadsOf(s.Key) {
				r.enqueue(w.Key)
			}
			if s.IsEntry() {
				r.enqueue(s.EntryFor)
			}
		}),
		Slice: discovery.Each(func(s *discovery.Slice) {
			if r.owns(s) || len(r.portsHere(s)) > 0 || s.Ours && r.currentPhase() == Leaving {
				r.enqueue(s.Workload)
			}
		}),
		Workload: func(before, after *discovery.Workload) {
			if !before.SameSpec(after) {
				r.enqueue(discovery.Either(before, after).Key)
			}
		},
	})
	return r
}

func (r *Registrar) enqueue(key discovery.Key) {
	r.deletes.Add(key)
	r.writes.Add(key)
}

func (r *Registrar) enqueueAll() {
	for _, key := range r.Roster.Workloads() {
		r.enqueue(key)
	}
}

// owns reports whether a slice is this replica's, or was left at its address by an earlier one.
func (r *Registrar) owns(s *discovery.Slice) bool {
	if !s.Ours || s.Gateway == r.Self.Name {
		return s.Ours
	}
	_, earlier := r.predecessors.Load(s.Gateway)
	return earlier && len(r.portsHere(s)) > 0
}

// Run publishes until ctx ends.
func (r *Registrar) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { r.Ledger.Run(ctx) })
	wg.Go(func() { r.deletes.Run(ctx, r.Log, kube.Workers, r.withdraw) })
	r.writes.Run(ctx, r.Log, kube.Workers, r.publish)
}

// publish opens a workload's ports and writes its slices, and lets go of the ports that no slice needs.
func (r *Registrar) publish(ctx context.Context, key discovery.Key) error {
	t := r.target(key)
	since, changed := r.changes.take(key, t != nil)
	want, open, problem := r.desired(t)
	wrote, err := r.write(ctx, t, want)
	r.Reporter.setProblem(key, publishing, cmp.Or(rejection(err), problem))
	r.measure(key, since, changed, wrote, err)

	needed := slices.Collect(maps.Values(open))
	for _, s := range r.Mirror.SlicesFor(key) {
		for _, p := range r.portsHere(s) {
			needed = append(needed, p.Port)
		}
	}
	r.Ports.Release(key, func(number uint16) bool { return slices.Contains(needed, number) })
	return errors.Join(problem, err)
}

// Close frees the queues of a Registrar that may never have run.
func (r *Registrar) Close() {
	r.writes.ShutDown()
	r.deletes.ShutDown()
}
