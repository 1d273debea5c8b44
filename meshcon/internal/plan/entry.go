package plan

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// Entry is how Istio will lead the Services that select a workload to its ports.
type Entry struct {
	// Ports is the WorkloadEntry's own table, from names to declared port numbers.
	Ports map[string]uint32
	// Targets gives the declared port behind each number that callers dial on the entry Service.
	Targets map[uint16]v1alpha1.Port
	Routes  []EntryRoute
	// Mismatches describe the Service ports that lead nowhere, or not where they should.
	Mismatches []string
}

// EntryRoute leads a Service's port to a declared port.
type EntryRoute struct {
	Service *discovery.Service
	From    discovery.ServicePort
	To      v1alpha1.Port
}

// EntryOf works out a workload's entry from the Services that select it.
//
// Istio looks up a Service port's named target, or else its name, in the entry's
// table, and failing that dials its target number. All Services share that table,
// and it cannot hold an unnamed port, whose number the entry Service must translate.
func EntryOf(m *discovery.Mirror, w *discovery.Workload) Entry {
	e := Entry{Ports: map[string]uint32{}, Targets: map[uint16]v1alpha1.Port{}}
	for _, p := range w.Spec.Ports {
		e.Ports[p.Name], e.Targets[uint16(p.Port)] = uint32(p.Port), p
	}
	services := m.Selecting(w)
	slices.SortFunc(services, func(a, b *discovery.Service) int { return cmp.Compare(a.Name, b.Name) })
	each := func(visit func(*discovery.Service, discovery.ServicePort)) {
		for _, svc := range services {
			for _, p := range svc.Ports {
				if p.IsTCP() {
					visit(svc, p)
				}
			}
		}
	}

	each(func(_ *discovery.Service, p discovery.ServicePort) {
		meant, ok := meantPort(w, p)
		switch name, number := tableName(p), uint16(p.TargetPort.IntVal); {
		case !ok:
		case name != "":
			e.Ports[name] = cmp.Or(e.Ports[name], uint32(meant.Port))
		case number != mtls.HBONEPort:
			e.Targets[number] = cmp.Or(e.Targets[number], meant)
		}
	})
	each(func(svc *discovery.Service, p discovery.ServicePort) {
		to, routed := e.Targets[cmp.Or(uint16(e.Ports[tableName(p)]), uint16(p.TargetPort.IntVal))]
		if routed {
			e.Routes = append(e.Routes, EntryRoute{Service: svc, From: p, To: to})
		}
		switch meant, ok := meantPort(w, p); {
		case !routed:
			e.Mismatches = append(e.Mismatches, fmt.Sprintf(
				"Service %s selects it, but its port %d matches none of spec.ports: declare a port of the same name or number", svc.Key, p.Port))
		case ok && meant != to:
			e.Mismatches = append(e.Mismatches, fmt.Sprintf(
				"port %d of Service %s leads to %s and not to %s, since Istio goes by the name %q alone: rename it", p.Port, svc.Key, to.Name, meant.Name, tableName(p)))
		}
	})
	return e
}

func tableName(p discovery.ServicePort) string {
	if p.TargetPort.Type == intstr.String {
		return p.TargetPort.StrVal
	}
	return p.Name
}

// meantPort matches a Service port by name, or else by number; in each case its target's goes first.
func meantPort(w *discovery.Workload, sp discovery.ServicePort) (v1alpha1.Port, bool) {
	for _, matches := range []func(v1alpha1.Port) bool{
		func(p v1alpha1.Port) bool { return p.Name == sp.TargetPort.StrVal },
		func(p v1alpha1.Port) bool { return p.Name == sp.Name },
		func(p v1alpha1.Port) bool { return p.Port == sp.TargetPort.IntVal },
		func(p v1alpha1.Port) bool { return p.Port == int32(sp.Port) },
	} {
		if i := slices.IndexFunc(w.Spec.Ports, matches); i >= 0 {
			return w.Spec.Ports[i], true
		}
	}
	return v1alpha1.Port{}, false
}

// Authorities returns the declared port's name for each HOST:PORT by which a
// caller may ask for the workload.
func (e Entry) Authorities(entryServices []*discovery.Service, clusterDomain string) map[string]string {
	routes := map[string]string{}
	for _, r := range e.Routes {
		routes[HostPort(ServiceHost(r.Service.Key, clusterDomain), r.From.Port)] = r.To.Name
		for _, ip := range r.Service.ClusterIPs {
			routes[HostPort(ip.String(), r.From.Port)] = r.To.Name
		}
	}
	for _, entrySvc := range entryServices {
		for number, port := range e.Targets {
			for _, ip := range entrySvc.ClusterIPs {
				routes[HostPort(ip.String(), number)] = port.Name
			}
		}
	}
	return routes
}

// ServiceHost is a Service's full name.
func ServiceHost(service discovery.Key, clusterDomain string) string {
	return service.Name + "." + service.Namespace + ".svc." + clusterDomain
}

// HostPort is a host and a port as one authority.
func HostPort(host string, port uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// bindEntry is [Bind] for a workload in the mesh. No slice is added to its
// Service, so that one needs no annotation: its selector is its consent.
func bindEntry(w *discovery.Workload, svc *discovery.Service) (Binding, *Problem) {
	b := Binding{Joined: svc != nil && svc.Owner.Name != w.Name, ByEntry: true}
	if b.Joined && !svc.Selects(w) {
		return Binding{}, problemf(v1alpha1.ReasonServiceConflict,
			"Service %s exists and does not select this workload: make spec.labels match its selector (%s), or choose another spec.serviceName",
			svc.Key, cmp.Or(svc.Selector.String(), "it has none"))
	}
	b.Ports = []BoundPort{{Declared: tunnel.HBONEPort, OnService: EntryPortName(mtls.HBONEPort)}}
	for _, p := range w.Spec.Ports {
		if p.Port == mtls.HBONEPort {
			return Binding{}, problemf(v1alpha1.ReasonPortMismatch, "port %d is Istio's own: give %s another number in spec.ports", p.Port, p.Name)
		}
		b.Ports = append(b.Ports, BoundPort{Declared: tunnel.Port{Name: p.Name, Mesh: true}, OnService: EntryPortName(uint16(p.Port))})
	}
	return b, nil
}

// InstanceState corrects the state that an instance reports. In the mesh, it is
// not ready until it has the workload's certificate.
func InstanceState(w *discovery.Workload, said tunnel.State) tunnel.State {
	id := said.Mesh.Identity
	if w.InMesh() && said.Ready && (id.Namespace != w.Namespace || id.ServiceAccount != w.Spec.ServiceAccountName) {
		said.Ready, said.Reason = false, cmp.Or(said.Mesh.Problem, "it has no Istio certificate yet")
	}
	return said
}

// EntryWeight is the weight of a workload's entry, given live replicas' slices. At
// zero there must be no entry. A replica that is draining keeps it up, while its
// agents move; an agent that is draining does not, unless the Service is its machine's own.
func EntryWeight(w *discovery.Workload, published []*discovery.Slice) int32 {
	instances := readyInstances(w.Status.Gateways)
	for _, s := range published {
		if s.ForEntry && len(s.Endpoints) > 0 && (s.Endpoints[0].Ready || s.Endpoints[0].Serving && (instances > 0 || w.IsInstance())) {
			return max(instances, 1) // status lags behind the slices
		}
	}
	return 0
}
