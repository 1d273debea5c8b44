package registrar

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

const (
	// reportDelay lets a workload's slices go first, and changes that come together share a write.
	reportDelay = 100 * time.Millisecond
	// oldCRDWait is how long the fields that the CRD has dropped are left out, before they are tried again.
	oldCRDWait = 10 * time.Minute
)

// ReporterConfig is what a Reporter needs.
type ReporterConfig struct {
	// Replica is this replica's name.
	Replica   string
	Client    *kube.Client
	Mirror    *discovery.Mirror
	Roster    *roster.Roster
	Telemetry *telemetry.Telemetry
	Log       *slog.Logger
}

// A Leader has the last word on a status. Its methods must not block.
type Leader interface {
	// Conclude returns a workload's whole status, given the replicas' entries.
	Conclude(w *discovery.Workload, entries []v1alpha1.GatewayStatus) v1alpha1.RemoteWorkloadStatus
	// Announce is told of each status that has replaced w's.
	Announce(w *discovery.Workload, status v1alpha1.RemoteWorkloadStatus)
}

// Reporter makes all of this replica's writes to workloads' status: its entry in
// status.gateways and, in the same write while it leads, the conditions.
type Reporter struct {
	ReporterConfig
	queue     *kube.Queue
	pace      *pace
	withdrawn atomic.Bool

	mu     sync.Mutex
	notes  map[discovery.Key]*notes // only of workloads in the mirror
	leader Leader
	oldCRD time.Time // when the API last dropped a field
}

// NewReporter returns a Reporter that follows the roster and the mirror.
func NewReporter(cfg ReporterConfig) *Reporter {
	r := &Reporter{ReporterConfig: cfg, queue: kube.NewQueue("status"), pace: newPace(), notes: map[discovery.Key]*notes{}}
	cfg.Telemetry.Queue(r.queue)
	cfg.Roster.Watch(func(c roster.Change) {
		r.pace.count()
		r.note(c.Workload, func(n *notes) { n.rosterChanged(c) })
	})
	// The mirror's copy shows when an entry was swept, or left by an earlier process.
	follow := func(before, after *discovery.Workload) {
		if before != nil && (after == nil || after.UID != before.UID) {
			r.mu.Lock()
			delete(r.notes, before.Key)
			r.mu.Unlock()
		}
		r.Changed(discovery.Either(before, after).Declared())
	}
	cfg.Mirror.Subscribe(discovery.Handlers{Workload: follow, Deleting: follow})
	return r
}

// Run reports until ctx ends. The mirror must have synced.
func (r *Reporter) Run(ctx context.Context) { r.queue.Run(ctx, r.Log, kube.Workers, r.reconcile) }

// Changed has a workload's status looked at again. An instance workload's is that of its RemoteWorkload.
func (r *Reporter) Changed(key discovery.Key) { r.queue.AddAfter(r.Mirror.Declared(key), reportDelay) }

// SetLeader gives later writes the leader's part, or with nil takes it away.
func (r *Reporter) SetLeader(l Leader) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leader = l
}

// Withdraw removes this replica's entries, for good.
func (r *Reporter) Withdraw() {
	r.withdrawn.Store(true)
	for _, w := range r.Mirror.Workloads() {
		r.queue.Add(w.Key)
	}
}

// Reported reports whether the mirror holds an entry of this replica.
func (r *Reporter) Reported() bool {
	return slices.ContainsFunc(r.Mirror.Workloads(), func(w *discovery.Workload) bool { return slices.ContainsFunc(w.Status.Gateways, r.mine) })
}

func (r *Reporter) mine(g v1alpha1.GatewayStatus) bool { return g.Name == r.Replica }

