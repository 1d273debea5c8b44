package e2e

import (
	"strings"
	"testing"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

const cloudRun = `cloudRun: {url: "https://hello.example.com"}`

func TestTheSchemaRefusesWhatCannotWork(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	shop := l.Namespace("shop")
	for _, c := range []struct {
		name   string
		spec   []string
		advice string
	}{
		{"hello", []string{"ports: [{name: a, port: 1}, {name: a, port: 2}]"}, `duplicate entries for key [name="a"]`},
		{"hello", []string{"ports: [{name: a, port: 1}, {name: b, port: 1}]"}, "two ports have the same number"},
		{"hello", []string{"ports: [{name: a, port: 1}, {name: b, port: 1, protocol: TCP}]"}, "two ports have the same number"},
		{"hello", []string{"ports: [{name: a, port: 1, protocol: UDP}, {name: b, port: 1, protocol: UDP}]"}, "two ports have the same number"},
		{"hello", []string{"ports: [{name: a, port: 1, protocol: udp}]"}, `supported values: "TCP", "UDP"`},
		{"hello", []string{bothProtocols, "registration: WorkloadEntry", "serviceAccountName: a"}, "do not cover UDP"},
		{"hello", []string{bothProtocols, cloudRun, "allowFrom: [web]"}, "cloudRun cannot carry UDP"},
		{"hello", []string{"ports: [{name: a, port: 65536}]"}, "spec.ports[0].port"},
		{"hello", []string{"ports: [{name: HTTP, port: 80}]"}, "spec.ports[0].name"},
		{"hello", []string{"principals: [{}]"}, "exactly one of"},
		{"hello", []string{"principals: [{enrolled: false}]"}, "exactly one of"},
		{"hello", []string{"principals: [{serviceAccount: a, enrolled: true}]"}, "exactly one of"},
		{"hello", []string{"principals: [{serviceAccount: a, google: a@example.com}]"}, "exactly one of"},
		{"hello", []string{`principals: [{oidc: {issuer: "https://id.example.com"}}]`}, "add one to claims"},
		{"hello", []string{`principals: [{oidc: {issuer: "https://id.example.com", claims: {}}}]`}, "add one to claims"},
		{"hello", []string{`principals: [{oidc: {issuer: "http://id.example.com", claims: {a: b}}}]`}, "issuer"},
		{"hello", []string{"egress: [{namespace: pay}]"}, "spec.egress[0].service"},
		{"hello", []string{`egress: [{namespace: "*", service: db}]`}, "spec.egress[0].namespace"},
		{"hello", []string{"egress: [{service: db.shop}]"}, "spec.egress[0].service"},
		{"hello", []string{"allowFrom: [10.0.0.0/8]"}, "spec.allowFrom[0]"},
		{"hello", []string{"registration: Endpoints"}, `supported values: "EndpointSlice", "WorkloadEntry"`},
		{"hello", []string{"registration: WorkloadEntry"}, "set serviceAccountName"},
		{"hello", []string{"routing: Istio"}, "routing Istio needs an Istio identity"},
		{"hello", []string{httpPort, cloudRun}, "write out allowFrom"},
		{"hello", []string{httpPort, cloudRun, "registration: WorkloadEntry", "serviceAccountName: a"}, "use protocol Tunnel"},
		{"hello", []string{cloudRun, "allowFrom: [web]"}, "needs a port"},
		{"hello.v2", []string{httpPort}, "set spec.serviceName"},
		{strings.Repeat("a", 64), nil, "63 characters"},
	} {
		if err := l.TryWorkload(shop, c.name, c.spec...); err == nil || !strings.Contains(err.Error(), c.advice) {
			t.Errorf("%s with %q: got %v, want %q", c.name, c.spec, err, c.advice)
		}
	}
}

func TestTheSchemaTakesTheLeastAndFillsInDefaults(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	shop := l.Namespace("shop")
	l.Apply(shop, "{apiVersion: meshcon.io/v1alpha1, kind: RemoteWorkload, metadata: {name: bare}}")
	if spec := l.GetWorkload(shop, "bare").Spec; spec.Registration != v1alpha1.RegistrationEndpointSlice || spec.AllowFrom != nil {
		t.Errorf("with no spec: got %+v", spec)
	}
	l.Workload(shop, "hello.v2", httpPort, cloudRun, "serviceName: hello", "allowFrom: []")
	if spec := l.GetWorkload(shop, "hello.v2").Spec; spec.CloudRun.Protocol != v1alpha1.CloudRunHTTP || spec.AllowFrom == nil {
		t.Errorf("with a URL and an empty allowFrom: got %+v", spec)
	}
}
