package install

import (
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

const chart = "manifests/chart"

// The Prometheus operator's own CRD is not at hand, so this one takes any ServiceMonitor.
const serviceMonitorCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`

func restrictedNamespace(l *lab.Lab) string {
	name := l.Namespace("meshcon")
	l.Apply("", "{apiVersion: v1, kind: Namespace, metadata: {name: "+name+", labels: {pod-security.kubernetes.io/enforce: restricted}}}")
	return name
}

// wantRestrictedPod shows that the namespace admits the Deployment's Pod, and that it is no lax one.
func wantRestrictedPod(t *testing.T, l *lab.Lab, namespace string) corev1.PodSpec {
	t.Helper()
	deployment, err := l.Client.AppsV1().Deployments(namespace).Get(t.Context(), "meshcon", metav1.GetOptions{})
	l.Must(err)
	template := deployment.Spec.Template
	create := func(spec corev1.PodSpec) error {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "trial", Labels: template.Labels}, Spec: spec}
		_, err := l.Client.CoreV1().Pods(namespace).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	lax := template.Spec
	lax.SecurityContext = nil
	l.Eventually("the restricted level to be enforced", func() error {
		err := create(lax)
		return lab.Is(err != nil && strings.Contains(err.Error(), `violates PodSecurity "restricted`), true)
	})
	l.Must(create(template.Spec))
	return template.Spec
}

func TestChartInstallsWithEverythingOn(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Apply("", serviceMonitorCRD)
	home, shop := restrictedNamespace(l), l.Namespace("shop")
	values := l.File("values.yaml", strings.ReplaceAll(readFile(l, "meshcon/e2e/install/testdata/everything.yaml"), "SHOP", shop))
	run(l, "helm", "lint", "--strict", chart, "--values", values)
	run(l, "helm", "install", "meshcon", chart, "--namespace", home, "--values", values)

	args := wantRestrictedPod(t, l, home).Containers[0].Args
	system, err := l.Client.CoreV1().Namespaces().Get(t.Context(), "kube-system", metav1.GetOptions{})
	l.Must(err)
	if audience := "--audience=meshcon-" + string(system.UID); !slices.Contains(args, audience) {
		t.Errorf("the arguments lack the cluster's own %s: %q", audience, args)
	}
	// Flags are parsed before --help is obeyed, so this fails on one that the gateway does not know.
	run(l, "meshcon", append(args, "--help")...)

	wantText(t, run(l, "kubectl", "-n", home, "get", "service,ingress,networkpolicy,pdb,servicemonitor", "-o", "name"),
		"service/meshcon-public", "service/meshcon-internal", "ingress.networking.k8s.io/meshcon", "networkpolicy.networking.k8s.io/meshcon",
		"poddisruptionbudget.policy/meshcon", "servicemonitor.monitoring.coreos.com/meshcon")
	if ports := l.WaitService(home, "meshcon-public").Spec.Ports; len(ports) != 1 || ports[0].Name != "tunnel" {
		t.Errorf("the public balancer carries %v, want only the tunnel port", ports)
	}
}

func TestTheGracePeriodOutlastsTheDrainAndFitsHelmsWait(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	wantText(t, run(l, "helm", "template", chart), "--drain-timeout=240s", "terminationGracePeriodSeconds: 245")
	wantText(t, run(l, "helm", "template", chart, "--set", "drainTimeoutSeconds=25"), "--drain-timeout=25s", "terminationGracePeriodSeconds: 30")
}

func TestChartRefusesMistakenValues(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	for value, want := range map[string]string{
		"replica=3":                          "replica",
		"watchNamespaces={Shop}":             "watchNamespaces",
		"oidc.issuers={http://example.com}":  "issuers",
		"ingress.enabled=true":               "needs ingress.host",
		"balancers.public.extraPorts={dns}":  "set dns.zone",
		"balancers.public.address=a.b:99999": "address",
		"ingress.enabled=true,ingress.tls=false,ingress.tlsSecretName=tls": "leave one of them out",
		"ports.tunnel=443":   "tunnel",
		"ports.health=20021": "ports.health lies between",
	} {
		helm := l.Command("helm", "template", l.Checkout+"/"+chart, "--set", value)
		if _, status := helm.Run(); status == 0 || !strings.Contains(helm.Log(), want) {
			t.Errorf("--set %s: status %d, want a refusal with %q:\n%s", value, status, want, helm.Log())
		}
	}
}

func TestRightsFollowTheValues(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	shop, other := l.Namespace("shop"), l.Namespace("other")
	plain := l.Gateway(lab.GatewayOptions{})
	confined := l.Gateway(lab.GatewayOptions{Watch: []string{shop}})
	full := l.Gateway(lab.GatewayOptions{Values: []string{
		"dns.zone=k8s.example.com", "lookups.publish=true", "istio.enabled=true", "istio.namespace=" + other,
		"istio.identities[0].namespace=" + shop, "istio.identities[0].serviceAccounts={hello}",
	}})
	const home = "(its own)"
	for _, right := range []struct {
		verb, group, resource, namespace, name string
		holders                                []*lab.Gateway
	}{
		{"create", "discovery.k8s.io", "endpointslices", shop, "", []*lab.Gateway{plain, confined, full}},
		{"create", "discovery.k8s.io", "endpointslices", other, "", []*lab.Gateway{plain, full}},
		{"list", "", "pods", "", "", []*lab.Gateway{plain, full}},
		{"list", "meshcon.io", "remoteworkloads", other, "", []*lab.Gateway{plain, full}},
		{"get", "", "secrets", home, "meshcon-ca", []*lab.Gateway{plain, confined, full}},
		{"get", "", "secrets", home, "registry", nil},
		{"list", "", "secrets", shop, "", nil},
		{"create", "", "pods", shop, "", nil},
		{"update", "meshcon.io", "remoteworkloads", shop, "", nil},
		{"delete", "meshcon.io", "remoteworkloads", other, "", []*lab.Gateway{plain, full}},
		{"create", "meshcon.io", "remoteinstances", shop, "", nil},
		{"patch", "meshcon.io", "remoteinstances", other, "", []*lab.Gateway{plain, full}},
		{"create", "", "pods/portforward", home, "", nil},
		{"list", "", "nodes", "", "", []*lab.Gateway{full}},
		{"create", "meshcon.io", "podservices", shop, "", []*lab.Gateway{full}},
		{"create", "networking.istio.io", "workloadentries", shop, "", []*lab.Gateway{full}},
		{"create", "", "serviceaccounts/token", shop, "hello", []*lab.Gateway{full}},
		{"create", "", "serviceaccounts/token", shop, "default", nil},
		{"create", "", "serviceaccounts/token", other, "hello", nil},
	} {
		// The last one first: once its rights have arrived, so have the others'.
		for _, g := range []*lab.Gateway{full, confined, plain} {
			asked := &authorizationv1.ResourceAttributes{
				Verb: right.verb, Group: right.group, Name: right.name, Namespace: strings.Replace(right.namespace, home, g.Namespace, 1),
			}
			asked.Resource, asked.Subresource, _ = strings.Cut(right.resource, "/")
			l.Eventually("the right of "+g.Namespace+" to "+asked.String(), func() error {
				review, err := l.Client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorizationv1.SubjectAccessReview{
					Spec: authorizationv1.SubjectAccessReviewSpec{User: "system:serviceaccount:" + g.Namespace + ":meshcon", ResourceAttributes: asked},
				}, metav1.CreateOptions{})
				l.Must(err)
				return lab.Is(review.Status.Allowed, slices.Contains(right.holders, g))
			})
		}
	}
}
