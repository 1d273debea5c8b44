package lab

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The gateway's default ports, which every replica has on its own addresses.
const (
	TunnelPort = 15441
	SNIPort    = 15443
	HBONEPort  = 15008
	HealthPort = 15021
	AdminPort  = 15000
)

// GatewayOptions shape one installation of the Helm chart.
type GatewayOptions struct {
	// Watch confines the gateway and its rights to these namespaces. With none it serves the whole
	// cluster, and its test must not be parallel.
	Watch []string
	// Values are further settings of the chart, as for `helm --set`.
	Values []string
	// ValuesFile, if set, holds more of them.
	ValuesFile string
	// Args and Env are added to the chart's, for every replica.
	Args, Env []string
	// Source is the source tree whose chart is installed, if not the checkout.
	Source string
}

// A Gateway is one installation of meshcon, in a namespace of its own. The lab plays its
// Deployment: a replica runs with the arguments, ServiceAccount and RBAC of the manifests.
type Gateway struct {
	Namespace string
	Replicas  []*Replica
	// Bin is the folder of the programs that new replicas and agents run, if not the usual ones.
	Bin string

	lab      *Lab
	opts     GatewayOptions
	template corev1.PodTemplateSpec
}

// Gateway installs the chart. No replica runs yet.
func (l *Lab) Gateway(opts GatewayOptions) *Gateway {
	l.t.Helper()
	namespace := l.Namespace("meshcon")
	args := []string{"template", "meshcon", filepath.Join(cmp.Or(opts.Source, l.Checkout), "manifests", "chart"), "--namespace", namespace}
	if len(opts.Watch) > 0 {
		args = append(args, "--set", "watchNamespaces={"+strings.Join(opts.Watch, ",")+"}")
	}
	if opts.ValuesFile != "" {
		args = append(args, "--values", opts.ValuesFile)
	}
	for _, value := range opts.Values {
		args = append(args, "--set", value)
	}
	return l.install(namespace, l.Command("helm", args...).Output(), opts)
}

// BaseGateway installs the kustomize base instead, which needs no helm. It lives in
// meshcon-system, and serves the whole cluster.
func (l *Lab) BaseGateway() *Gateway {
	l.t.Helper()
	const namespace = "meshcon-system"
	manifest, err := os.ReadFile(filepath.Join(l.Checkout, "manifests", "base", "meshcon.yaml"))
	l.Must(err)
	l.t.Cleanup(func() { l.empty(namespace) })
	return l.install(namespace, string(manifest), GatewayOptions{})
}

func (l *Lab) install(namespace, manifest string, opts GatewayOptions) *Gateway {
	l.t.Helper()
	g := &Gateway{Namespace: namespace, lab: l, opts: opts}
	l.Apply(namespace, manifest)
	for _, object := range l.decode(manifest) {
		if object.GetKind() == "Deployment" {
			var deployment appsv1.Deployment
			l.convert(object, &deployment)
			g.template = deployment.Spec.Template
		}
	}
	l.t.Cleanup(func() {
		if !l.t.Failed() {
			return
		}
		if denied := slices.DeleteFunc(g.Requests(), func(r Request) bool { return r.ResponseStatus.Code != http.StatusForbidden }); len(denied) > 0 {
			l.t.Logf("the API server forbade the gateway %d requests, the last of them: %v", len(denied), denied[len(denied)-1])
		}
	})
	return g
}

// Addr is the tunnel port of the gateway's Service, which leads to the replicas that are ready.
func (g *Gateway) Addr() string {
	g.lab.t.Helper()
	return g.lab.ServiceAddr(g.Namespace, "meshcon", TunnelPort)
}

// MeshEnv waits for a key of the mesh-env ConfigMap, and returns its value.
func (g *Gateway) MeshEnv(key string) (value string) {
	g.lab.t.Helper()
	g.lab.Eventually(key+" in mesh-env", func() error {
		env, err := g.lab.Client.CoreV1().ConfigMaps(g.Namespace).Get(ctx, "mesh-env", metav1.GetOptions{})
		if err != nil {
			return err
		}
		value = env.Data[key]
		return Is(value != "", true)
	})
	return value
}

