// Package mesh adds a real Istio control plane to a lab, and plays the proxies around it.
//
//	var istiod *mesh.Istiod
//
//	func TestMain(m *testing.M) {
//		lab.Main(m, lab.Options{Tools: mesh.Tools, Setup: func(l *lab.Lab) { istiod = mesh.StartIstiod(l) }})
//	}
//
//	func TestSidecarsReachTheWorkload(t *testing.T) {
//		m := istiod.For(t)
//		shop := m.Namespace("shop")
//		gateway := m.Gateway(lab.GatewayOptions{Watch: []string{shop}})
//		gateway.StartReplica()
//		m.Workload(shop, "hello", `ports: [{name: http, port: 80}]`)
//		vm := m.Remote()
//		gateway.StartAgent(vm, shop, "hello", "--port", "http="+vm.App("v1").Addr)
//
//		m.Sidecar(shop, "web").WaitApp(mesh.Cluster(shop, "hello", 80, ""), "v1")
//	}
//
// Its clients share no code with the product's.
package mesh

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// Tools are the programs to name in [lab.Options].
var Tools = []string{"pilot-discovery", "envoy"}

// Names and ports of the mesh.
const (
	Namespace   = "istio-system"
	TrustDomain = "cluster.local"
	HBONEPort   = 15008

	xdsPort = 15010
	caPort  = 15012
)

// ctx is for calls that their servers time out.
var ctx = context.Background()

// Istiod is the control plane that all tests of a package share. It is a
// default install with ambient mode on.
type Istiod struct {
	*lab.Process
	Pod *lab.Pod

	schema schema
}

// InstallCRDs applies Istio's CRDs, from the module that the product is built with.
func InstallCRDs(l *lab.Lab) {
	dir, err := exec.Command("go", "-C", l.Checkout, "list", "-m", "-f", "{{.Dir}}", "istio.io/api").Output()
	l.Must(err)
	l.ApplyFiles("", filepath.Join(strings.TrimSpace(string(dir)), "kubernetes", "customresourcedefinitions.gen.yaml"))
}

// InstallHTTPRoutes applies the Gateway API's CRD for them, from the module that istiod is built with.
func InstallHTTPRoutes(l *lab.Lab) {
	dir, err := exec.Command("go", "-C", filepath.Join(l.Checkout, "tools", "istiod"), "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api").Output()
	l.Must(err)
	l.ApplyFiles("", filepath.Join(strings.TrimSpace(string(dir)), "config", "crd", "standard", "gateway.networking.k8s.io_httproutes.yaml"))
}

// StartIstiod installs the CRDs, starts istiod as a Pod behind its Service, and waits until it is ready.
func StartIstiod(l *lab.Lab) *Istiod {
	InstallCRDs(l)
	l.Apply("", "{apiVersion: v1, kind: Namespace, metadata: {name: "+Namespace+"}}")
	l.ServiceAccount(Namespace, "default")
	pod := l.Pod(Namespace, "istiod")
	l.Service(Namespace, "istiod", func(s *corev1.Service) {
		s.Spec.Ports = []corev1.ServicePort{{Name: "https-dns", Port: caPort, TargetPort: intstr.FromInt32(caPort)}}
	})

	i := &Istiod{Pod: pod, schema: schema{addr: pod.Addr(xdsPort)}}
	i.Process = pod.Command("pilot-discovery", "discovery", "--kubeconfig", l.Kubeconfig,
		"--httpAddr", pod.Addr(lab.PodPort), "--grpcAddr", pod.Addr(xdsPort), "--secureGRPCAddr", i.Addr(),
		"--httpsAddr", "", "--monitoringAddr", "", "--ctrlz_port", "0", "--log_output_level", "default:warn")
	i.Dir = l.TempDir()
	i.Env = []string{
		"POD_NAMESPACE=" + Namespace, "POD_NAME=istiod", "PILOT_ENABLE_AMBIENT=true",
		"INJECTION_WEBHOOK_CONFIG_NAME=", "VALIDATION_WEBHOOK_CONFIG_NAME=",
		"CLOUD_PLATFORM=none", "GCE_METADATA_HOST=127.0.0.1:1", // or it would look for a metadata server
	}
	i.Start()
	i.WaitReady(l)
	return i
}

// Addr is where its CA listens.
func (i *Istiod) Addr() string { return i.Pod.Addr(caPort) }

// WaitReady waits until it serves.
func (i *Istiod) WaitReady(l *lab.Lab) {
	l.Within(2*lab.Patience, "istiod to be ready", func() error {
		_, err := l.Node().Get("http://" + i.Pod.Addr(lab.PodPort) + "/ready")
		return err
	})
}

// A Mesh is one test's handle on the cluster and its istiod.
type Mesh struct {
	*lab.Lab
	Istiod *Istiod

	t lab.T
}

// For returns a Mesh that reports to t, and cleans up with it.
func (i *Istiod) For(t lab.T) *Mesh { return &Mesh{Lab: lab.New(t), Istiod: i, t: t} }

// Gateway installs the chart with Istio on, and with the right to the identities
// of the watched namespaces. Values in opts override those.
func (m *Mesh) Gateway(opts lab.GatewayOptions) *lab.Gateway {
	m.t.Helper()
	values := []string{"istio.enabled=true", "istio.istiod=" + m.Istiod.Addr()}
	for n, namespace := range opts.Watch {
		values = append(values, fmt.Sprintf("istio.identities[%d].namespace=%s", n, namespace))
	}
	opts.Values = append(values, opts.Values...)
	return m.Lab.Gateway(opts)
}

// Workload is [lab.Lab.Workload] for a member of the mesh, whose identity is the ServiceAccount of its own name.
func (m *Mesh) Workload(namespace, name string, spec ...string) {
	m.t.Helper()
	m.ServiceAccount(namespace, name)
	m.Lab.Workload(namespace, name, append(spec, "registration: WorkloadEntry", "serviceAccountName: "+name)...)
}

// Roots waits for the mesh's roots, as istiod gives them to a namespace, and returns them as PEM.
func (m *Mesh) Roots(namespace string) (pem string) {
	m.t.Helper()
	m.Eventually("the mesh's roots", func() error {
		roots, err := m.Client.CoreV1().ConfigMaps(namespace).Get(ctx, "istio-ca-root-cert", metav1.GetOptions{})
		if err == nil {
			pem = roots.Data["root-cert.pem"]
		}
		return err
	})
	return pem
}

// Member makes a Pod that runs as the ServiceAccount of its own name.
func (m *Mesh) Member(namespace, name string, edits ...func(*corev1.Pod)) *lab.Pod {
	m.t.Helper()
	m.ServiceAccount(namespace, name)
	return m.Pod(namespace, name, append(edits, func(p *corev1.Pod) { p.Spec.ServiceAccountName = name })...)
}

// WithSidecar is an edit for [Mesh.Member] that marks the Pod as the injector would.
func WithSidecar(p *corev1.Pod) { p.Labels["security.istio.io/tlsMode"] = "istio" }

// Ambient is an edit for [Mesh.Member] that marks the Pod as Istio's node agent would.
func Ambient(p *corev1.Pod) { p.Annotations["ambient.istio.io/redirection"] = "enabled" }

// Host is a Service's full name.
func Host(namespace, service string) string { return service + "." + namespace + ".svc.cluster.local" }

// ID is the SPIFFE ID of a ServiceAccount.
func ID(namespace, serviceAccount string) string {
	return "spiffe://" + TrustDomain + "/ns/" + namespace + "/sa/" + serviceAccount
}
