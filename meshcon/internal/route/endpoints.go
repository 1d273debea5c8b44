package route

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// Endpoints are addresses to dial, sorted and without duplicates.
type Endpoints struct {
	Ready []netip.AddrPort
	// Terminating endpoints still serve, and are used only when nothing is ready.
	Terminating []netip.AddrPort
}

func (e *Endpoints) add(endpoint discovery.Endpoint, port uint16) {
	switch addr := netip.AddrPortFrom(endpoint.Addr, port); {
	case endpoint.Ready:
		e.Ready = append(e.Ready, addr)
	case endpoint.Serving && endpoint.Terminating:
		e.Terminating = append(e.Terminating, addr)
	}
}

// Offers reports whether a new call could go to an endpoint: it is ready, or it is terminating and none is ready.
func (e Endpoints) Offers(endpoint netip.AddrPort) bool {
	return slices.Contains(e.Ready, endpoint) || len(e.Ready) == 0 && slices.Contains(e.Terminating, endpoint)
}

// compact drops the duplicates of an endpoint that is moving between slices.
func (e Endpoints) compact() Endpoints {
	slices.SortFunc(e.Ready, netip.AddrPort.Compare)
	slices.SortFunc(e.Terminating, netip.AddrPort.Compare)
	return Endpoints{Ready: slices.Compact(e.Ready), Terminating: slices.Compact(e.Terminating)}
}

// PeerEndpoints returns the other replicas' listeners for a port of a remote workload.
func PeerEndpoints(m *discovery.Mirror, remote Remote, self string) Endpoints {
	var found Endpoints
	workload := remote.Workload.Key
	w := m.Workload(workload)
	for _, s := range m.SlicesFor(workload) {
		port, ok := slicePort(s, remote.Published, plan.KubeProtocol(remote.Port.Protocol))
		if !ok || s.Gateway == self || len(s.Endpoints) == 0 || w != nil && !plan.Backs(w, s) {
			continue
		}
		// A peer trusts what we forward, so a forged slice must not lead us to
		// an address that is no replica's, nor to another workload's listener.
		e := s.Endpoints[0]
		replica := m.ReplicaAt(e.Addr)
		if replica != nil && replica.Gateway == s.Gateway && replica.WorkloadPorts.Contains(port) && !contested(m, replica, port, workload) {
			found.add(e, port)
		}
	}
	return found.compact()
}

// contested reports whether a replica's port is published for another workload.
// One listener serves all of its addresses, whichever of them a slice names.
func contested(m *discovery.Mirror, replica *discovery.Replica, port uint16, workload discovery.Key) bool {
	return slices.ContainsFunc(replica.Addrs, func(addr netip.Addr) bool {
		return slices.ContainsFunc(m.SlicesAt(netip.AddrPortFrom(addr, port)), func(s *discovery.Slice) bool { return s.Workload != workload })
	})
}

func slicePort(s *discovery.Slice, name string, protocol corev1.Protocol) (uint16, bool) {
	for _, p := range s.Ports {
		if p.Name == name && p.Protocol == protocol {
			return p.Port, true
		}
	}
	return 0, false
}

// A Remote is a remote workload as a backend of a Service port.
type Remote struct {
	Workload *discovery.Workload
	Port     tunnel.Port
	// Published is that port's name in the workload's slices.
	Published string
}

// Remotes returns the remote workloads that a Service port may lead to in plaintext.
func Remotes(m *discovery.Mirror, svc *discovery.Service, from discovery.ServicePort) []Remote {
	var remotes []Remote
	for _, w := range m.WorkloadsOf(svc.Key) {
		binding, _ := plan.Bind(w, svc)
		// A Service of ours follows its workload's spec after a moment, in which their protocols may differ.
		if port, ok := binding.Declared(from.Name); ok && !binding.ByEntry && plan.KubeProtocol(port.Protocol) == from.Protocol {
			remotes = append(remotes, Remote{Workload: w, Port: port, Published: from.Name})
		}
	}
	return remotes
}

// MayUse is [MayDial] for an endpoint of a Service, as a refusal.
func MayUse(m *discovery.Mirror, service discovery.Key, addr netip.Addr) *refusal.Error {
	if err := MayDial(m, service.Namespace, addr); err != nil {
		return refusal.New(refusal.Forbidden, "an endpoint of Service %s is not allowed: %v: correct its EndpointSlice", service, err)
	}
	return nil
}

// MayDial refuses an endpoint that would bypass another owner's access rules, such as a Pod
// in another namespace. Anyone who can write a slice can put any address in it.
func MayDial(m *discovery.Mirror, namespace string, addr netip.Addr) error {
	var what string
	switch pod := m.PodAt(addr); {
	case tunnel.IsSpecial(addr):
		what = "a loopback, link-local or other special address"
	case m.ReplicaAt(addr) != nil:
		what = "a gateway replica's address"
	case m.ServiceAt(addr) != nil:
		what = "a Service's ClusterIP"
	case pod != nil && pod.Namespace != namespace:
		what = "the address of a Pod in another namespace"
	default:
		return nil
	}
	return fmt.Errorf("%s is %s, which the gateway never dials", addr, what)
}
