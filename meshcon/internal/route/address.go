package route

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// byAddress judges a call to a ClusterIP as one to its Service's name, and a call to
// an endpoint by the Services that lead there. It refuses any other address.
func (r Resolver) byAddress(caller *discovery.Workload, t tunnel.Target) (Permit, *refusal.Error) {
	t.Addr = t.Addr.Unmap().WithZone("")
	if svc := r.Mirror.ServiceAt(t.Addr); svc != nil {
		return r.byClusterIP(caller, t, svc)
	}
	found, refused := r.endpointsAt(caller, t)
	if len(found) == 0 {
		return Permit{}, refused
	}
	permit := Permit{Destination: found[0]}
	for _, d := range found {
		permit.Services = append(permit.Services, d.Service.Key)
	}
	permit.Check = func(caller *discovery.Workload) *refusal.Error {
		// Only the permit's own Services count, since a change to any other would go unnoticed.
		now, refused := r.endpointsAt(caller, t)
		if slices.ContainsFunc(now, func(d Destination) bool { return slices.Contains(permit.Services, d.Service.Key) }) {
			return nil
		}
		return refused
	}
	return permit, nil
}

func (r Resolver) byClusterIP(caller *discovery.Workload, t tunnel.Target, svc *discovery.Service) (Permit, *refusal.Error) {
	if MayCall(caller, targetIn(svc, somePort, t.Protocol), svc) != nil {
		return Permit{}, notAllowed(caller, t)
	}
	permit, refused := r.ByName(caller, targetIn(svc, t.Port, t.Protocol))
	permit.ClusterIP = t.Addr
	return permit, refused
}

// endpointsAt returns the ways in which the caller may call an endpoint, whether or not that is
// ready. It also returns the refusal to give if none of them will do.
func (r Resolver) endpointsAt(caller *discovery.Workload, t tunnel.Target) (found []Destination, refused *refusal.Error) {
	endpoint := netip.AddrPortFrom(t.Addr, t.Port)
	for _, s := range r.Mirror.SlicesWith(t.Addr) {
		svc := r.Mirror.Service(discovery.Key{Namespace: s.Namespace, Name: s.Service})
		if svc == nil || svc.ExternalName != "" {
			continue
		}
		ports, unlisted := slices.Collect(portsLeadingTo(svc, s, t.Port, t.Protocol)), false
		if svc.Headless && len(svc.Ports) == 0 && slices.ContainsFunc(s.Endpoints, func(e discovery.Endpoint) bool {
			return e.Addr == t.Addr && takesUnlisted(r.Mirror, s, e, t.Port)
		}) {
			ports, unlisted = []discovery.ServicePort{unlistedPort(t.Port, t.Protocol)}, true
		}
		for _, p := range ports {
			if MayCall(caller, targetIn(svc, p.Port, t.Protocol), svc) != nil {
				continue
			}
			d := Destination{Service: svc, Port: p, Endpoint: endpoint, Unlisted: unlisted}
			if why := cmp.Or(MayUse(r.Mirror, svc.Key, t.Addr), d.mayBypassWaypoint(r.Mirror, svc)); why != nil {
				refused = why
			} else {
				found = append(found, d)
			}
		}
	}
	// Every replica should pick the same one, since its name is in the mTLS and the access log.
	slices.SortFunc(found, func(a, b Destination) int {
		return cmp.Or(cmp.Compare(a.Service.Namespace, b.Service.Namespace), cmp.Compare(a.Service.Name, b.Service.Name))
	})
	return found, cmp.Or(refused, notAllowed(caller, t))
}

func targetIn(svc *discovery.Service, port uint16, protocol tunnel.Protocol) tunnel.ServicePort {
	return tunnel.ServicePort{Namespace: svc.Namespace, Service: svc.Name, Port: port, Protocol: protocol}
}

// notAllowed is the same whatever stands at the address, and if nothing does.
func notAllowed(caller *discovery.Workload, t tunnel.Target) *refusal.Error {
	return refusal.New(refusal.Forbidden,
		"%s may not call %s by %s, which is no ClusterIP or endpoint of a Service port that it may call: check the address, spec.egress and the Service's consent",
		caller.Key, t, plan.KubeProtocol(t.Protocol))
}
