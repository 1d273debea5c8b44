package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// ReasonDraining is why an instance is not ready while it stops.
const ReasonDraining = "it is draining"

// maxMessage bounds a condition's message, in characters. The API takes 32,768.
const maxMessage = 6000

// Observed is what the leader knows of a workload when it writes its status.
type Observed struct {
	Binding Binding
	Problem *Problem
	// JoinedService is that field of the status, and Unhonoured the settings of its Service to warn of.
	JoinedService string
	Unhonoured    []Unhonoured
	// InstanceProblem is why one of its machines gets no Service.
	InstanceProblem *Problem
	// NodeLocal means that only endpoints with a node get the Service's calls.
	NodeLocal bool
	// Gateways and Slices are those of live replicas.
	Gateways []v1alpha1.GatewayStatus
	Slices   []*discovery.Slice

	// Mesh is that condition, if the workload has one.
	Mesh *metav1.Condition
	// Unregistered means that it should have a WorkloadEntry, and has none.
	Unregistered bool
	// Pending means that too little is known yet for any status.
	Pending bool
}

// Status returns a workload's status with the leader's part brought up to date.
func Status(w *discovery.Workload, seen Observed) v1alpha1.RemoteWorkloadStatus {
	status := w.Status
	status.ObservedGeneration = w.Generation
	status.Conditions = slices.Clone(status.Conditions)
	var conditions []metav1.Condition
	if w.Deleting {
		status.ReadyInstances = 0
		conditions = []metav1.Condition{deleting(v1alpha1.ConditionAccepted), deleting(v1alpha1.ConditionReady)}
	} else {
		status.ReadyInstances, status.JoinedService = readyInstances(seen.Gateways), seen.JoinedService
		conditions = []metav1.Condition{accepted(w, seen), ready(w, seen, status.ReadyInstances)}
	}
	if seen.Mesh != nil {
		conditions = append(conditions, withRouting(*seen.Mesh, seen.Gateways))
	} else {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionMesh)
	}
	for _, c := range conditions {
		c.ObservedGeneration, c.Message = w.Generation, safetext.Printable(c.Message, maxMessage)
		meta.SetStatusCondition(&status.Conditions, c)
	}
	return status
}

// withRouting adds to the Mesh condition what replicas have found in the routes that they follow.
func withRouting(c metav1.Condition, gateways []v1alpha1.GatewayStatus) metav1.Condition {
	for _, g := range gateways {
		switch p := g.Routing; {
		case p == nil || strings.Contains(c.Message, p.Message):
		case c.Status == metav1.ConditionTrue:
			c.Status, c.Reason, c.Message = metav1.ConditionFalse, p.Reason, p.Message
		default:
			c.Message += "; " + p.Message
		}
	}
	return c
}

func deleting(condition string) metav1.Condition {
	return metav1.Condition{
		Type: condition, Status: metav1.ConditionFalse, Reason: v1alpha1.ReasonDeleting,
		Message: "it is deleted and serves no more, but a finalizer holds it: see metadata.finalizers",
	}
}

// Publishing reports whether a status says only that an endpoint is yet to be written.
// That is also how it looks while one replica's entry is behind its slices.
func Publishing(status v1alpha1.RemoteWorkloadStatus) bool {
	c := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
	return c != nil && c.Reason == v1alpha1.ReasonNotPublished && c.Message == publishing
}

const publishing = "an instance is ready, and its endpoint is being published"

// readyInstances is exact until a replica has more agents than its entry lists.
// Past that, it is a lower bound.
func readyInstances(gateways []v1alpha1.GatewayStatus) int32 {
	var most int32
	ids := map[string]bool{}
	for _, g := range gateways {
		most = max(most, g.ReadyInstances)
		for _, in := range g.Instances {
			if in.Ready {
				ids[in.ID] = true
			}
		}
	}
	return max(most, int32(len(ids)))
}

func accepted(w *discovery.Workload, seen Observed) metav1.Condition {
	c := metav1.Condition{Type: v1alpha1.ConditionAccepted, Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonAccepted}
	switch b := seen.Binding; {
	case seen.Problem != nil:
		c.Status, c.Reason, c.Message = metav1.ConditionFalse, seen.Problem.Reason, seen.Problem.Message
	case len(w.Spec.Ports) == 0:
		c.Message = "it declares no port, so it only calls out"
	case len(b.Unmatched) > 0:
		c.Message = fmt.Sprintf("it joins Service %s, which has no port for %s: add one of the same name or number", w.Service(), strings.Join(b.Unmatched, ", "))
	case b.Joined:
		c.Message = fmt.Sprintf("it joins Service %s", w.Service())
	default:
		c.Message = fmt.Sprintf("it owns Service %s", w.Service())
	}
	if seen.Binding.ByEntry && seen.Problem == nil {
		c.Message += ", for callers in the mesh only"
	}
	if seen.Problem == nil {
		for _, u := range seen.Unhonoured {
			c.Message += "; despite its " + u.Field + ", " + u.Effect
		}
		if seen.InstanceProblem != nil {
			c.Message += "; " + seen.InstanceProblem.Message
		}
	}
	return c
}

