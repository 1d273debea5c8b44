package route

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
)

// istioPorts are those of a sidecar or of ztunnel, in the network namespace of each Pod in a mesh.
var istioPorts = discovery.PortRange{First: 15000, Last: 15090}

// A Destination is a port of a Service, or that port on one of its endpoints.
type Destination struct {
	Service *discovery.Service
	Port    discovery.ServicePort
	// Unlisted means that Port is not in the Service's spec, and is dialled on its endpoints as it is.
	Unlisted bool
	// Host picks an endpoint by its host name, and Endpoint by its address and target port.
	Host     string
	Endpoint netip.AddrPort
	// ClusterIP is set if the Service was called by that address.
	ClusterIP netip.Addr
}

// OneEndpoint reports whether the caller has chosen the endpoint.
func (d Destination) OneEndpoint() bool { return d.Host != "" || d.Endpoint.IsValid() }

// mayBypassWaypoint refuses a call to one endpoint of a Service whose callers must go through a waypoint.
// No waypoint carries UDP, so there is none to bypass. svc is the Service as it is now, or nil.
func (d Destination) mayBypassWaypoint(m *discovery.Mirror, svc *discovery.Service) *refusal.Error {
	if !d.OneEndpoint() || !d.Port.IsTCP() || svc == nil {
		return nil
	}
	if waypoint, refused := waypointOf(m, svc); waypoint == nil && refused == nil {
		return nil
	}
	return refusal.New(refusal.Forbidden,
		"a call to one pod of Service %s would skip its waypoint: call %s.%s, or give the pods a headless Service", svc.Key, svc.Name, svc.Namespace)
}

// PodEndpoints returns what stands behind a destination, apart from remote workloads.
// Each endpoint must still pass [MayUse].
func PodEndpoints(m *discovery.Mirror, d Destination) Endpoints {
	if d.Endpoint.IsValid() {
		return Endpoints{Ready: []netip.AddrPort{d.Endpoint}} // as from a pod, readiness plays no part
	}
	return d.endpointsIn(m, m.SlicesOf(d.Service.Key)).compact()
}

// StillOffers reports whether a new call to a destination could go to the endpoint that an earlier one took.
// It is asked for each UDP flow at each change of a slice, so for a ready endpoint it reads only the slices that hold it.
func StillOffers(m *discovery.Mirror, d Destination, endpoint netip.AddrPort) bool {
	own := slices.DeleteFunc(slices.Clone(m.SlicesWith(endpoint.Addr())), func(s *discovery.Slice) bool {
		return s.Namespace != d.Service.Namespace || s.Service != d.Service.Name
	})
	return slices.Contains(d.endpointsIn(m, own).Ready, endpoint) || PodEndpoints(m, d).Offers(endpoint)
}

func (d Destination) endpointsIn(m *discovery.Mirror, sources []*discovery.Slice) (found Endpoints) {
	for _, s := range sources {
		port, listed := slicePort(s, d.Port.Name, d.Port.Protocol)
		if d.Unlisted {
			port = d.Port.Port
		}
		if s.Ours || !listed && !d.Unlisted {
			continue
		}
		for _, e := range s.Endpoints {
			if (d.Host == "" || d.Host == hostname(e)) && (!d.Unlisted || takesUnlisted(m, s, e, port)) {
				found.add(e, port)
			}
		}
	}
	return found
}

// takesUnlisted reports whether a port that no Service lists is the endpoint's own. On the
// host network it may be the node's, such as the kubelet's, and in a mesh it may be the proxy's.
func takesUnlisted(m *discovery.Mirror, s *discovery.Slice, e discovery.Endpoint, port uint16) bool {
	pod := plan.PodOf(m, s, e)
	if pod == nil {
		return e.Pod == "" // an address that someone has written by hand
	}
	return !pod.HostNetwork && (pod.Mesh == nil || !istioPorts.Contains(port))
}

var dashes = strings.NewReplacer(".", "-", ":", "-")

// hostname is an endpoint's name under its Service. If it has none, CoreDNS makes one of its address.
func hostname(e discovery.Endpoint) string {
	if e.Hostname != "" {
		return e.Hostname
	}
	return dashes.Replace(e.Addr.String())
}

func hasHost(m *discovery.Mirror, svc *discovery.Service, host string) bool {
	return svc.ExternalName == "" && slices.ContainsFunc(m.SlicesOf(svc.Key), func(s *discovery.Slice) bool {
		return !s.Ours && slices.ContainsFunc(s.Endpoints, func(e discovery.Endpoint) bool { return hostname(e) == host })
	})
}

// InFamily reports whether an endpoint has the address family in which a pod would call the destination.
func (d Destination) InFamily(endpoint netip.Addr) bool {
	if d.ClusterIP.IsValid() {
		return d.ClusterIP.Is6() == endpoint.Is6()
	}
	return len(d.Service.Families) == 0 || (d.Service.Families[0] == corev1.IPv6Protocol) == endpoint.Is6()
}
