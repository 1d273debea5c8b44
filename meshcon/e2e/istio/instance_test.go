package istio

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/mesh"
)

func TestAStandbyIsReachedOnlyByItsOwnName(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.Workload(s.shop, "db", httpPort, lab.Enrolled, "instanceServices: true", "labels: {role: primary}")
	s.Service(s.shop, "writes", func(svc *corev1.Service) { svc.Spec.Selector = map[string]string{"role": "primary"} })
	sidecar, ztunnel := s.Sidecar(s.shop, "web"), s.Ztunnel(s.shop, "cart")
	s.gateway.StartMachine(s.vm, s.shop, "db", "db-0", "--port", "http="+s.vm.App("db-0").Addr)
	s.gateway.StartMachine(s.vm, s.shop, "db", "db-1", "--port", "http="+s.vm.App("db-1").Addr, "--probe", "exec:false")

	// Each wait is for exactly these apps.
	for _, c := range []struct{ service, app string }{{"db-1", "db-1"}, {"db-0", "db-0"}, {"db", "db-0"}, {"writes", "db-0"}} {
		sidecar.WaitApp(mesh.Cluster(s.shop, c.service, 80, ""), c.app)
		ztunnel.WaitApp(s.shop, c.service, 80, c.app)
	}

	// The workload's policies hold at a machine's own address too.
	standby := ztunnel.WaitApp(s.shop, "db-1", 80, "db-1")["db-1"]
	s.object(s.shop, authorization, "closed", "{selector: {matchLabels: {role: primary}}, action: DENY, rules: [{}]}")
	s.Eventually("the policy to refuse the call", func() error { return fails(ztunnel.Reaches("db-1", standby)) })

	_, err := s.Client.CoreV1().Services(s.shop).Patch(ctx, "db", types.MergePatchType, []byte(`{"metadata": {"labels": {"istio.io/use-waypoint": "w"}}}`), metav1.PatchOptions{})
	s.Must(err)
	s.waitReason("db", "Mesh", "PolicyNeedsL7", "bypass the waypoint")

	s.DeleteMachine(s.shop, "db-1")
	s.Eventually("the machine's entry to go", func() error {
		_, err := s.entry("db-1.instance")
		return lab.Is(apierrors.IsNotFound(err), true)
	})
}
