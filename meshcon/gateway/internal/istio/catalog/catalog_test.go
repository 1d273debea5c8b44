package catalog

import (
	"strings"
	"testing"
	"time"

	networkingapi "istio.io/api/networking/v1"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
)

var (
	hello       = discovery.Key{Namespace: "shop", Name: "hello"}
	helloLabels = labels.Set{"app": "hello"}
)

// fill stores objects that are written "NAMESPACE/NAME SPEC", the oldest first.
func fill[T any, Full interface {
	*T
	metav1.Object
}, Slim any](t *testing.T, into *store[Slim], trim func(Full) (Slim, bool), objects []string) {
	t.Helper()
	for age, text := range objects {
		name, spec, _ := strings.Cut(text, " ")
		namespace, name, _ := strings.Cut(name, "/")
		full := Full(new(T))
		if err := yaml.Unmarshal([]byte("spec: "+spec), full); err != nil {
			t.Fatal(err)
		}
		full.SetNamespace(namespace)
		full.SetName(name)
		full.SetCreationTimestamp(metav1.NewTime(time.Unix(int64(age), 0)))
		slim, keep := trim(full)
		into.set(discovery.Key{Namespace: namespace, Name: name}, slim, keep)
	}
}

func newCatalog() *Catalog {
	c := New(Config{Root: "root", ClusterDomain: "cluster.local"})
	c.synced.Store(true)
	return c
}

func TestTheNarrowestPeerAuthenticationDecides(t *testing.T) {
	const (
		off, strict = " {mtls: {mode: DISABLE}}", " {mtls: {mode: STRICT}}"
		own         = " {selector: {matchLabels: {app: hello}}, "
	)
	for _, c := range []struct {
		objects []string
		want    string
	}{
		{nil, ""},
		{[]string{"root/a" + off}, "root/a"},
		{[]string{"other/a" + off}, ""},
		{[]string{"root/a" + own + "mtls: {mode: DISABLE}}"}, ""},
		{[]string{"root/a" + off, "shop/b" + strict}, ""},
		{[]string{"root/a" + off, "shop/b {}"}, "root/a"},
		{[]string{"shop/z" + off, "shop/a" + strict}, "shop/z"},
		{[]string{"shop/a" + off, "shop/b" + own + "mtls: {mode: PERMISSIVE}}"}, ""},
		{[]string{"shop/a {selector: {matchLabels: {app: other}}, mtls: {mode: DISABLE}}"}, ""},
		{[]string{"shop/a" + own + "portLevelMtls: {80: {mode: DISABLE}}}"}, "shop/a"},
		{[]string{"shop/a" + own + "portLevelMtls: {81: {mode: DISABLE}}}"}, ""},
		{[]string{"shop/a" + own + "mtls: {mode: DISABLE}, portLevelMtls: {80: {mode: STRICT}}}"}, ""},
	} {
		catalog := newCatalog()
		fill[securityv1.PeerAuthentication](t, &catalog.authentications, trimAuthentication, c.objects)
		if got := catalog.MTLSDisabledBy("shop", helloLabels, 80); got != c.want {
			t.Errorf("%q: got %q, want %q", c.objects, got, c.want)
		}
		if catalog.synced.Store(false); catalog.MTLSDisabledBy("shop", helloLabels, 80) != "" {
			t.Errorf("%q: a partial copy disables mTLS", c.objects)
		}
	}
}

func TestOnlyADestinationRuleThatAppliesForcesTLS(t *testing.T) {
	const mutual = "trafficPolicy: {tls: {mode: ISTIO_MUTUAL}}}"
	for _, c := range []struct {
		objects []string
		want    string
	}{
		{[]string{"shop/a {host: hello}"}, ""},
		{[]string{"shop/a {host: hello, " + mutual}, "shop/a"},
		{[]string{"web/a {host: hello, " + mutual}, ""},
		{[]string{"web/a {host: hello.shop.svc.cluster.local, " + mutual}, "web/a"},
		{[]string{"root/a {host: '*.local', " + mutual}, "root/a"},
		{[]string{"root/a {host: '*.local', " + mutual, "shop/b {host: hello}"}, ""},
		{[]string{"root/a {host: '*.local', " + mutual, "shop/b {host: hello, exportTo: [.]}"}, "root/a"},
		{[]string{"shop/a {host: '*', " + mutual, "shop/b {host: '*.shop.svc.cluster.local'}"}, ""},
		{[]string{"shop/a {host: hello, trafficPolicy: {tls: {mode: ISTIO_MUTUAL}, portLevelSettings: [{port: {number: 80}}]}}"}, ""},
		{[]string{"shop/a {host: hello, subsets: [{name: v1, labels: {app: hello}, " + mutual + "]}"}, "shop/a"},
		{[]string{"shop/a {host: hello, subsets: [{name: v1, labels: {app: other}, " + mutual + "]}"}, ""},
	} {
		catalog := newCatalog()
		fill[networkingv1.DestinationRule](t, &catalog.destinations, catalog.trimDestination, c.objects)
		if got := catalog.ForcedTLS(hello, 80, helloLabels, networkingapi.ClientTLSSettings_ISTIO_MUTUAL); got != c.want {
			t.Errorf("%q: got %q, want %q", c.objects, got, c.want)
		}
	}
}

func TestOnlyADestinationRuleThatAppliesUpgradesToH2(t *testing.T) {
	for policy, want := range map[string]string{
		"connectionPool: {http: {h2UpgradePolicy: UPGRADE}}":                                            "shop/a",
		"connectionPool: {http: {h2UpgradePolicy: DO_NOT_UPGRADE}}":                                     "",
		"connectionPool: {http: {h2UpgradePolicy: UPGRADE, useClientProtocol: true}}":                   "",
		"portLevelSettings: [{port: {number: 80}, connectionPool: {http: {h2UpgradePolicy: UPGRADE}}}]": "shop/a",
		"portLevelSettings: [{port: {number: 81}, connectionPool: {http: {h2UpgradePolicy: UPGRADE}}}]": "",
	} {
		catalog := newCatalog()
		fill[networkingv1.DestinationRule](t, &catalog.destinations, catalog.trimDestination, []string{"shop/a {host: hello, trafficPolicy: {" + policy + "}}"})
		if got := catalog.UpgradesToH2(hello, 80, helloLabels); got != want {
			t.Errorf("%q: got %q, want %q", policy, got, want)
		}
	}
}
