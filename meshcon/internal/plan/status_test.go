package plan

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/discovery/fixture"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

type entries = []v1alpha1.GatewayStatus

func entryWith(readyIDs ...string) (g v1alpha1.GatewayStatus) {
	for _, id := range readyIDs {
		g.Instances = append(g.Instances, v1alpha1.Instance{ID: id, Ready: true})
		g.ReadyInstances++
	}
	return g
}

func TestTheReadyConditionSaysWhatIsMissing(t *testing.T) {
	published := []*discovery.Slice{{
		Meta: fixture.Meta("shop/hello-gw-1"), Service: "hello", Ours: true, Gateway: "gw-1", Workload: fixture.Key("shop/hello"),
		Endpoints: []discovery.Endpoint{{Ready: true, Serving: true}},
	}}
	refused := func(at int64, message string) v1alpha1.GatewayStatus {
		return v1alpha1.GatewayStatus{LastRefusal: &v1alpha1.Refusal{Time: metav1.Unix(at, 0), Message: message}}
	}
	for name, c := range map[string]struct {
		seen           Observed
		reason, advice string
	}{
		"published":     {Observed{Gateways: entries{entryWith("a")}, Slices: published}, v1alpha1.ReasonReady, ""},
		"no agent":      {Observed{}, v1alpha1.ReasonNoAgent, "--workload shop/hello"},
		"a stale slice": {Observed{Slices: published}, v1alpha1.ReasonNoAgent, ""},
		"refused":       {Observed{Gateways: entries{refused(1, "old"), refused(3, "latest"), refused(2, "old")}}, v1alpha1.ReasonNoAgent, "refused: latest"},
		"no slice yet":  {Observed{Gateways: entries{entryWith("a")}}, v1alpha1.ReasonNotPublished, "being published"},
		"out of ports":  {Observed{Gateways: entries{entryWith("a"), {Problem: "no port is free"}}}, v1alpha1.ReasonNotPublished, "no port is free"},
		"not accepted":  {Observed{Problem: &Problem{Reason: "Why", Message: "how"}, Gateways: entries{entryWith("a")}, Slices: published}, "Why", "how"},
		"the app is down": {
			Observed{Gateways: entries{{Instances: []v1alpha1.Instance{{ID: "a", Name: "vm-1", Reason: "connection refused"}}}}},
			v1alpha1.ReasonAppNotReady, "vm-1 is connected but not ready: connection refused",
		},
	} {
		w := fixture.Workload("shop/hello", fixture.Declared("http", 80))
		w.Spec.Principals = []v1alpha1.Principal{{ServiceAccount: "hello"}}
		conditions := Status(w, c.seen).Conditions
		got := meta.FindStatusCondition(conditions, v1alpha1.ConditionReady)
		if got.Reason != c.reason || !strings.Contains(got.Message, c.advice) || (got.Status == metav1.ConditionTrue) != (c.reason == v1alpha1.ReasonReady) {
			t.Errorf("%s: got %+v, want %s with %q", name, got, c.reason, c.advice)
		}
		if meta.IsStatusConditionTrue(conditions, v1alpha1.ConditionAccepted) != (c.seen.Problem == nil) {
			t.Errorf("%s: got %+v", name, conditions)
		}
	}
}

func TestAWorkloadThatOnlyCallsOutIsReadyWithNoSlice(t *testing.T) {
	if got := Status(fixture.Workload("shop/job"), Observed{Gateways: entries{entryWith("a")}}); !meta.IsStatusConditionTrue(got.Conditions, v1alpha1.ConditionReady) {
		t.Errorf("got %+v", got.Conditions)
	}
}

func TestStatusCountsEachAgentOnceAndThenRests(t *testing.T) {
	agents := rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"a", "b", "c", "d"}), 0, 4, rapid.ID)
	fixture.CheckSeeded(t, func(t *rapid.T) {
		var seen Observed
		distinct := map[string]bool{}
		for _, ids := range rapid.SliceOfN(agents, 0, 3).Draw(t, "replicas") {
			seen.Gateways = append(seen.Gateways, entryWith(ids...))
			for _, id := range ids {
				distinct[id] = true
			}
		}
		w := fixture.Workload("shop/job")
		w.Generation = rapid.Int64Range(1, 9).Draw(t, "generation")
		w.Status = Status(w, seen)
		if int(w.Status.ReadyInstances) != len(distinct) || w.Status.ObservedGeneration != w.Generation {
			t.Fatalf("got %+v, want %d instances", w.Status, len(distinct))
		}

		for i := range w.Status.Conditions {
			w.Status.Conditions[i].LastTransitionTime = metav1.NewTime(time.Unix(1, 0))
		}
		before := *w.Status.DeepCopy()
		if diff := cmp.Diff(before, Status(w, seen)); diff != "" {
			t.Fatalf("nothing changed, but the status did: %s", diff)
		}
		Status(w, Observed{Problem: &Problem{Reason: "Why"}})
		if diff := cmp.Diff(before, w.Status); diff != "" {
			t.Fatalf("the mirror's copy was changed: %s", diff)
		}
	})
}

func TestTheMeshConditionNamesEachReplicasRoutingProblemOnce(t *testing.T) {
	found := func(reason, message string) v1alpha1.GatewayStatus {
		return v1alpha1.GatewayStatus{Routing: &v1alpha1.RoutingProblem{Reason: reason, Message: message}}
	}
	gateways := entries{{}, found("RouteRefused", "to vault"), found("RouteRefused", "to vault"), found("NoRoutes", "istiod is away")}
	for want, own := range map[string]metav1.Condition{
		"False RouteRefused: to vault; istiod is away":      {Status: metav1.ConditionTrue, Reason: "Member", Message: "its identity"},
		"False NoToken: no token; to vault; istiod is away": {Status: metav1.ConditionFalse, Reason: "NoToken", Message: "no token"},
	} {
		if c := withRouting(own, gateways); string(c.Status)+" "+c.Reason+": "+c.Message != want {
			t.Errorf("got %+v, want %s", c, want)
		}
	}
}
