package controller

import (
	"slices"
	"testing"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/discovery/fixture"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// publish gives hello a slice of a replica, and returns that replica's entry in its status.
func (r *rig) publish(replica string) v1alpha1.GatewayStatus {
	_, err := r.api.DiscoveryV1().EndpointSlices(namespace).Create(r.t.Context(), &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Name: replica}}, metav1.CreateOptions{})
	r.must(err)
	slice := &discovery.Slice{
		Meta: fixture.Meta("shop/" + replica), Service: "hello", Ours: true, Gateway: replica, Workload: fixture.Key("shop/hello"),
		Endpoints: []discovery.Endpoint{{Ready: true, Serving: true}},
	}
	r.cfg.Mirror.SetSlice(slice.Key, slice)
	return v1alpha1.GatewayStatus{Name: replica, ReadyInstances: 1}
}

func (r *rig) kill(replica string) {
	r.locked(func() { r.dead = append(r.dead, replica) })
	r.onDeath(replica)
}

func TestADeadReplicasSliceAndEntryAreRemovedAndNoOthers(t *testing.T) {
	test(t, func(t *testing.T, r *rig) {
		r.apply("hello")
		r.start()
		a, b := r.publish("a"), r.publish("b")
		r.report("hello", a, b)
		r.kill("b")

		status := r.report("hello", a, b)
		if len(status.Gateways) != 1 || status.Gateways[0].Name != "a" || !meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady) {
			t.Errorf("the status is %+v", status)
		}
		left, err := r.api.DiscoveryV1().EndpointSlices(namespace).List(t.Context(), metav1.ListOptions{})
		r.must(err)
		if len(left.Items) != 1 || left.Items[0].Name != "a" || !slices.Equal(r.buried, []string{"b"}) {
			t.Errorf("the slices are %v, and the buried replicas %v", left.Items, r.buried)
		}
	})
}

func TestAReplicaThatIsCutOffKeepsOnlyAServicesLastPath(t *testing.T) {
	for name, change := range map[string]func(*rig){
		"another replica publishes": func(r *rig) { r.publish("a") },
		"a pod turns ready": func(r *rig) {
			pods := &discovery.Slice{Meta: fixture.Meta("shop/pods"), Service: "hello", Endpoints: []discovery.Endpoint{{Ready: true}}}
			r.cfg.Mirror.SetSlice(pods.Key, pods)
		},
		"the workload is deleted": func(r *rig) { r.delete("hello") },
		"it stops answering": func(r *rig) {
			r.locked(func() { r.cutOff = nil })
			r.onDeath("b")
		},
	} {
		t.Run(name, func(t *testing.T) {
			test(t, func(t *testing.T, r *rig) {
				published := func() bool {
					_, err := r.api.DiscoveryV1().EndpointSlices(namespace).Get(t.Context(), "b", metav1.GetOptions{})
					return err == nil
				}
				r.apply("hello")
				r.start()
				b, c := r.publish("b"), r.publish("c")
				r.locked(func() { r.cutOff = []string{"b", "c"} })
				r.kill("b")
				r.kill("c")
				if status := r.report("hello", b, c); !published() || !meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady) {
					t.Fatalf("the last paths were withdrawn, and the status is %+v", status)
				}
				change(r)
				if r.settle(); published() {
					t.Error("its slice is still there")
				}
			})
		})
	}
}

func TestAReplicaThatIsCutOffKeepsTheLastPathToAPort(t *testing.T) {
	test(t, func(t *testing.T, r *rig) {
		r.apply("hello")
		r.start()
		for replica, ports := range map[string][]discovery.SlicePort{"a": {{Name: "http"}}, "b": {{Name: "http"}, {Name: "db"}}} {
			r.publish(replica)
			slice := *r.cfg.Mirror.Slice(fixture.Key("shop/" + replica))
			slice.Ports = ports
			r.cfg.Mirror.SetSlice(slice.Key, &slice)
		}
		r.locked(func() { r.cutOff = []string{"b"} })
		r.kill("b")
		r.settle()
		if _, err := r.api.DiscoveryV1().EndpointSlices(namespace).Get(t.Context(), "b", metav1.GetOptions{}); err != nil {
			t.Errorf("the only slice with the port db: %v", err)
		}
	})
}

func TestOnlyAChangeOfVerdictIsAnEvent(t *testing.T) {
	test(t, func(t *testing.T, r *rig) {
		expect := func(when string, want ...string) {
			t.Helper()
			if got := r.takeEvents(); !slices.Equal(got, want) {
				t.Errorf("%s: got the Events %q, want %q", when, got, want)
			}
		}
		r.apply("hello")
		r.start()
		r.report("hello")
		expect("a new workload", "Normal ServiceCreated", "Normal Accepted")
		r.report("hello", v1alpha1.GatewayStatus{Name: "a", ReadyInstances: 1})
		expect("while its endpoint is being published")
		a := r.publish("a")
		r.report("hello", a)
		r.report("hello", a)
		expect("once it is published", "Normal Ready")
		r.report("hello")
		expect("its agent is lost", "Warning NoAgent")
		r.report("hello", v1alpha1.GatewayStatus{Name: "a", Left: true})
		expect("its agent has stopped", "Normal AgentLeft")
	})
}

func TestStatusIsNotConcludedFromAnEarlierSpec(t *testing.T) {
	test(t, func(t *testing.T, r *rig) {
		r.apply("hello")
		r.start()
		r.report("hello")
		r.settle()
		next := *r.cfg.Mirror.Workload(fixture.Key("shop/hello"))
		next.Generation++
		if got := r.leader.Conclude(&next, nil).ObservedGeneration; got != 1 {
			t.Errorf("generation %d counts as observed", got)
		}
	})
}
