package route

import (
	"cmp"
	"iter"
	"slices"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// somePort stands in a target for whichever port is allowed, as in a lookup. No call has this port.
const somePort = 0

// ServiceKey is the key of the Service that a target names.
func ServiceKey(t tunnel.ServicePort) discovery.Key {
	return discovery.Key{Namespace: t.Namespace, Name: t.Service}
}

// rulesFor yields the caller's egress rules that cover a Service.
func rulesFor(caller *discovery.Workload, service discovery.Key) iter.Seq[v1alpha1.EgressRule] {
	return func(yield func(v1alpha1.EgressRule) bool) {
		for _, rule := range caller.Spec.Egress {
			covers := cmp.Or(rule.Namespace, caller.Namespace) == service.Namespace && (rule.Service == discovery.Wildcard || rule.Service == service.Name)
			if covers && !yield(rule) {
				return
			}
		}
	}
}

// MayCall decides whether a workload may call a target, whose Service is nil if it does
// not exist. A caller with no egress rule for it is not told whether the Service exists.
func MayCall(caller *discovery.Workload, t tunnel.ServicePort, svc *discovery.Service) *refusal.Error {
	var named, allowed bool
	for rule := range rulesFor(caller, ServiceKey(t)) {
		named = true
		allowed = allowed || len(rule.Ports) == 0 || t.Port == somePort || slices.Contains(rule.Ports, int32(t.Port))
	}
	switch {
	case !named:
		return refusal.New(refusal.Forbidden, "%s may not call %s: add it to spec.egress", caller.Key, ServiceKey(t))
	case !allowed:
		return refusal.New(refusal.Forbidden, "%s may not call %s on port %d: add the port to its rule in spec.egress", caller.Key, ServiceKey(t), t.Port)
	case t.Namespace == caller.Namespace:
		return nil
	case svc == nil:
		return noService(t)
	case !svc.Consent.TakesCallsFrom(caller.Namespace):
		return refusal.New(refusal.Forbidden, "Service %s does not take calls from %s: add %q to its annotation %s",
			svc.Key, caller.Key, caller.Namespace, v1alpha1.AnnotationRemoteCallers)
	}
	return nil
}

// Listed returns the destination of a target that names a port in its Service's spec. The Service may be nil.
func Listed(t tunnel.ServicePort, svc *discovery.Service) (Destination, *refusal.Error) {
	switch {
	case svc == nil:
		return Destination{}, noService(t)
	case svc.ExternalName != "":
		return Destination{}, refusal.New(refusal.Forbidden, "Service %s is an ExternalName, which has no endpoints: call the name that it stands for", svc.Key)
	}
	protocol := plan.KubeProtocol(t.Protocol)
	for _, p := range svc.Ports {
		if p.Port == t.Port && p.Protocol == protocol {
			return Destination{Service: svc, Port: p, Host: t.Host}, nil
		}
	}
	return Destination{}, refusal.New(refusal.NoPort,
		"Service %s has no %s port %d (%s): call one of its ports", svc.Key, protocol, t.Port, svc.DescribePorts())
}

// destinationOf is [Listed] for a workload's call. That may also use the ports that a pod would
// dial, where the name leads a pod straight to an endpoint.
func destinationOf(m *discovery.Mirror, caller *discovery.Workload, t tunnel.ServicePort, svc *discovery.Service) (Destination, *refusal.Error) {
	d, refused := Listed(t, svc)
	if refused == nil || refused.Reason != refusal.NoPort || !svc.Headless && t.Host == "" {
		return d, refused
	}
	for _, s := range m.SlicesOf(svc.Key) {
		for p := range portsLeadingTo(svc, s, t.Port, t.Protocol) {
			return Destination{Service: svc, Port: p, Host: t.Host}, nil
		}
	}
	if mayCallUnlisted(caller, svc, t.Port) {
		return Destination{Service: svc, Port: unlistedPort(t.Port, t.Protocol), Host: t.Host, Unlisted: true}, nil
	}
	if svc.Headless && svc.Namespace == caller.Namespace {
		refused.Message += ", or name this one in the ports of its rule in spec.egress"
	}
	return d, refused
}

// mayCallUnlisted decides on a port of a headless Service's pods that the Service does not list.
// A rule without ports, and another namespace's consent, cover only the listed ones, if there are any.
func mayCallUnlisted(caller *discovery.Workload, svc *discovery.Service, port uint16) bool {
	if !svc.Headless || len(svc.Ports) == 0 {
		return svc.Headless
	}
	for rule := range rulesFor(caller, svc.Key) {
		if svc.Namespace == caller.Namespace && slices.Contains(rule.Ports, int32(port)) {
			return true
		}
	}
	return false
}

func unlistedPort(number uint16, protocol tunnel.Protocol) discovery.ServicePort {
	return discovery.ServicePort{Port: number, Protocol: plan.KubeProtocol(protocol)}
}

// portsLeadingTo yields the ports of a Service that have this target port on the endpoints of a slice.
func portsLeadingTo(svc *discovery.Service, s *discovery.Slice, target uint16, protocol tunnel.Protocol) iter.Seq[discovery.ServicePort] {
	return func(yield func(discovery.ServicePort) bool) {
		for _, p := range svc.Ports {
			number, listed := slicePort(s, p.Name, p.Protocol)
			if listed && !s.Ours && number == target && p.Protocol == plan.KubeProtocol(protocol) && !yield(p) {
				return
			}
		}
	}
}

func noService(t tunnel.ServicePort) *refusal.Error {
	return refusal.New(refusal.NoService,
		"there is no Service %s: check the name, and that the gateway watches its namespace", ServiceKey(t))
}
