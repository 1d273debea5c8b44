// Package route decides who may call what, and which backends a call may use. It does
// no I/O, so the gateway and `meshcon doctor` come to the same verdict from the same mirror.
package route

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// A Route is the backends of a destination that one kind of call may use.
type Route struct {
	Destination
	// Waypoint is set if the call must go through one. Pods then holds the waypoint's endpoints.
	Waypoint *discovery.Service
	Pods     Endpoints
	Remotes  []Remote
}

// Endpoints is the key of the Service that Pods are endpoints of.
func (r Route) Endpoints() discovery.Key { return cmp.Or(r.Waypoint, r.Service).Key }

// Empty reports whether there is no backend to try.
func (r Route) Empty() bool { return len(r.Pods.Ready)+len(r.Pods.Terminating)+len(r.Remotes) == 0 }

// MeshRules are what routes depend on of Istio's own objects.
type MeshRules interface {
	// Subset returns the labels of a DestinationRule's subset of a Service.
	Subset(service discovery.Key, name string) (labels.Set, bool)
	// MTLSDisabledBy names the PeerAuthentication that turns mTLS off for a port of a workload, if one does.
	MTLSDisabledBy(namespace string, workload labels.Set, port uint16) string
}

// NoMeshRules stands for a cluster of whose Istio objects nothing is known.
type NoMeshRules struct{}

// Subset knows none.
func (NoMeshRules) Subset(discovery.Key, string) (labels.Set, bool) { return nil, false }

// MTLSDisabledBy knows none.
func (NoMeshRules) MTLSDisabledBy(string, labels.Set, uint16) string { return "" }

// Plain is for bytes that the backend's app reads itself.
func Plain(m *discovery.Mirror, d Destination) Route {
	r := Route{Destination: d, Pods: PodEndpoints(m, d)}
	if !d.OneEndpoint() && !d.Unlisted {
		r.Remotes = Remotes(m, d.Service, d.Port)
	}
	return r
}

// InMesh is for a caller that can speak to any backend. It leads through the
// Service's waypoint, if it has one, since its policies are enforced there.
func InMesh(m *discovery.Mirror, d Destination) (Route, *refusal.Error) {
	waypoint, refused := waypointOf(m, d.Service)
	if refused = cmp.Or(d.mayBypassWaypoint(m, d.Service), refused); refused != nil {
		return Route{}, refused
	}
	if waypoint == nil {
		r := Plain(m, d)
		if !d.OneEndpoint() && !d.Unlisted {
			r.Remotes = append(r.Remotes, meshRemotes(m, d.Service, d.Port)...)
		}
		return r, nil
	}
	r := Route{Destination: d, Waypoint: waypoint}
	if i := slices.IndexFunc(waypoint.Ports, func(p discovery.ServicePort) bool { return p.Port == mtls.HBONEPort }); i >= 0 {
		r.Pods = PodEndpoints(m, Destination{Service: waypoint, Port: waypoint.Ports[i]})
	}
	return r, nil
}

// ForSidecar is for a sidecar's mTLS that is passed through. It keeps only the backends that can decrypt that.
func ForSidecar(m *discovery.Mirror, rules MeshRules, svc *discovery.Service, port discovery.ServicePort, subset string) (Route, *refusal.Error) {
	selector := labels.Everything()
	if subset != "" {
		set, ok := rules.Subset(svc.Key, subset)
		if !ok {
			return Route{}, refusal.New(refusal.NoService, "Service %s has no subset %q: add it to a DestinationRule", svc.Key, subset)
		}
		selector = set.AsSelectorPreValidated()
	}
	r := Route{Destination: Destination{Service: svc, Port: port}}
	r.Pods = PodEndpoints(m, r.Destination).mapped(func(addr netip.AddrPort) (netip.AddrPort, bool) {
		pod := m.PodAt(addr.Addr())
		return addr, speaksMTLS(rules, pod, addr.Port()) && selector.Matches(pod.Mesh.Labels)
	})
	r.Remotes = slices.DeleteFunc(meshRemotes(m, svc, port), func(b Remote) bool { return !selector.Matches(b.Workload.EntryLabels()) })
	return r, nil
}

