// Package controller is the leader's work: it gives each RemoteWorkload its Service and its status. It
// deletes the EndpointSlices and Leases of dead replicas, and temporary workloads that were left behind.
package controller

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"k8s.io/client-go/tools/record"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/registrar"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
)

// An EntryWriter registers workloads in an Istio mesh.
type EntryWriter interface {
	// Register brings a workload's objects in the mesh up to date, and adds what it finds to seen.
	Register(ctx context.Context, key discovery.Key, w *discovery.Workload, seen *plan.Observed) error
	// Registered returns the workloads that have such objects.
	Registered() []discovery.Key
	Watch(func(workload discovery.Key)) (cancel func())
}

// A Fleet knows which replicas are dead.
type Fleet interface {
	Dead(replica string) bool
	// CutOff reports whether a dead replica still serves calls, and has lost only the API server.
	CutOff(replica string) bool
	OnDeath(report func(replica string))
	// Bury deletes a dead replica's Lease.
	Bury(ctx context.Context, replica string) error
	// Connected reports whether this replica can reach the API server.
	Connected() bool
}

// A Reporter writes the status that the controller works out.
type Reporter interface {
	SetLeader(registrar.Leader)
	Changed(workload discovery.Key)
}

// Config is what the controller needs.
type Config struct {
	Self     plan.Replica
	Client   *kube.Client
	Mirror   *discovery.Mirror
	Fleet    Fleet
	Reporter Reporter
	// Mesh is nil without Istio.
	Mesh EntryWriter
	// Permit says why this gateway's settings forbid a workload's spec, or returns nil.
	Permit    func(*discovery.Workload) *plan.Problem
	Events    record.EventRecorder
	Telemetry *telemetry.Telemetry
	Log       *slog.Logger
}

type controller struct {
	Config
	// Dead replicas' slices have a queue of their own, so that no other write delays their deletion.
	workloads, sweeps *kube.Queue

	mu           sync.Mutex
	observations map[discovery.Key]observation
	borrowed     map[discovery.Key]borrowedService
}

// Run reconciles for one term of leadership. The mirror must have synced.
func Run(ctx context.Context, cfg Config) {
	c := &controller{
		Config: cfg, workloads: kube.NewQueue("controller"), sweeps: kube.NewQueue("sweeps"),
		observations: map[discovery.Key]observation{}, borrowed: map[discovery.Key]borrowedService{},
	}
	defer cfg.Telemetry.Queue(c.workloads)()
	defer cfg.Telemetry.Queue(c.sweeps)()
	cfg.Reporter.SetLeader(c)
	defer cfg.Reporter.SetLeader(nil)
	defer cfg.Mirror.Subscribe(discovery.Handlers{
		Workload: discovery.Each(c.workloadChanged),
		Service:  discovery.Each(c.serviceChanged),
		Slice:    discovery.Each(c.sliceChanged),
	})()
	if cfg.Mesh != nil {
		defer cfg.Mesh.Watch(c.workloads.Add)()
		for _, key := range cfg.Mesh.Registered() {
			c.workloads.Add(key)
		}
	}
	for _, w := range cfg.Mirror.WorkloadsAndInstances() {
		c.workloadChanged(w)
	}
	for _, w := range cfg.Mirror.DeletingWorkloads() {
		cfg.Reporter.Changed(w.Key)
	}
	for _, s := range cfg.Mirror.Services() {
		c.serviceChanged(s)
	}
	for _, s := range cfg.Mirror.Slices() {
		c.sliceChanged(s)
	}

	dead := kube.NewQueue("sweeper")
	cfg.Fleet.OnDeath(func(replica string) { dead.Add(discovery.Key{Name: replica}) })
	defer cfg.Fleet.OnDeath(nil)

	var wg sync.WaitGroup
	wg.Go(func() { dead.Run(ctx, cfg.Log, 1, c.sweepReplica) })
	wg.Go(func() { c.sweeps.Run(ctx, cfg.Log, kube.Workers, c.sweepSlices) })
	wg.Go(func() { reap(ctx, cfg) })
	c.workloads.Run(ctx, cfg.Log, kube.Workers, c.reconcile)
	wg.Wait()
}

func (c *controller) workloadChanged(w *discovery.Workload) {
	c.sweeps.Add(w.Key)
	c.workloads.Add(w.Key)
	for _, rival := range c.Mirror.WorkloadsOf(w.Service()) {
		if rival.IsInstance() { // it may have been waiting for that name
			c.workloads.Add(rival.Key)
		}
	}
	if w.IsInstance() {
		c.workloads.Add(w.Declared())
	}
}

func (c *controller) serviceChanged(s *discovery.Service) {
	for _, owner := range owners(s) {
		c.workloads.Add(discovery.Key{Namespace: s.Namespace, Name: owner.Name})
	}
	for _, w := range c.Mirror.WorkloadsOf(s.Key) {
		c.workloads.Add(w.Key)
	}
}

func (c *controller) sliceChanged(s *discovery.Slice) {
	if s.Ours {
		c.sweeps.Add(s.Workload)
		c.workloads.Add(s.Workload)
		c.Reporter.Changed(s.Workload)
	}
	for _, sibling := range c.Mirror.SlicesOf(discovery.Key{Namespace: s.Namespace, Name: s.Service}) {
		if sibling.Ours && c.Fleet.CutOff(sibling.Gateway) { // it may no longer be the last path
			c.sweeps.Add(sibling.Workload)
		}
	}
}

// reconcile goes on after a step has failed, so that status can say when the API server refuses a Service.
func (c *controller) reconcile(ctx context.Context, key discovery.Key) error {
	var seen plan.Observed
	var errService, errMesh error
	w := c.Mirror.Workload(key)
	errLeave := c.leaveServices(ctx, key, w)
	if w == nil {
		c.forget(key)
	} else {
		errService = c.ensureService(ctx, w, &seen)
	}
	if c.Mesh != nil {
		seen.Slices = c.liveSlices(key)
		errMesh = c.Mesh.Register(ctx, key, w, &seen)
	}
	if w.IsInstance() {
		c.observeInstance(w, seen.Problem)
	} else if w != nil && !seen.Pending && (errService == nil || seen.Problem != nil || kube.Rejected(errService)) {
		c.observe(w, seen)
	}
	return errors.Join(errLeave, errService, errMesh)
}
