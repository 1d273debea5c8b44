package route

import (
	"fmt"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/discovery/fixture"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

func TestAMeshWorkloadIsReachedOnlyOnMeshListeners(t *testing.T) {
	m, w := discovery.New(), fixture.Member("shop/hello", fixture.Declared("http", 80))
	m.SetWorkload(w.Key, w)
	wantRefusal(t, MayReach(m, w.Key, tunnel.Port{Name: "http"}, Origin{}), refusal.NoPort, "mTLS")
	wantRefusal(t, MayReach(m, w.Key, tunnel.Port{Name: "http", Mesh: true}, Origin{}), "", "")
	m.SetWorkload(w.Key, fixture.Workload("shop/hello", fixture.Declared("http", 80)))
	wantRefusal(t, MayReach(m, w.Key, tunnel.Port{Name: "http", Mesh: true}, Origin{}), refusal.NoPort, "")

	if _, problem := plan.Bind(fixture.Member("shop/hello", fixture.Declared("http", mtls.HBONEPort)), nil); problem == nil || problem.Reason != v1alpha1.ReasonPortMismatch {
		t.Errorf("declaring Istio's own port gives %+v", problem)
	}
}

// backing gives a Service one endpoint.
func backing(m *discovery.Mirror, svc *discovery.Service, addr netip.AddrPort, pod string) {
	m.SetSlice(svc.Key, &discovery.Slice{
		Meta: svc.Meta, Service: svc.Name, Ports: []discovery.SlicePort{{Name: svc.Ports[0].Name, Port: addr.Port(), Protocol: corev1.ProtocolTCP}},
		Endpoints: []discovery.Endpoint{{Addr: addr.Addr(), Pod: pod, Ready: true}},
	})
}

func TestAPodIsCalledAsItSpeaksAndNeverOnAGuess(t *testing.T) {
	mesh, addr := Mesh{MeshRules: NoMeshRules{}, TrustDomain: "td", ClusterDomain: "x"}, netip.MustParseAddrPort("10.0.0.1:8080")
	const id = "spiffe://td/ns/shop/sa/default"
	for want, pod := range map[string]*discovery.Pod{
		"10.0.0.1:8080": {},
		"10.0.0.1:8080 " + id + " outbound_.80_._.db.shop.svc.x [istio-h2 istio] ": {Mesh: &discovery.PodMesh{Sidecar: true}, HostNetwork: true},
		"10.0.0.1:15008 " + id + "  [h2] 10.0.0.1:8080":                            {Mesh: &discovery.PodMesh{Sidecar: true, HBONE: true}},
	} {
		m := discovery.New()
		svc := fixture.Selecting(m, "shop/db", "grpc-web", 80, intstr.FromInt32(8080))
		backing(m, svc, addr, "db-0")
		route, _ := InMesh(m, Destination{Service: svc, Port: svc.Ports[0]})
		if hop, ok := mesh.HopToPod(m, route, addr); ok {
			t.Errorf("a Pod that the mirror lacks is called by %+v", hop)
		}

		pod.Meta, pod.Addrs = fixture.Meta("shop/db-0"), []netip.Addr{addr.Addr()}
		m.SetPod(pod.Key, pod)
		hop, _ := mesh.HopToPod(m, route, addr)
		got := hop.Addr.String()
		if hop.Peer != nil {
			got += fmt.Sprintf(" %s %s %s %s", hop.Peer.Identity, hop.Peer.ServerName, hop.Peer.Protocols, hop.Authority)
		}
		if got != want {
			t.Errorf("got  %q\nwant %q", got, want)
		}

		m.SetPod(pod.Key, nil)
		m.SetSlice(svc.Key, nil)
		if hop, ok := mesh.HopToPod(m, route, addr); ok {
			t.Errorf("a Pod that went after it was picked is called by %+v", hop)
		}
	}
}

func TestWhichServicesHaveAWaypoint(t *testing.T) {
	use := func(name string) discovery.Waypoint { return discovery.Waypoint{Use: fixture.Key(name)} }
	for name, c := range map[string]struct {
		service, namespace discovery.Waypoint
		headless           bool
		want               string
	}{
		"no label":                 {want: "shop/db"},
		"its own label":            {service: use("/way"), namespace: use("/pods"), want: "shop/way"},
		"its namespace's":          {namespace: use("edge/way"), want: "edge/way"},
		"opted out":                {service: use("/none"), namespace: use("/way"), want: "shop/db"},
		"a waypoint for workloads": {namespace: use("/pods"), want: "shop/db"},
		"a waypoint itself":        {service: discovery.Waypoint{Is: true}, namespace: use("/way"), want: "shop/db"},
		"headless":                 {namespace: use("/way"), headless: true, want: "shop/db"},
	} {
		m := discovery.New()
		m.SetNamespace(fixture.Key("/shop"), &discovery.Namespace{Meta: fixture.Meta("/shop"), Waypoint: c.namespace})
		for waypoint, traffic := range map[string]string{"shop/way": "", "edge/way": "all", "shop/pods": "workload"} {
			m.SetService(fixture.Key(waypoint), fixture.Edited(fixture.Service(waypoint), func(s *discovery.Service) { s.Waypoint.For = traffic }))
		}
		svc := fixture.Service("shop/db", fixture.TCPPort("", 80))
		if svc.Waypoint = c.service; !c.headless {
			svc.ClusterIPs = fixture.Addrs("10.96.0.9")
		}
		if route, refused := InMesh(m, Destination{Service: svc, Port: svc.Ports[0]}); refused != nil || route.Endpoints().String() != c.want {
			t.Errorf("%s: got %+v, %v, want the endpoints of %s", name, route, refused, c.want)
		}
	}
}