func ready(w *discovery.Workload, seen Observed, instances int32) metav1.Condition {
	c := metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse}
	var trouble string
	for _, g := range seen.Gateways {
		trouble = cmp.Or(trouble, g.Problem)
	}
	published := !seen.Unregistered && slices.ContainsFunc(seen.Slices, func(s *discovery.Slice) bool {
		return Backs(w, s) && len(s.Endpoints) > 0 && s.Endpoints[0].Serving && (!seen.NodeLocal || s.Topology.Node != discovery.Name{})
	})

	switch unready := unreadyInstance(seen.Gateways); {
	case seen.Problem != nil:
		c.Reason, c.Message = seen.Problem.Reason, seen.Problem.Message
	case instances > 0 && (published || len(w.Spec.Ports) == 0):
		c.Status, c.Reason, c.Message = metav1.ConditionTrue, v1alpha1.ReasonReady, "an instance is ready"
		// The URL stays published whatever it answers, since only a call can show that it has mended.
		if a := LastCloudRunAnswer(seen.Gateways); a != nil && a.Class != v1alpha1.CloudRunOK {
			c.Message = "its URL is published, but the last call failed: " + a.Message
		} else if trouble != "" {
			c.Message += ", but not all of its endpoints are current: " + trouble
		}
	case instances > 0 || trouble != "":
		c.Reason, c.Message = v1alpha1.ReasonNotPublished, cmp.Or(trouble, publishing)
	case (unready == nil || unready.Reason == ReasonDraining) && left(w, seen.Gateways):
		c.Reason = v1alpha1.ReasonAgentLeft
		c.Message = fmt.Sprintf("its last agent was stopped, and left cleanly: start meshcon-agent with --workload %s when it is needed", w.Key)
	case unready != nil:
		c.Reason = v1alpha1.ReasonAppNotReady
		c.Message = fmt.Sprintf("instance %s is connected but not ready: %s", cmp.Or(unready.Name, unready.ID), unready.Reason)
	default:
		c.Reason, c.Message = v1alpha1.ReasonNoAgent, noAgent(w, seen.Gateways)
	}
	return c
}

// unreadyInstance returns the one to speak of when none is ready: if possible, one that is not draining.
func unreadyInstance(gateways []v1alpha1.GatewayStatus) (found *v1alpha1.Instance) {
	for _, g := range gateways {
		for i := range g.Instances {
			if found == nil || found.Reason == ReasonDraining {
				found = &g.Instances[i]
			}
		}
	}
	return found
}

// left reports whether the last agent stopped cleanly. Replicas say so only for a
// few seconds, so the condition remembers it, until an agent connects or is refused.
func left(w *discovery.Workload, gateways []v1alpha1.GatewayStatus) bool {
	if slices.ContainsFunc(gateways, func(g v1alpha1.GatewayStatus) bool { return g.Left }) {
		return true
	}
	was, refusal := meta.FindStatusCondition(w.Status.Conditions, v1alpha1.ConditionReady), LastRefusal(gateways)
	return was != nil && was.Reason == v1alpha1.ReasonAgentLeft && len(w.Spec.Principals) > 0 &&
		(refusal == nil || refusal.Time.Before(&was.LastTransitionTime))
}

func noAgent(w *discovery.Workload, gateways []v1alpha1.GatewayStatus) string {
	if r := LastRefusal(gateways); r != nil {
		return "no agent is connected, and the last was refused: " + r.Message
	}
	if len(w.Spec.Principals) == 0 {
		return "no agent may connect: add its identity to spec.principals"
	}
	if w.AdmitsOnlyMachines() {
		return "no agent is connected: start " + StartAgent(w)
	}
	return fmt.Sprintf("no agent is connected: start meshcon-agent with --workload %s", w.Key)
}

// LastRefusal returns the latest refusal by any replica, or nil.
func LastRefusal(gateways []v1alpha1.GatewayStatus) *v1alpha1.Refusal {
	var last *v1alpha1.Refusal
	for _, g := range gateways {
		if r := g.LastRefusal; r != nil && (last == nil || last.Time.Before(&r.Time)) {
			last = r
		}
	}
	return last
}

// LastCloudRunAnswer returns the latest change in any replica's calls to Cloud Run, or nil.
func LastCloudRunAnswer(gateways []v1alpha1.GatewayStatus) *v1alpha1.CloudRunAnswer {
	var last *v1alpha1.CloudRunAnswer
	for _, g := range gateways {
		if a := g.CloudRun; a != nil && (last == nil || last.Time.Before(&a.Time)) {
			last = a
		}
	}
	return last
}
