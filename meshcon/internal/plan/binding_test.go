package plan

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/discovery/fixture"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

var httpPort, grpcPort = tunnel.Port{Name: "http"}, tunnel.Port{Name: "grpc"}

func TestAWorkloadBacksOnlyItsOwnServiceOrOneThatAcceptsIt(t *testing.T) {
	http := fixture.TCPPort("http", 80)
	ownedBy := func(owner string) *discovery.Service {
		return fixture.Edited(fixture.Service("shop/hello", http), func(s *discovery.Service) { s.Owner.Name = owner })
	}
	const conflict = v1alpha1.ReasonServiceConflict
	for name, c := range map[string]struct {
		service        *discovery.Service
		joined         bool
		reason, advice string
	}{
		"none yet":           {service: nil},
		"its own":            {service: ownedBy("hello")},
		"accepting":          {service: fixture.Accepting("other, hello", http), joined: true},
		"someone else's":     {service: fixture.Service("shop/hello", http), reason: conflict, advice: `add "hello" to its annotation meshcon.io/accept`},
		"another workload's": {service: ownedBy("other"), reason: conflict, advice: "spec.serviceName"},
		"accepting others":   {service: fixture.Accepting("hello-v2", http), reason: conflict},
		"accepting a star":   {service: fixture.Accepting("*", http), reason: conflict},
		"headless":           {service: fixture.Edited(fixture.Accepting("hello", http), func(s *discovery.Service) { s.Headless = true }), reason: conflict, advice: "ClusterIP"},
		"an ExternalName":    {service: fixture.Edited(fixture.Accepting("hello", http), func(s *discovery.Service) { s.Type = corev1.ServiceTypeExternalName }), reason: conflict},
		"other ports":        {service: fixture.Accepting("hello", fixture.TCPPort("sql", 5432), fixture.UDPPort("http", 80)), reason: v1alpha1.ReasonPortMismatch, advice: "it has sql 5432"},
	} {
		t.Run(name, func(t *testing.T) {
			b, problem := Bind(fixture.Workload("shop/hello", fixture.Declared("http", 80)), c.service)
			var got Problem
			if problem != nil {
				got = *problem
			}
			if got.Reason != c.reason || !strings.Contains(got.Message, c.advice) {
				t.Errorf("got %+v, want %q with %q", got, c.reason, c.advice)
			}
			if b.Joined != c.joined || b.Serves(httpPort) != (c.reason == "") {
				t.Errorf("got the binding %+v", b)
			}
		})
	}
}

func TestAWorkloadWithNoPortConflictsWithNothing(t *testing.T) {
	if b, problem := Bind(fixture.Workload("shop/hello"), fixture.Service("shop/hello", fixture.TCPPort("http", 80))); problem != nil || len(b.Ports) > 0 {
		t.Errorf("got %+v, %+v", b, problem)
	}
}

func TestJoinedPortsMatchByNameAndElseByNumber(t *testing.T) {
	w := fixture.Workload("shop/hello", fixture.Declared("http", 80), fixture.Declared("grpc", 90))
	for name, c := range map[string]struct {
		ports     []discovery.ServicePort
		want      []BoundPort
		unmatched []string
	}{
		"by name":             {[]discovery.ServicePort{fixture.TCPPort("http", 8080)}, []BoundPort{{Declared: httpPort, OnService: "http"}}, []string{"grpc"}},
		"by number":           {[]discovery.ServicePort{fixture.TCPPort("web", 80)}, []BoundPort{{Declared: httpPort, OnService: "web"}}, []string{"grpc"}},
		"an unnamed port":     {[]discovery.ServicePort{fixture.TCPPort("", 90)}, []BoundPort{{Declared: grpcPort}}, []string{"http"}},
		"the name goes first": {[]discovery.ServicePort{fixture.TCPPort("grpc", 80)}, []BoundPort{{Declared: grpcPort, OnService: "grpc"}}, []string{"http"}},
		"a name is not also matched by number": {
			[]discovery.ServicePort{fixture.TCPPort("admin", 80), fixture.TCPPort("http", 81)}, []BoundPort{{Declared: httpPort, OnService: "http"}}, []string{"grpc"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, _ := Bind(w, fixture.Accepting("hello", c.ports...))
			if diff := cmp.Diff(Binding{Joined: true, Ports: c.want, Unmatched: c.unmatched}, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestAJoinPairsPortsOneToOne(t *testing.T) {
	fixture.CheckSeeded(t, func(t *rapid.T) {
		w, svc := fixture.Workload("shop/hello", drawPorts(t)...), fixture.Accepting("hello")
		for _, p := range drawPorts(t) {
			port := rapid.SampledFrom([]func(string, uint16) discovery.ServicePort{fixture.TCPPort, fixture.TCPPort, fixture.UDPPort}).Draw(t, "protocol")
			svc.Ports = append(svc.Ports, port(p.Name, uint16(p.Port)))
		}
		b, problem := Bind(w, svc)
		if problem != nil {
			return
		}
		names := slices.Clone(b.Unmatched)
		for _, p := range b.Ports {
			names = append(names, p.Declared.Name)
			on := svc.Ports[slices.IndexFunc(svc.Ports, func(sp discovery.ServicePort) bool { return sp.Name == p.OnService })]
			if back, _ := b.Declared(p.OnService); back != p.Declared || !on.IsTCP() {
				t.Fatalf("%+v leads back to %q, from %+v", p, back, on)
			}
		}
		slices.Sort(names)
		if len(names) != len(w.Spec.Ports) || len(slices.Compact(names)) != len(w.Spec.Ports) {
			t.Fatalf("%+v does not account for each of %+v once", b, w.Spec.Ports)
		}
	})
}

// drawPorts keeps names and numbers distinct, as the schema does.
func drawPorts(t *rapid.T) (ports []v1alpha1.Port) {
	names := rapid.SliceOfNDistinct(fixture.AnyPortName, 1, 3, rapid.ID).Draw(t, "names")
	for i, number := range rapid.SliceOfNDistinct(fixture.AnyPortNumber, len(names), len(names), rapid.ID).Draw(t, "numbers") {
		ports = append(ports, v1alpha1.Port{Name: names[i], Port: int32(number), AppProtocol: rapid.SampledFrom([]string{"", "http"}).Draw(t, "protocol")})
	}
	return ports
}

func TestAJoinedPortMatchesOnlyItsOwnProtocol(t *testing.T) {
	w := fixture.Workload("shop/hello", fixture.Declared("tcp", 53), v1alpha1.Port{Name: "dns", Port: 53, Protocol: v1alpha1.ProtocolUDP})
	got, _ := Bind(w, fixture.Accepting("hello", fixture.TCPPort("dns", 53), fixture.UDPPort("tcp", 53)))
	want := []BoundPort{{Declared: tunnel.Port{Name: "tcp"}, OnService: "dns"}, {Declared: tunnel.Port{Name: "dns", Protocol: tunnel.UDP}, OnService: "tcp"}}
	if diff := cmp.Diff(Binding{Joined: true, Ports: want}, got); diff != "" {
		t.Error(diff)
	}
}