// ForAmbient is for the inner HBONE of a double one. It keeps only the backends that can decrypt that.
func ForAmbient(m *discovery.Mirror, d Destination) (Route, *refusal.Error) {
	r, refused := InMesh(m, d)
	if refused == nil && r.Waypoint == nil {
		r.Remotes = slices.DeleteFunc(r.Remotes, func(b Remote) bool { return !b.Workload.InMesh() })
		r.Pods = r.Pods.mapped(func(addr netip.AddrPort) (netip.AddrPort, bool) {
			pod := m.PodAt(addr.Addr())
			return netip.AddrPortFrom(addr.Addr(), mtls.HBONEPort), pod != nil && pod.Mesh != nil && pod.Mesh.HBONE
		})
	}
	return r, refused
}

// TLSPort is the port that a plain server name leads to: 443, or else the only one.
func TLSPort(svc *discovery.Service) (uint16, *refusal.Error) {
	const https = 443
	ports := slices.DeleteFunc(slices.Clone(svc.Ports), func(p discovery.ServicePort) bool { return !p.IsTCP() })
	switch {
	case slices.ContainsFunc(ports, func(p discovery.ServicePort) bool { return p.Port == https }):
		return https, nil
	case len(ports) == 1:
		return ports[0].Port, nil
	}
	return 0, refusal.New(refusal.NoPort, "a server name cannot choose a port of Service %s (%s): give it a port 443", svc.Key, svc.DescribePorts())
}

func speaksMTLS(rules MeshRules, pod *discovery.Pod, port uint16) bool {
	return pod != nil && pod.Mesh != nil && pod.Mesh.Sidecar && rules.MTLSDisabledBy(pod.Namespace, pod.Mesh.Labels, port) == ""
}

// meshRemotes returns the remote workloads whose entries a Service port leads to.
func meshRemotes(m *discovery.Mirror, svc *discovery.Service, port discovery.ServicePort) (remotes []Remote) {
	for _, w := range m.SelectedBy(svc) {
		for _, r := range plan.EntryOf(m, w).Routes {
			if r.Service.Key == svc.Key && r.From.Port == port.Port {
				remotes = append(remotes, Remote{Workload: w, Port: tunnel.Port{Name: r.To.Name, Mesh: true}, Published: plan.EntryPortName(uint16(r.To.Port))})
			}
		}
	}
	return remotes
}

// waypointOf returns the waypoint that a Service's callers must go through, or
// nil. Callers of a headless Service address its Pods, so it has none.
func waypointOf(m *discovery.Mirror, svc *discovery.Service) (*discovery.Service, *refusal.Error) {
	use := svc.Waypoint.Use
	if ns := m.Namespace(svc.Namespace); use.Name == "" && ns != nil {
		use = ns.Waypoint.Use
	}
	if use.Name == "" || use.Name == "none" || svc.Waypoint.Is || len(svc.ClusterIPs) == 0 {
		return nil, nil
	}
	use.Namespace = cmp.Or(use.Namespace, svc.Namespace)
	switch waypoint := m.Service(use); {
	case waypoint == nil:
		return nil, refusal.New(refusal.NoEndpoint,
			"Service %s must be called through the waypoint %s, which has no Service that the gateway watches: deploy it, or remove the label istio.io/use-waypoint", svc.Key, use)
	case waypoint.Waypoint.For == "workload" || waypoint.Waypoint.For == "none":
		return nil, nil
	default:
		return waypoint, nil
	}
}

// mapped returns the endpoints that convert keeps, as it gives them.
func (e Endpoints) mapped(convert func(netip.AddrPort) (netip.AddrPort, bool)) Endpoints {
	each := func(addrs []netip.AddrPort) (kept []netip.AddrPort) {
		for _, addr := range addrs {
			if to, keep := convert(addr); keep {
				kept = append(kept, to)
			}
		}
		return kept
	}
	return Endpoints{Ready: each(e.Ready), Terminating: each(e.Terminating)}
}

// An Affinity keeps a caller with one backend, for a Service with sessionAffinity: ClientIP.
// The zero value is none.
type Affinity struct {
	Client  string        `json:"client"`
	Timeout time.Duration `json:"timeout"`
}