func (r *Reporter) reconcile(ctx context.Context, key discovery.Key) error {
	w := cmp.Or(r.Mirror.Workload(key), r.Mirror.DeletingWorkload(key))
	r.mu.Lock()
	if w == nil || w.IsInstance() {
		delete(r.notes, key)
		r.mu.Unlock()
		return nil
	}
	n := r.notesOf(key)
	entry, expires := n.entryFor(w, r.Roster.View(key))
	entry.Problem = cmp.Or(entry.Problem, r.instanceProblem(key))
	leader, oldCRD := r.leader, time.Since(r.oldCRD) < oldCRDWait
	r.mu.Unlock()
	if expires > 0 {
		r.queue.AddAfter(key, expires)
	}

	want := w.Status
	want.Gateways = r.entries(w, entry)
	entries := len(want.Gateways)
	if leader != nil {
		want = leader.Conclude(w, want.Gateways)
	}
	if oldCRD {
		want = withoutNewFields(want)
	}
	// These come once for each change of the spec or each replica that ends, so they need no pacing.
	urgent := r.withdrawn.Load() || want.ObservedGeneration != w.Status.ObservedGeneration || len(want.Gateways) < entries

	h := &n.history // only this key's worker uses it
	if equality.Semantic.DeepEqual(want, w.Status) {
		h.heldSince = time.Time{}
		return nil
	}
	if wait := r.wait(h, w, want, urgent); wait > 0 {
		r.queue.AddAfter(key, wait)
		return nil
	}
	stored, err := r.Client.PatchStatus(ctx, kube.StatusChange{
		Key: key, UID: w.UID, Generation: w.Generation, ResourceVersion: w.ResourceVersion, From: w.Status, To: want,
	})
	if err != nil {
		return kube.IgnoreNotFound(err)
	}
	h.wrote(stored.ResourceVersion, !urgent)
	r.checkSchema(want, stored.Status)
	if leader != nil {
		leader.Announce(w, want)
	}
	return nil
}

// entries returns a workload's, with this replica's own put in, or taken out if it says nothing.
func (r *Reporter) entries(w *discovery.Workload, own v1alpha1.GatewayStatus) []v1alpha1.GatewayStatus {
	entries := slices.Clone(w.Status.Gateways)
	if r.withdrawn.Load() || w.Deleting || equality.Semantic.DeepEqual(own, v1alpha1.GatewayStatus{}) {
		return slices.DeleteFunc(entries, r.mine)
	}
	own.Name = r.Replica
	if i := slices.IndexFunc(entries, r.mine); i >= 0 {
		entries[i] = own
		return entries
	}
	return append(entries, own)
}

// checkSchema notices a CRD that is older than this program. Helm does not upgrade it.
func (r *Reporter) checkSchema(sent, stored v1alpha1.RemoteWorkloadStatus) {
	dropped := sent.JoinedService != "" && stored.JoinedService == ""
	if i, j := slices.IndexFunc(sent.Gateways, r.mine), slices.IndexFunc(stored.Gateways, r.mine); i >= 0 && j >= 0 {
		own, kept := sent.Gateways[i], stored.Gateways[j]
		dropped = dropped || own.Left != kept.Left || !equality.Semantic.DeepEqual(own.Instances, kept.Instances)
	}
	if !dropped {
		return
	}
	r.Log.Warn("the RemoteWorkload CRD is older than this gateway, so status leaves some facts out: apply manifests/crds")
	r.mu.Lock()
	defer r.mu.Unlock()
	r.oldCRD = time.Now()
}

func withoutNewFields(status v1alpha1.RemoteWorkloadStatus) v1alpha1.RemoteWorkloadStatus {
	status.JoinedService, status.Gateways = "", slices.Clone(status.Gateways)
	for i := range status.Gateways {
		g := &status.Gateways[i]
		g.Left, g.Instances = false, slices.Clone(g.Instances)
		for j := range g.Instances {
			in := &g.Instances[j]
			in.Machine, in.TokenExpires, in.TokenEnding = "", nil, false
		}
	}
	return status
}

// Close frees the queue of a Reporter that may never have run.
func (r *Reporter) Close() { r.queue.ShutDown() }
