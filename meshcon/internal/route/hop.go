package route

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/sni"
)

// A Hop is how the gateway carries a workload's call to one backend.
type Hop struct {
	Addr netip.AddrPort
	// Peer is who must answer the mTLS. It is nil for plaintext.
	Peer *mtls.Peer
	// Authority is set for HBONE.
	Authority string
	// Sniff is set for a sidecar's port that names no protocol. Peer offers TCP, and [SniffALPN] says when to offer HTTP instead.
	Sniff bool
}

// Mesh is what planning a hop needs to know of Istio: its rules, and how it names things.
type Mesh struct {
	MeshRules
	TrustDomain, ClusterDomain string
}

// HopToPod says how to call an endpoint of a route. It reports false if the
// endpoint has gone, or names a Pod that the mirror lacks: to guess could be to
// send plaintext to a member of the mesh.
func (mesh Mesh) HopToPod(m *discovery.Mirror, r Route, addr netip.AddrPort) (Hop, bool) {
	pod, known := podBehind(m, r.Endpoints(), addr.Addr())
	switch {
	case !known, r.Waypoint != nil && pod == nil:
		return Hop{}, false
	case r.Waypoint != nil:
		return Hop{Addr: addr, Peer: mesh.hbonePeer(pod.Namespace, pod.ServiceAccount), Authority: plan.HostPort(r.Service.ClusterIPs[0].String(), r.Port.Port)}, true
	case pod != nil && pod.Mesh != nil && pod.Mesh.HBONE:
		return Hop{Addr: netip.AddrPortFrom(addr.Addr(), mtls.HBONEPort), Peer: mesh.hbonePeer(pod.Namespace, pod.ServiceAccount), Authority: addr.String()}, true
	case speaksMTLS(mesh, pod, addr.Port()):
		protocol := ProtocolOf(r.Port)
		return Hop{Addr: addr, Sniff: protocol == Unnamed, Peer: &mtls.Peer{
			Identity:   mesh.Identity(pod.Namespace, pod.ServiceAccount),
			ServerName: sni.IstioName{Port: r.Port.Port, Host: plan.ServiceHost(r.Service.Key, mesh.ClusterDomain)}.String(),
			Protocols:  protocol.alpn(),
		}}, true
	}
	return Hop{Addr: addr}, true
}

// HopToRemote says how to call a remote workload. HBONE is used for one in the
// mesh, since its answer tells a denial or a failed dial from a success.
func (mesh Mesh) HopToRemote(r Route, b Remote) Hop {
	if !b.Workload.InMesh() {
		return Hop{}
	}
	return Hop{
		Peer:      mesh.hbonePeer(b.Workload.Namespace, b.Workload.Spec.ServiceAccountName),
		Authority: plan.HostPort(plan.ServiceHost(r.Service.Key, mesh.ClusterDomain), r.Port.Port),
	}
}

// Identity is that of a ServiceAccount.
func (mesh Mesh) Identity(namespace, serviceAccount string) mtls.Identity {
	return mtls.Identity{TrustDomain: mesh.TrustDomain, Namespace: namespace, ServiceAccount: cmp.Or(serviceAccount, "default")}
}

func (mesh Mesh) hbonePeer(namespace, serviceAccount string) *mtls.Peer {
	return &mtls.Peer{Identity: mesh.Identity(namespace, serviceAccount), Protocols: []string{mtls.ALPNHBONE}}
}

// podBehind returns the Pod of a Service's endpoint, or nil if it stands for none.
func podBehind(m *discovery.Mirror, service discovery.Key, addr netip.Addr) (pod *discovery.Pod, known bool) {
	if pod := m.PodAt(addr); pod != nil {
		return pod, true
	}
	for _, s := range m.SlicesWith(addr) {
		for _, e := range s.Endpoints {
			if e.Addr == addr && s.Namespace == service.Namespace && s.Service == service.Name {
				pod = plan.PodOf(m, s, e) // on the host network
				return pod, pod != nil || e.Pod == ""
			}
		}
	}
	return nil, false
}

// Uncallable returns the Services that a workload's egress rules name, and whose
// ready backends all need mTLS on a port that it may call.
func (mesh Mesh) Uncallable(m *discovery.Mirror, w *discovery.Workload) (services []discovery.Key) {
	for _, rule := range w.Spec.Egress {
		svc := m.Service(discovery.Key{Namespace: cmp.Or(rule.Namespace, w.Namespace), Name: rule.Service})
		if svc != nil && slices.ContainsFunc(svc.Ports, func(p discovery.ServicePort) bool {
			target := tunnel.ServicePort{Namespace: svc.Namespace, Service: svc.Name, Port: p.Port}
			return p.IsTCP() && MayCall(w, target, svc) == nil && mesh.onlyMTLS(m, svc, p)
		}) {
			services = append(services, svc.Key)
		}
	}
	return services
}

func (mesh Mesh) onlyMTLS(m *discovery.Mirror, svc *discovery.Service, port discovery.ServicePort) bool {
	r, _ := InMesh(m, Destination{Service: svc, Port: port}) // with a refusal it is empty
	plainPod := func(addr netip.AddrPort) bool { hop, _ := mesh.HopToPod(m, r, addr); return hop.Peer == nil }
	plainRemote := func(b Remote) bool { return !b.Workload.InMesh() }
	return len(r.Pods.Ready)+len(r.Remotes) > 0 && !slices.ContainsFunc(r.Pods.Ready, plainPod) && !slices.ContainsFunc(r.Remotes, plainRemote)
}
