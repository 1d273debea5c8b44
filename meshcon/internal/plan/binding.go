// Package plan works out what the objects that meshcon writes should hold: Services,
// EndpointSlices, WorkloadEntries and status. It does no I/O, so every replica and
// every command comes to the same result from the same mirror.
package plan

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// Problem is why a workload's spec cannot be carried out, as its Accepted condition gives it.
type Problem struct {
	Reason  string
	Message string
}

func problemf(reason, format string, args ...any) *Problem {
	return &Problem{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Binding is how a workload's ports appear on its Service.
type Binding struct {
	// Joined is whether the Service is someone else's.
	Joined bool
	// ByEntry is whether callers come by a WorkloadEntry. Ports then ties the entry
	// Service's ports to mesh listeners, and the Service itself gets no slice.
	ByEntry bool
	Ports   []BoundPort
	// Unmatched are the declared ports that a joined Service lacks.
	Unmatched []string
}

// BoundPort ties a port of the Service to a declared port.
type BoundPort struct {
	Declared tunnel.Port
	// OnService is the port's name in the Service.
	OnService   string
	AppProtocol string
}

// Serves reports whether a declared port can be reached through the Service.
func (b Binding) Serves(declared tunnel.Port) bool {
	return slices.ContainsFunc(b.Ports, func(p BoundPort) bool { return p.Declared == declared })
}

// Declared returns the declared port behind a Service port's name.
func (b Binding) Declared(onService string) (tunnel.Port, bool) {
	i := slices.IndexFunc(b.Ports, func(p BoundPort) bool { return p.OnService == onService })
	if i < 0 {
		return tunnel.Port{}, false
	}
	return b.Ports[i].Declared, true
}

// Bind decides whether a workload may back its Service, which is nil if it has
// yet to be created. With a problem, the binding is empty.
func Bind(w *discovery.Workload, svc *discovery.Service) (Binding, *Problem) {
	if problem := instanceConflict(w, svc); problem != nil {
		return Binding{}, problem
	}
	switch {
	case w.InMesh():
		return bindEntry(w, svc)
	case len(w.Spec.Ports) == 0:
		return Binding{}, nil
	case svc == nil || svc.Owner.Name == w.Name:
		b := Binding{Ports: make([]BoundPort, len(w.Spec.Ports))}
		for i, p := range w.Spec.Ports {
			b.Ports[i] = BoundPort{Declared: PortOf(p), OnService: p.Name, AppProtocol: p.AppProtocol}
		}
		return b, nil
	case !svc.Consent.Accepts(w.Name):
		return Binding{}, problemf(v1alpha1.ReasonServiceConflict,
			"Service %s exists and does not accept this workload: add %q to its annotation %s, or choose another spec.serviceName",
			svc.Key, w.Name, v1alpha1.AnnotationAccept)
	case svc.Headless || svc.Type == corev1.ServiceTypeExternalName:
		return Binding{}, problemf(v1alpha1.ReasonServiceConflict,
			"Service %s is headless or an ExternalName, so it cannot translate ports: use a Service with a ClusterIP", svc.Key)
	}
	return join(w, svc)
}

// join matches each port of someone else's Service by name, or else by number, to a declared port of its protocol.
func join(w *discovery.Workload, svc *discovery.Service) (Binding, *Problem) {
	b := Binding{Joined: true}
	named := func(p v1alpha1.Port) bool {
		return slices.ContainsFunc(svc.Ports, func(sp discovery.ServicePort) bool { return sp.Name == p.Name && sp.Protocol == protocolOf(p) })
	}
	for _, sp := range svc.Ports {
		i := slices.IndexFunc(w.Spec.Ports, func(p v1alpha1.Port) bool { return p.Name == sp.Name && protocolOf(p) == sp.Protocol })
		if i < 0 {
			i = slices.IndexFunc(w.Spec.Ports, func(p v1alpha1.Port) bool {
				return p.Port == int32(sp.Port) && protocolOf(p) == sp.Protocol && !named(p)
			})
		}
		if i >= 0 {
			b.Ports = append(b.Ports, BoundPort{Declared: PortOf(w.Spec.Ports[i]), OnService: sp.Name, AppProtocol: sp.AppProtocol})
		}
	}
	if len(b.Ports) == 0 {
		return Binding{}, problemf(v1alpha1.ReasonPortMismatch,
			"no port in spec.ports has the protocol, and the name or the number, of a port of Service %s (%s): change one to match", svc.Key, svc.DescribePorts())
	}
	for _, p := range w.Spec.Ports {
		if !b.Serves(PortOf(p)) {
			b.Unmatched = append(b.Unmatched, p.Name)
		}
	}
	return b, nil
}
