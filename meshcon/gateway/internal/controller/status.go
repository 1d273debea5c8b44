package controller

import (
	"cmp"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// An observation is what the last reconciliation of one version of a spec has found.
type observation struct {
	of   *discovery.Workload
	seen plan.Observed
}

// observe keeps what was found for the reporter's next write.
func (c *controller) observe(w *discovery.Workload, seen plan.Observed) {
	c.mu.Lock()
	for _, own := range c.Mirror.InstancesOf(w.Key) {
		seen.InstanceProblem = cmp.Or(seen.InstanceProblem, c.observations[own.Key].seen.Problem)
	}
	c.observations[w.Key] = observation{of: w, seen: seen}
	c.mu.Unlock()
	c.Reporter.Changed(w.Key)
}

// observeInstance reports a machine's problem with its Service in an Event, and in its workload's status.
func (c *controller) observeInstance(w *discovery.Workload, problem *plan.Problem) {
	c.mu.Lock()
	before := c.observations[w.Key].seen.Problem
	c.observations[w.Key] = observation{of: w, seen: plan.Observed{Problem: problem}}
	c.mu.Unlock()
	if reflect.DeepEqual(before, problem) {
		return
	}
	if problem != nil {
		c.event(w, corev1.EventTypeWarning, problem.Reason, problem.Message)
	}
	c.workloads.Add(w.Declared())
}

func (c *controller) forget(key discovery.Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.observations, key)
	delete(c.borrowed, key)
}

// Conclude drops the entries of dead replicas that keep no slice and, once the spec has been reconciled, works out the conditions.
func (c *controller) Conclude(w *discovery.Workload, entries []v1alpha1.GatewayStatus) v1alpha1.RemoteWorkloadStatus {
	live := c.liveSlices(w.Key)
	entries = slices.DeleteFunc(slices.Clone(entries), func(g v1alpha1.GatewayStatus) bool {
		return c.Fleet.Dead(g.Name) && !slices.ContainsFunc(live, func(s *discovery.Slice) bool { return s.Gateway == g.Name })
	})
	c.mu.Lock()
	last := c.observations[w.Key]
	c.mu.Unlock()

	status := w.Status
	if w.Deleting {
		status = plan.Status(w, plan.Observed{})
	} else if w.SameSpec(last.of) {
		last.seen.Gateways, last.seen.Slices = entries, live
		status = plan.Status(w, last.seen)
	}
	status.Gateways = entries
	return status
}

// Announce records an Event for each condition that has changed its verdict.
func (c *controller) Announce(w *discovery.Workload, status v1alpha1.RemoteWorkloadStatus) {
	accepted := meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionAccepted)
	for _, now := range status.Conditions {
		was := meta.FindStatusCondition(w.Status.Conditions, now.Type)
		same := was != nil && was.Status == now.Status && was.Reason == now.Reason
		switch isReady := now.Type == v1alpha1.ConditionReady; {
		case w.Deleting, same && (!isReady || !plan.Publishing(w.Status)):
		case isReady && (!accepted || plan.Publishing(status) || was == nil && now.Reason == v1alpha1.ReasonNoAgent):
			// It repeats Accepted, or will pass in a moment, or the workload is simply new.
		case now.Status == metav1.ConditionTrue || now.Reason == v1alpha1.ReasonAgentLeft:
			c.event(w, corev1.EventTypeNormal, now.Reason, now.Message)
		default:
			c.event(w, corev1.EventTypeWarning, now.Reason, now.Message)
		}
	}
}

func (c *controller) event(w *discovery.Workload, kind, reason, message string) {
	object := plan.OwnerReference(w)
	c.Events.Event(&corev1.ObjectReference{
		APIVersion: object.APIVersion, Kind: object.Kind, Namespace: w.Namespace, Name: object.Name, UID: object.UID,
	}, kind, reason, message)
}
