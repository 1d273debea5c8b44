package gateway

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/registrar"
)

const (
	// Callers may still come while kube-proxy learns that the endpoints are terminating. They are
	// served for stragglerWait from the start of the drain, and for lagWait after the last handover.
	stragglerWait = 10 * time.Second
	lagWait       = 5 * time.Second
	// maxHandover bounds the wait for other replicas to publish this one's workloads,
	// and aloneWait bounds it while there is no other replica.
	maxHandover  = 30 * time.Second
	aloneWait    = 5 * time.Second
	handoverPoll = 100 * time.Millisecond
	// cleanupTimeout bounds the last writes. What they miss, the leader sweeps.
	cleanupTimeout = 2 * time.Second
)

// drain hands this replica's work over, and ends what is left of it by the deadline.
func (r *replica) drain(life context.Context) {
	r.state.Store(int32(draining))
	r.log.Info("draining", "timeout", r.cfg.DrainTimeout.String())
	deadline, cancel := context.WithTimeout(life, r.cfg.DrainTimeout)
	defer cancel()

	// The controller moves first. A last replica thus leaves status as a crash would,
	// and a restart is not announced as a change to every workload.
	r.fleet.Resign()
	r.admission.Drain()
	began := time.Now()
	r.handOver(deadline)
	if len(r.roster.Workloads()) > 0 || r.router.Used() {
		select {
		case <-time.After(max(stragglerWait-time.Since(began), lagWait)):
		case <-deadline.Done():
		}
	}
	r.registrar.Enter(registrar.Withdrawn)
	r.router.Retire()
	r.cloudRun.Drain()
	if !r.router.AwaitIdle(deadline) {
		r.log.Warn("resetting the connections that outlasted --drain-timeout", "connections", r.router.Open())
	}
	r.router.Close()
	r.admission.Flush(deadline)
	r.admission.Close()
	r.cloudRun.Flush(deadline)

	r.reporter.Withdraw()
	cleanup, cancel := context.WithTimeout(life, cleanupTimeout)
	defer cancel()
	if !r.mirror.Await(cleanup, func() bool { return !r.registrar.Published() && !r.reporter.Reported() }) {
		r.log.Warn("leaving this replica's slices and status entries to the leader")
	}
	r.log.Info("drained")
}

// handOver keeps each workload's endpoints ready until another replica has ready ones. It leaves
// part of --drain-timeout for stragglers, and for open connections to finish.
func (r *replica) handOver(ctx context.Context) {
	defer r.registrar.Enter(registrar.Terminating)
	began, timeout := time.Now(), r.cfg.DrainTimeout
	limit := min(max(timeout-stragglerWait, timeout/3), maxHandover)
	r.registrar.Enter(registrar.Leaving)
	_ = wait.PollUntilContextTimeout(ctx, handoverPoll, limit, true, func(context.Context) (bool, error) {
		return r.registrar.HandedOver() || time.Since(began) >= aloneWait && r.registrar.Alone(), nil
	}) // its only error is the end of the wait
	if !r.registrar.HandedOver() {
		r.log.Warn("no other replica publishes some workloads yet, so their only endpoints are now terminating")
	}
}
