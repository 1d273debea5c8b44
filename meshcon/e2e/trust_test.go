package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// byHand makes a Service in shop whose one endpoint, at addr, is written by hand.
func (w *world) byHand(name, addr, labels string) {
	w.t.Helper()
	at := netip.MustParseAddrPort(addr)
	w.Service(w.shop, name, func(s *corev1.Service) { s.Spec.Selector = nil })
	w.Apply(w.shop, fmt.Sprintf(`
		apiVersion: discovery.k8s.io/v1
		kind: EndpointSlice
		metadata: {name: %s, labels: {kubernetes.io/service-name: %[1]s, %s}}
		addressType: IPv4
		ports: [{name: http, port: %d}]
		endpoints: [{addresses: [%s]}]`, name, labels, at.Port(), at.Addr()))
}

// untouched returns a handler that fails the test if it is ever called.
func (w *world) untouched() func(net.Conn) {
	var calls atomic.Int32
	w.t.Cleanup(func() {
		if n := calls.Load(); n > 0 {
			w.t.Errorf("a server that is out of bounds got %d connections", n)
		}
	})
	return func(net.Conn) { calls.Add(1) }
}

func TestACallNeedsBothARuleAndConsent(t *testing.T) {
	w := newWorld(t)
	for name, callers := range map[string]string{"silent": "", "choosy": "ci", "unlisted": "*"} {
		w.Pod(w.pay, name).Serve(w.untouched())
		w.Service(w.pay, name, lab.Annotation(v1alpha1.AnnotationRemoteCallers, callers))
	}
	w.Backend(w.pay, "open", lab.Annotation(v1alpha1.AnnotationRemoteCallers, "ci, "+w.shop))
	w.Pod(w.shop, "db").Serve(w.untouched())
	w.Service(w.shop, "db")
	w.Workload(w.shop, "job", fmt.Sprintf("egress: [{namespace: %s, service: silent}, {namespace: %[1]s, service: choosy}, {namespace: %[1]s, service: open}]", w.pay))

	vm, inPay := w.caller(w.shop, "job"), "."+w.pay+":80"
	vm.waitCall("open"+inPay, "open")
	vm.waitRefusal("db:80", http.StatusForbidden, "spec.egress")
	vm.waitRefusal("unlisted"+inPay, http.StatusForbidden, "spec.egress")
	vm.waitRefusal("silent"+inPay, http.StatusForbidden, v1alpha1.AnnotationRemoteCallers)
	vm.waitRefusal("choosy"+inPay, http.StatusForbidden, v1alpha1.AnnotationRemoteCallers)
}

// The API server itself refuses loopback and link-local endpoints. Package plan tests those.
func TestTheGatewayDialsNoBorrowedAddress(t *testing.T) {
	w := newWorld(t)
	theirs := w.Pod(w.pay, "vault")
	theirs.Serve(w.untouched())
	w.Service(w.pay, "vault")
	w.Workload(w.pay, "private", httpPort)
	private := w.machine()
	private.start(w.pay, "private", "--port", "http="+private.Serve(w.untouched()).Addr, "--probe", "tcp://"+private.App("health").Addr)
	listener := w.WaitEndpoints(w.pay, "private", 1)[0]

	w.Workload(w.shop, "job", anyService)
	vm := w.caller(w.shop, "job")
	for name, c := range map[string]struct{ addr, advice string }{
		"pod":       {theirs.Addr(lab.PodPort), "another namespace"},
		"clusterip": {w.ServiceAddr(w.pay, "vault", 80), "ClusterIP"},
		"listener":  {listener, "gateway replica"},
		"admin":     {w.replica.Pod.Addr(lab.AdminPort), "gateway replica"},
	} {
		w.byHand(name, c.addr, "")
		vm.waitRefusal(name+":80", http.StatusForbidden, c.advice)
	}

	w.Service(w.shop, "alias", func(s *corev1.Service) {
		s.Spec.Type, s.Spec.ExternalName = corev1.ServiceTypeExternalName, "localhost"
	})
	vm.waitRefusal("alias:80", http.StatusForbidden, "ExternalName")

	// An address that is nobody else's, such as a database beside the cluster, is the Service's own.
	w.byHand("database", w.PodHost().App("database").Addr, "")
	vm.waitCall("database:80", "database")
}

func TestASliceInOurNameLeadsToNoOtherWorkload(t *testing.T) {
	w := newWorld(t)
	peer := w.gateway.StartReplica()
	w.Workload(w.pay, "private", httpPort, "allowFrom: []")
	private := w.machine()
	private.start(w.pay, "private", "--gateway", peer.Addr(),
		"--port", "http="+private.Serve(w.untouched()).Addr, "--probe", "tcp://"+private.App("health").Addr)
	listener := w.WaitEndpoints(w.pay, "private", 1)[0]

	peer.Freeze() // or it would remove the slice at once
	w.byHand("copy", listener, "endpointslice.kubernetes.io/managed-by: meshcon.io, meshcon.io/workload: copy, meshcon.io/gateway: "+peer.Name)
	w.editService(w.shop, "copy", lab.Annotation(v1alpha1.AnnotationAccept, "copy"))
	w.Workload(w.shop, "copy", httpPort, anyService)
	w.caller(w.shop, "copy", "--gateway", w.replica.Addr()).waitRefusal("copy:80", http.StatusServiceUnavailable, "no ready")
	peer.Thaw()
	w.waitNoSlice("copy")
}

func TestTheDefaultsGiveLittleAway(t *testing.T) {
	w := emptyWorld(t)
	balancers, err := w.Client.CoreV1().Services(w.gateway.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: v1alpha1.LabelBalancer + "=public"})
	w.Must(err)
	if len(balancers.Items) != 1 || len(balancers.Items[0].Spec.Ports) != 1 || balancers.Items[0].Spec.Ports[0].Port != lab.TunnelPort {
		t.Errorf("the public balancer must carry the tunnel port alone: %+v", balancers.Items)
	}

	w.kubectl(w.shop, "create", "rolebinding", "developer", "--clusterrole=edit", "--user=developer")
	may := func(verb string) bool {
		review, err := w.Client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{User: "developer", ResourceAttributes: &authorizationv1.ResourceAttributes{
				Namespace: w.shop, Verb: verb, Group: v1alpha1.SchemeGroupVersion.Group, Resource: "remoteworkloads",
			}},
		}, metav1.CreateOptions{})
		w.Must(err)
		return review.Status.Allowed
	}
	w.Eventually("the edit role to take in ours", func() error { return lab.Is(may("list"), true) })
	for _, verb := range []string{"create", "update", "patch"} {
		if may(verb) {
			t.Errorf("the edit role may %s a RemoteWorkload", verb)
		}
	}
}
