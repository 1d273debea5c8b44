package route

import (
	"slices"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// A Resolver finds where the names and addresses that workloads call lead, and judges those calls.
type Resolver struct {
	Mirror        *discovery.Mirror
	ClusterDomain string
}

// A Permit lets a workload call a destination.
type Permit struct {
	Destination
	// Services are those that the permit rests on.
	Services []discovery.Key
	// Check says whether an open call may go on. Its verdict can change only with the caller or one
	// of the Services, or with their slices if the destination is an endpoint's address.
	Check func(caller *discovery.Workload) *refusal.Error
}

// Resolve judges a workload's call to a name or an address.
func (r Resolver) Resolve(caller *discovery.Workload, t tunnel.Target) (Permit, *refusal.Error) {
	if t.Protocol != tunnel.TCP && t.Protocol != tunnel.UDP {
		return Permit{}, refusal.New(refusal.Other, "the gateway carries only TCP and UDP: upgrade it")
	}
	if t.Addr.IsValid() {
		return r.byAddress(caller, t)
	}
	named, refused := t.Service(caller.Namespace, r.ClusterDomain)
	if refused != nil {
		return Permit{}, refused
	}
	return r.ByName(caller, named)
}

// ByName judges a workload's call to a port of a Service.
func (r Resolver) ByName(caller *discovery.Workload, t tunnel.ServicePort) (Permit, *refusal.Error) {
	found, refused := r.follow(caller, t)
	if refused != nil {
		return Permit{}, refused
	}
	d, refused := destinationOf(r.Mirror, caller, found.target, found.service)
	if refused != nil {
		return Permit{}, refused
	}
	check := func(caller *discovery.Workload) *refusal.Error {
		now, refused := r.follow(caller, t)
		switch {
		case refused != nil:
			return refused
		case !slices.Equal(now.services, found.services) || now.target != found.target:
			return refusal.New(refusal.Forbidden, "%s no longer leads to Service %s: call it again", t, d.Service.Key)
		case d.Unlisted:
			if _, refused := destinationOf(r.Mirror, caller, now.target, now.service); refused != nil {
				return refused
			}
		}
		return d.mayBypassWaypoint(r.Mirror, now.service)
	}
	return Permit{Destination: d, Services: found.services, Check: check}, d.mayBypassWaypoint(r.Mirror, d.Service)
}

// Lookup returns nil if a name leads to a Service that the workload may call on some port.
// Its refusal tells no more than that of a call would.
func (r Resolver) Lookup(caller *discovery.Workload, name string) *refusal.Error {
	t, refused := tunnel.Target{Name: name, Port: somePort}.Service(caller.Namespace, r.ClusterDomain)
	if refused != nil {
		return refused
	}
	found, refused := r.follow(caller, t)
	switch {
	case refused != nil:
		return refused
	case found.service == nil:
		return noService(found.target)
	case found.target.Host != "" && !hasHost(r.Mirror, found.service, found.target.Host):
		return refusal.New(refusal.NoEndpoint, "Service %s has no endpoint with the host name %s: check the name, and its Pod", found.service.Key, found.target.Host)
	case !r.hasAllowedPort(caller, found.target, found.service):
		return refusal.New(refusal.Forbidden, "%s may call no port of Service %s (%s): add one to its rule in spec.egress", caller.Key, found.service.Key, found.service.DescribePorts())
	}
	return nil
}

func (r Resolver) hasAllowedPort(caller *discovery.Workload, t tunnel.ServicePort, svc *discovery.Service) bool {
	for rule := range rulesFor(caller, svc.Key) {
		if len(rule.Ports) == 0 {
			return true
		}
		for _, port := range rule.Ports {
			for _, protocol := range []tunnel.Protocol{tunnel.TCP, tunnel.UDP} {
				t.Port, t.Protocol = uint16(port), protocol
				if _, refused := destinationOf(r.Mirror, caller, t, svc); refused == nil {
					return true
				}
			}
		}
	}
	return false
}
