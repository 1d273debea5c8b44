package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// statusWrites counts the requests of all replicas to write a status, failed ones too.
func (w *world) statusWrites() int {
	return len(slices.DeleteFunc(w.gateway.Writes(), func(r lab.Request) bool { return r.ObjectRef.Subresource != "status" }))
}

func TestAWorkloadThatAFinalizerHoldsIsNotReady(t *testing.T) {
	w := newWorld(t)
	finalizers := func(name, list string) {
		w.kubectl(w.shop, "patch", "rw/"+name, "--type=merge", "--patch", `{"metadata": {"finalizers": `+list+`}}`)
	}
	for _, name := range []string{"hello", "unseen"} {
		w.Workload(w.shop, name, httpPort)
		finalizers(name, `["example.com/hold"]`)
		defer finalizers(name, "null")
		w.instance(name, "v1")
		w.waitReason(name, v1alpha1.ReasonReady)
	}
	w.DeleteWorkload(w.shop, "hello")
	w.wantText(w.waitReason("hello", v1alpha1.ReasonDeleting), "finalizer")
	w.waitInstances("hello", 0, "")

	w.replica.Kill()
	w.DeleteWorkload(w.shop, "unseen")
	w.replica.Start()
	w.waitReason("unseen", v1alpha1.ReasonDeleting)
	w.waitInstances("unseen", 0, "")
	w.waitNoSlice("unseen")
}

func TestALastAgentThatIsStoppedHasLeftAndOneThatIsKilledHasNot(t *testing.T) {
	w := newWorld(t)
	w.gateway.StartReplica()
	w.Workload(w.shop, "hello", httpPort)
	w.Workload(w.shop, "job")
	server, job := w.instance("hello", "v1"), w.caller(w.shop, "job")
	w.waitInstances("hello", 1, "[v1] [v1]")
	w.waitReason("hello", v1alpha1.ReasonReady)
	w.waitReason("job", v1alpha1.ReasonReady)

	job.agent.Stop()
	server.agent.Stop()
	for _, name := range []string{"job", "hello"} {
		w.waitInstances(name, 0, "")
		w.waitReason(name, v1alpha1.ReasonAgentLeft)
		w.waitEvent(name, corev1.EventTypeNormal, v1alpha1.ReasonAgentLeft)
	}
	warnings, err := w.Client.CoreV1().Events(w.shop).List(t.Context(), metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.kind=RemoteWorkload"})
	w.Must(err)
	for _, e := range warnings.Items {
		t.Errorf("a Warning: %s %s", e.Reason, e.Message)
	}

	server.agent.Start()
	w.waitReason("hello", v1alpha1.ReasonReady)
	server.agent.Kill()
	w.waitReason("hello", v1alpha1.ReasonNoAgent)
	w.waitEvent("hello", corev1.EventTypeWarning, v1alpha1.ReasonNoAgent)
}

func TestAnAppThatFlapsCostsAStatusWriteEveryTwoSeconds(t *testing.T) {
	t.Parallel()
	for replicas := 1; replicas <= 2; replicas++ {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) {
			w := emptyWorld(t)
			for range replicas {
				w.gateway.StartReplica()
			}
			w.Workload(w.shop, "hello", httpPort)
			vm := w.instance("hello", "v1")
			w.WaitEndpoints(w.shop, "hello", replicas)
			w.waitReason("hello", v1alpha1.ReasonReady)

			// Each flap is as short as the probe can notice.
			before, began := w.statusWrites(), time.Now()
			for time.Since(began) < 20*time.Second {
				vm.app.Stop()
				w.waitNoSlice("hello")
				vm.app.Start()
				w.WaitEndpoints(w.shop, "hello", replicas)
			}
			writes, took := w.statusWrites()-before, time.Since(began)
			t.Logf("%d writes in %v", writes, took)
			// Each replica may write at the very start.
			if most := int(took/(2*time.Second)) + replicas; writes > most {
				t.Errorf("want at most %d", most)
			}
			w.waitReason("hello", v1alpha1.ReasonReady)
		})
	}
}

// Helm does not upgrade CRDs. This test changes the cluster's, so it runs alone.
func TestTheGatewayWorksWithACRDThatLacksItsNewerFields(t *testing.T) {
	w := aloneWorld(t)
	const status = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties"
	patch := func(ops string) {
		w.kubectl("default", "patch", "crd/remoteworkloads.meshcon.io", "--type=json", "--patch", ops)
	}
	for _, field := range []string{"joinedService", "gateways/items/properties/left", "gateways/items/properties/instances/items/properties/tokenExpires"} {
		patch(fmt.Sprintf(`[{"op": "remove", "path": "%s/%s"}]`, status, field))
	}
	defer w.ApplyFiles("", w.Checkout+"/manifests/crds/*_remoteworkloads.yaml")

	w.Backend(w.shop, "hello", lab.Annotation(v1alpha1.AnnotationAccept, "hello"))
	w.Workload(w.shop, "hello", httpPort)
	vm := w.instance("hello", "v1")
	w.waitReason("hello", v1alpha1.ReasonReady)
	w.replica.WaitLog("CRD is older")
	connected := w.statusWrites()
	w.Consistently(5*time.Second, "no write to be repeated", func() error { return lab.Is(w.statusWrites() <= connected+1, true) })
	vm.agent.Stop()
	w.waitReason("hello", v1alpha1.ReasonAgentLeft)
	w.deleteService("hello")
	w.waitAccepted("hello", false, v1alpha1.ReasonServiceMissing)
	w.waitInstances("hello", 0, "")
	writes := w.statusWrites()
	w.Consistently(3*time.Second, "the rest", func() error { return lab.Is(w.statusWrites(), writes) })
}
