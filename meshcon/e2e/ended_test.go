package e2e

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// reportEnd writes, as a kubelet would, that a container of a replica's Pod has just ended and is in back-off.
func (w *world) reportEnd(r *lab.Replica, container string) {
	w.t.Helper()
	patch, err := json.Marshal(map[string]corev1.PodStatus{"status": {ContainerStatuses: []corev1.ContainerStatus{{
		Name: container, RestartCount: 1,
		State:                corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}},
		LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 137, Reason: "Error", FinishedAt: metav1.Now()}},
	}}}})
	w.Must(err)
	_, err = w.Client.CoreV1().Pods(r.Pod.Namespace).Patch(w.t.Context(), r.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	w.Must(err)
}

func TestAReplicaIsWithdrawnOnceItsContainerHasEnded(t *testing.T) {
	w := newWorld(t)
	leader, other := w.replica, w.gateway.StartReplica()
	w.Workload(w.shop, "hello", httpPort)
	w.instance("hello", "v1")
	w.WaitEndpoints(w.shop, "hello", 2)
	endpoints := func(n int) func() error {
		return func() error { return lab.Is(len(w.Endpoints(w.shop, "hello", discoveryv1.AddressTypeIPv4)), n) }
	}

	w.reportEnd(other, "sidecar")
	w.Consistently(2*time.Second, "both endpoints, after a sidecar's end", endpoints(2))

	leader.Freeze() // so that asking it shows nothing
	w.reportEnd(leader, "gateway")
	t.Log("withdrawn after", w.Within(3*time.Second, "the crashed replica's endpoint to go", endpoints(1)))

	// The Pod's status goes on telling of the old process.
	leader.Kill()
	leader.Start()
	w.WaitEndpoints(w.shop, "hello", 2)
	w.Consistently(7*time.Second, "both endpoints, after the restart", endpoints(2))
	if n := strings.Count(leader.Log()+other.Log(), "a replica has ended"); n != 1 {
		t.Errorf("%d deaths were seen, want one", n)
	}
}
