package plan

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// Obstacle says why no call can reach a ready instance that serves these ports,
// or is empty. The workload's Service may be nil.
func Obstacle(w *discovery.Workload, svc *discovery.Service, served []tunnel.Port) string {
	if len(served) == 0 {
		return ""
	}
	binding, problem := Bind(w, svc)
	if problem != nil {
		return problem.Message
	}
	unmatched := func(port tunnel.Port) bool { return slices.Contains(binding.Unmatched, port.Name) }
	if slices.ContainsFunc(served, unmatched) && len(binding.Listeners(served)) == 0 {
		return fmt.Sprintf("Service %s has no port for %s: add one of the same name or number, and protocol", w.Service(), strings.Join(binding.Unmatched, ", "))
	}
	return reportedObstacle(w)
}

// ObstacleChanged reports whether a new status may have changed the workload's [Obstacle].
// A change of its Service that matters also changes its Accepted condition.
func ObstacleChanged(before, after *discovery.Workload) bool {
	return currentCondition(before, v1alpha1.ConditionAccepted) != currentCondition(after, v1alpha1.ConditionAccepted) ||
		reportedObstacle(before) != reportedObstacle(after)
}

// reportedObstacle is the cause that status gives, unless that is an instance's own
// state, or the short wait for an endpoint to be written.
func reportedObstacle(w *discovery.Workload) string {
	if c := currentCondition(w, v1alpha1.ConditionAccepted); c.Status == metav1.ConditionFalse {
		return c.Message
	}
	c := currentCondition(w, v1alpha1.ConditionReady)
	troubled := slices.ContainsFunc(w.Status.Gateways, func(g v1alpha1.GatewayStatus) bool { return g.Problem != "" })
	if c.Status != metav1.ConditionFalse || w.Status.ReadyInstances == 0 || c.Reason == v1alpha1.ReasonNotPublished && !troubled {
		return ""
	}
	return c.Message
}

// currentCondition returns the zero value unless the condition describes the current spec.
func currentCondition(w *discovery.Workload, kind string) metav1.Condition {
	if c := meta.FindStatusCondition(w.Status.Conditions, kind); c != nil && c.ObservedGeneration == w.Generation {
		return *c
	}
	return metav1.Condition{}
}