// Publish makes a replica's address the public load balancer's, and waits until mesh-env says so.
func (g *Gateway) Publish(r *Replica) {
	g.lab.t.Helper()
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {"meshcon.io/balancer-address": %q}}}`, r.Addr())
	_, err := g.lab.Client.CoreV1().Services(g.Namespace).Patch(ctx, "meshcon-public", types.MergePatchType, patch, metav1.PatchOptions{})
	g.lab.Must(err)
	g.lab.Must(Is(g.MeshEnv("MCON_ADDR"), r.Addr()))
}

// A Replica is a gateway process and its Pod, which bears its name.
type Replica struct {
	*Process
	Pod *Pod

	gateway *Gateway
}

// StartReplica starts one more replica, with args added, and waits until it is ready.
func (g *Gateway) StartReplica(args ...string) *Replica {
	g.lab.t.Helper()
	r := g.NewReplica(args...)
	r.Start()
	r.WaitReady()
	return r
}

// NewReplica makes a replica's Pod, not yet ready, and prepares its process.
func (g *Gateway) NewReplica(args ...string) *Replica {
	l := g.lab
	l.t.Helper()
	name := fmt.Sprintf("%s-gw-%d", g.Namespace, len(g.Replicas)+1)
	pod := l.Pod(g.Namespace, name, func(p *corev1.Pod) {
		p.Labels, p.Spec = g.template.Labels, g.template.Spec
		p.Spec.NodeName = NodeName
		p.Status.Conditions[0].Status = corev1.ConditionFalse
	})
	r := &Replica{Pod: pod, gateway: g}
	r.Process = pod.Command(filepath.Join(g.Bin, "meshcon"), slices.Concat(
		g.template.Spec.Containers[0].Args,
		[]string{"--bind", pod.IP6.String(), "--bind", pod.IP.String(), "--admin-addr", pod.Addr(AdminPort)},
		g.opts.Args, args)...)
	if g.Bin != "" && g.Bin != l.NoRaceBin {
		// Today's chart passes this flag, which the release does not know.
		r.Args = slices.DeleteFunc(r.Args, func(arg string) bool { return strings.HasPrefix(arg, "--slice-owner=") })
	}
	r.Name = name
	r.Env = append([]string{
		"POD_NAME=" + name, "POD_NAMESPACE=" + g.Namespace, "POD_IP=" + pod.IP.String() + "," + pod.IP6.String(),
	}, g.opts.Env...)
	r.UseAPI(APIServer)
	g.Replicas = append(g.Replicas, r)
	return r
}

// UseAPI makes the replica reach the API server at addr, such as a [Lab.Relay], from its next Start.
func (r *Replica) UseAPI(addr string) {
	g := r.gateway
	g.lab.t.Helper()
	token := g.lab.Token(g.Namespace, g.template.Spec.ServiceAccountName)
	r.Env = append(r.Env, "KUBECONFIG="+g.lab.KubeconfigFor(addr, token))
}

// Addr is the replica's own tunnel port.
func (r *Replica) Addr() string { return r.Pod.Addr(TunnelPort) }

// Ready asks /readyz.
func (r *Replica) Ready() error {
	_, err := r.gateway.lab.Node().Get("http://" + r.Pod.Addr(HealthPort) + "/readyz")
	return err
}

// WaitReady waits until Ready, and then marks the Pod so, as a kubelet would.
func (r *Replica) WaitReady() {
	r.gateway.lab.t.Helper()
	r.gateway.lab.await(r.Process, r.Ready)
	r.Pod.SetReady(true)
}

// Evict ends the replica as a rollout does: the Pod turns terminating, the process gets SIGTERM,
// and the Pod goes once the process has. It returns the exit status.
func (r *Replica) Evict() int {
	r.gateway.lab.t.Helper()
	r.Pod.Terminate()
	status := r.Stop()
	r.Pod.Delete()
	return status
}

// Metrics scrapes the replica.
func (r *Replica) Metrics() Metrics {
	r.gateway.lab.t.Helper()
	return r.gateway.lab.Node().Scrape(r.Pod.Addr(HealthPort))
}
