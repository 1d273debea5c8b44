package plan

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

func TestOnlyALastingCauseInStatusIsAnObstacle(t *testing.T) {
	for name, c := range map[string]struct {
		instances       int32
		reason, problem string
		generation      int64
		want            string
	}{
		"a replica cannot publish":       {1, v1alpha1.ReasonNotPublished, "quota", 2, "cause"},
		"the endpoint is being written":  {1, v1alpha1.ReasonNotPublished, "", 2, ""},
		"the instances are the cause":    {0, v1alpha1.ReasonAppNotReady, "", 2, ""},
		"the status is of an older spec": {1, v1alpha1.ReasonNotPublished, "quota", 1, ""},
	} {
		before := &discovery.Workload{Generation: 2, Spec: v1alpha1.RemoteWorkloadSpec{Ports: []v1alpha1.Port{{Name: "http", Port: 80}}}}
		w := *before
		w.Status = v1alpha1.RemoteWorkloadStatus{
			ReadyInstances: c.instances, Gateways: []v1alpha1.GatewayStatus{{Problem: c.problem}},
			Conditions: []metav1.Condition{{Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse, Reason: c.reason, Message: "cause", ObservedGeneration: c.generation}},
		}
		if got := Obstacle(&w, nil, []tunnel.Port{httpPort}); got != c.want || ObstacleChanged(before, &w) != (c.want != "") || Obstacle(&w, nil, nil) != "" {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
