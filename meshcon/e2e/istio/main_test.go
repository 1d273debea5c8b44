// Package istio tests meshcon in a mesh, against a real istiod and a real Envoy.
package istio

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	istioclient "istio.io/client-go/pkg/clientset/versioned"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/app"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/mesh"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
)

var (
	istiod *mesh.Istiod
	ctx    = context.Background()
)

func TestMain(m *testing.M) {
	lab.Main(m, lab.Options{Tools: append(mesh.Tools, "curl"), Release: true, Setup: func(l *lab.Lab) { istiod = mesh.StartIstiod(l) }})
}

const httpPort = `ports: [{name: http, port: 80}]`

// A scene is a namespace, a gateway that serves it, and a machine outside.
type scene struct {
	*mesh.Mesh
	t       *testing.T
	shop    string
	gateway *lab.Gateway
	vm      *lab.Host
}

// newScene starts one replica. An edit may change the gateway's options first.
func newScene(t *testing.T, edits ...func(*scene, *lab.GatewayOptions)) *scene {
	t.Helper()
	s := newEmptyScene(t, edits...)
	s.gateway.StartReplica()
	return s
}

// newEmptyScene is newScene with no replica yet.
func newEmptyScene(t *testing.T, edits ...func(*scene, *lab.GatewayOptions)) *scene {
	t.Helper()
	s := &scene{Mesh: istiod.For(t), t: t}
	s.shop, s.vm = s.Namespace("shop"), s.Remote()
	opts := lab.GatewayOptions{Watch: []string{s.shop}}
	for _, edit := range edits {
		edit(s, &opts)
	}
	s.gateway = s.Gateway(opts)
	return s
}

// run is t.Run with a scene that reports to the subtest.
func (s *scene) run(name string, test func(*scene)) {
	s.t.Run(name, func(t *testing.T) {
		sub := *s
		sub.Mesh, sub.t = istiod.For(t), t
		test(&sub)
	})
}

// agent starts one for a workload, with an app of the given name on its port http.
func (s *scene) agent(workload, appName string, args ...string) *lab.Agent {
	s.t.Helper()
	return s.gateway.StartAgent(s.vm, s.shop, workload, append(args, "--drain-timeout", "2s", "--port", "http="+s.vm.App(appName).Addr)...)
}

// caller makes a Pod with an identity, and no view of the mesh.
func (s *scene) caller(name string) mesh.Caller {
	s.t.Helper()
	return mesh.Caller{From: s.Member(s.shop, name).Host, Identity: s.Identity(s.shop, name)}
}

func (s *scene) entryService(workload string) string {
	return discovery.EntryServiceName(discovery.Key{Namespace: s.shop, Name: workload})
}

// ways returns a workload's port 80 as a sidecar and as a ztunnel would call it.
func (s *scene) ways(workload string) map[string]mesh.Endpoint {
	s.t.Helper()
	service := s.WaitService(s.shop, s.entryService(workload)).Spec.ClusterIP
	id, target := mesh.ID(s.shop, workload), net.JoinHostPort(service, "80")
	return map[string]mesh.Endpoint{
		"sidecar": mesh.SidecarTo(target, s.shop, workload, 80, id),
		"HBONE":   mesh.HBONETo(net.JoinHostPort(service, strconv.Itoa(mesh.HBONEPort)), target, id),
	}
}

// waitReaches waits until a caller reaches an app by every one of some ways.
func (s *scene) waitReaches(c mesh.Caller, appName string, ways map[string]mesh.Endpoint) {
	s.t.Helper()
	for how, e := range ways {
		s.Eventually(how+" to reach "+appName, func() error { return c.Reaches(appName, e) })
	}
}

// open returns a connection that has carried an exchange.
func (s *scene) open(c mesh.Caller, path ...mesh.Endpoint) net.Conn {
	s.t.Helper()
	conn, err := c.Dial(path...)
	s.Must(err)
	s.t.Cleanup(func() { conn.Close() })
	s.Must(exchange(conn))
	return conn
}

// waitClosed waits until the other end closes a connection from [scene.open].
// The connection's own deadline also ends an exchange, so it is moved past the wait and does not count.
func (s *scene) waitClosed(conn net.Conn) {
	s.t.Helper()
	deadline := time.Now().Add(lab.Patience + 5*time.Second)
	_ = conn.SetDeadline(deadline) // fails only if it is closed already
	s.Eventually("the open connection to be closed", func() error { return fails(exchange(conn)) })
	if !time.Now().Before(deadline) {
		s.t.Fatal("the open connection went silent, and was not closed")
	}
}

func exchange(conn net.Conn) error {
	_, err := app.Exchange(conn, 100, 100)
	return err
}

// fails turns a check around.
func fails(err error) error { return lab.Is(err != nil, true) }

func (s *scene) istio() istioclient.Interface { return istioclient.NewForConfigOrDie(s.Config) }

func (s *scene) entry(name string) (*networkingv1.WorkloadEntry, error) {
	return s.istio().NetworkingV1().WorkloadEntries(s.shop).Get(ctx, name, metav1.GetOptions{})
}

// object applies one of Istio's, of a resource such as "security/AuthorizationPolicy". It returns what removes it.
func (s *scene) object(namespace, kind, name, spec string) (remove func()) {
	s.t.Helper()
	group, kind, _ := strings.Cut(kind, "/")
	s.Apply(namespace, fmt.Sprintf("{apiVersion: %s.istio.io/v1, kind: %s, metadata: {name: %s}, spec: %s}", group, kind, name, spec))
	resource, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Group: group + ".istio.io", Version: "v1", Kind: kind})
	remove = func() {
		_ = s.Dynamic.Resource(resource).Namespace(namespace).Delete(ctx, name, metav1.DeleteOptions{}) // it may be gone already
	}
	s.t.Cleanup(remove)
	return remove
}

const (
	authorization  = "security/AuthorizationPolicy"
	authentication = "security/PeerAuthentication"
	destination    = "networking/DestinationRule"
)

// waitReason waits until a workload's condition has a reason, and a message that holds all the parts.
func (s *scene) waitReason(workload, condition, reason string, parts ...string) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("%s of %s to be %s %q", condition, workload, reason, parts), func() error {
		conditions := s.GetWorkload(s.shop, workload).Status.Conditions
		c := meta.FindStatusCondition(conditions, condition)
		ok := c != nil && c.Reason == reason
		for _, part := range parts {
			ok = ok && strings.Contains(c.Message, part)
		}
		if !ok {
			return fmt.Errorf("its conditions are %+v", conditions)
		}
		return nil
	})
}
