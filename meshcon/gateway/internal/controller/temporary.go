package controller

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

const (
	// maxIdle is how long a temporary workload may have no tunnel.
	maxIdle = 10 * time.Minute
	// idleCheck is about as often as the Fleet learns whether the API server answers.
	idleCheck = 3 * time.Second
)

// A reaper deletes the temporary workloads that `meshcon connect` had no chance to.
//
// It times them on its own clock, from the start of its term at the earliest. So a change
// of leader can put a deletion off, and never brings one forward.
type reaper struct {
	Config
	queue *kube.Queue

	mu   sync.Mutex
	idle map[discovery.Key]idleWorkload
}

// An idleWorkload is a temporary one with no tunnel.
type idleWorkload struct {
	uid   types.UID
	since time.Time
}

// reap runs a reaper until ctx ends.
func reap(ctx context.Context, cfg Config) {
	r := &reaper{Config: cfg, queue: kube.NewQueue("temporary"), idle: map[discovery.Key]idleWorkload{}}
	defer cfg.Mirror.Subscribe(discovery.Handlers{Workload: discovery.Each(r.follow)})()
	for _, w := range cfg.Mirror.Workloads() {
		r.follow(w)
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { r.queue.Run(ctx, cfg.Log, kube.Workers, r.delete) })

	ticker := time.NewTicker(idleCheck)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			r.check()
		}
	}
}

// follow starts or stops a workload's timer. It goes by the mirror, since changed may be an earlier version.
func (r *reaper) follow(changed *discovery.Workload) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch w := r.Mirror.Workload(changed.Key); {
	case !isIdle(w):
		delete(r.idle, changed.Key)
	case r.idle[w.Key].uid != w.UID:
		r.idle[w.Key] = idleWorkload{uid: w.UID, since: time.Now()}
	}
}

// isIdle reports whether w is temporary, and no replica reports an agent of it, ready or not.
func isIdle(w *discovery.Workload) bool {
	return w != nil && w.Temporary && !slices.ContainsFunc(w.Status.Gateways, func(g v1alpha1.GatewayStatus) bool {
		return len(g.Instances) > 0 || g.Left
	})
}

// check queues the workloads whose time is up. While the API server is out of reach it
// restarts every timer instead, because replicas then admit agents that they cannot report.
func (r *reaper) check() {
	reachable := r.Fleet.Connected()
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, idle := range r.idle {
		if !reachable {
			r.idle[key] = idleWorkload{uid: idle.uid, since: time.Now()}
		} else if time.Since(idle.since) >= maxIdle && r.queue.NumRequeues(key) == 0 {
			r.queue.Add(key)
		}
	}
}

// delete names the version that it judged, so it fails if an agent has been reported since. The
// garbage collector then deletes what the workload owns: its ServiceAccount, and any Service.
func (r *reaper) delete(ctx context.Context, key discovery.Key) error {
	w := r.Mirror.Workload(key)
	r.mu.Lock()
	idle := r.idle[key]
	r.mu.Unlock()
	if !isIdle(w) || idle.uid != w.UID || time.Since(idle.since) < maxIdle {
		return nil
	}
	if err := kube.IgnoreNotFound(r.Client.RemoteWorkloads(w.Namespace).Delete(ctx, w.Name, w.IfUnchanged())); err != nil {
		return fmt.Errorf("deleting the temporary RemoteWorkload %s: %w", key, kube.Explain(err))
	}
	r.Log.Info("deleted a temporary workload that had no tunnel", "workload", key.String(), "idle", maxIdle)
	return nil
}
