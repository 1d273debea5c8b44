package plan

import (
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"istio.io/api/annotation"
	"istio.io/api/label"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// An EntryService is what one should be.
//
// ztunnel takes an address for a Service's before it takes it for a workload's, and ignores exportTo. So when
// an ambient pod dials the entry's address, the entry must be that Service's only endpoint in ztunnel's eyes.
// That needs a selector, which works only in the workload's namespace, and slices that ztunnel is not told of.
type EntryService struct {
	Workload  *discovery.Workload
	Entry     Entry
	Namespace string
	// Selects is false for one in the form that older replicas know, in the gateway's namespace.
	Selects bool
}

// WantedEntryService returns the one that a workload should have. It keeps the older form while an older replica runs.
func WantedEntryService(m *discovery.Mirror, home string, w *discovery.Workload) EntryService {
	want := EntryService{Workload: w, Entry: EntryOf(m, w), Namespace: w.Namespace, Selects: true}
	if slices.ContainsFunc(m.Replicas(), func(r *discovery.Replica) bool { return r.Older }) {
		return want.In(home, home)
	}
	return want
}

// In returns the same in another namespace.
func (e EntryService) In(namespace, home string) EntryService {
	e.Namespace, e.Selects = namespace, namespace != home
	return e
}

func (e EntryService) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: e.Namespace, Name: discovery.EntryServiceName(e.Workload.Key)}
}

// New returns the Service to create, for a gateway with these addresses.
func (e EntryService) New(gateway []netip.Addr) *corev1.Service {
	svc := &corev1.Service{ObjectMeta: e.meta()}
	setFamilies(svc, gateway)
	e.Shape(svc)
	return svc
}

// Shape sets the fields that are meshcon's.
func (e EntryService) Shape(svc *corev1.Service) {
	metav1.SetMetaDataLabel(&svc.ObjectMeta, LabelManagedBy, v1alpha1.ManagedBy)
	metav1.SetMetaDataLabel(&svc.ObjectMeta, v1alpha1.LabelWorkload, e.Workload.Name)
	metav1.SetMetaDataLabel(&svc.ObjectMeta, v1alpha1.LabelWorkloadNamespace, e.Workload.Namespace)
	// If sidecars knew it as a Service, they would bypass kube-proxy and lose the entry's identity.
	metav1.SetMetaDataAnnotation(&svc.ObjectMeta, annotation.NetworkingExportTo.Name, "~")

	svc.Spec.Type, svc.Spec.ExternalName, svc.Spec.Selector = corev1.ServiceTypeClusterIP, "", nil
	svc.OwnerReferences = slices.DeleteFunc(svc.OwnerReferences, discovery.IsWorkload)
	if e.Selects { // an owner in another namespace would get it deleted
		svc.OwnerReferences = append(svc.OwnerReferences, OwnerReference(e.Workload))
		svc.Spec.Selector = map[string]string{discovery.LabelEntry: e.Workload.Name}
		// It is a workload's address, which the namespace's waypoint for Services must not claim.
		metav1.SetMetaDataLabel(&svc.ObjectMeta, label.IoIstioUseWaypoint.Name, "none")
	}
	// The target is the declared port, which ztunnel asks the agent for. kube-proxy goes by the slices' ports.
	port := func(number uint16, declared int32) corev1.ServicePort {
		return corev1.ServicePort{Name: EntryPortName(number), Port: int32(number), TargetPort: intstr.FromInt32(declared), Protocol: corev1.ProtocolTCP}
	}
	svc.Spec.Ports = []corev1.ServicePort{port(mtls.HBONEPort, mtls.HBONEPort)}
	for _, number := range slices.Sorted(maps.Keys(e.Entry.Targets)) {
		svc.Spec.Ports = append(svc.Spec.Ports, port(number, e.Entry.Targets[number].Port))
	}
}

// InShape reports whether [EntryService.Shape] would change nothing that routing depends on.
func (e EntryService) InShape(have *discovery.Service) bool {
	shaped := &corev1.Service{ObjectMeta: e.meta()}
	e.Shape(shaped)
	want := discovery.TrimService(shaped)
	return have.EntryFor == want.EntryFor && have.Owner == want.Owner && have.ExportTo == want.ExportTo && have.Type == want.Type &&
		(!e.Selects || have.Waypoint.Use.Name == want.Waypoint.Use.Name) && maps.Equal(have.Selector, want.Selector) && slices.Equal(have.Ports, want.Ports)
}

// EntryPortName names a port of an entry Service.
func EntryPortName(number uint16) string { return "tcp-" + strconv.Itoa(int(number)) }

// Published returns the Services that a workload's slices belong to, and the ports that they hold.
// For one in the mesh those are its entry Services, which all have one name.
func Published(m *discovery.Mirror, w *discovery.Workload) ([]*discovery.Service, Binding) {
	svc := m.Service(w.Service())
	if svc == nil { // until it is there, nobody knows whose it will be
		return nil, Binding{}
	}
	b, _ := Bind(w, svc) // the leader reports that problem
	if !b.ByEntry {
		return []*discovery.Service{svc}, b
	}
	services := m.EntryServicesOf(w.Key)
	if len(services) == 0 {
		return nil, Binding{}
	}
	for _, entrySvc := range services {
		for _, p := range entrySvc.Ports {
			_, bound := b.Declared(p.Name)
			if listener, ok := b.Declared(EntryPortName(uint16(p.TargetPort.IntVal))); ok && !bound {
				b.Ports = append(b.Ports, BoundPort{Declared: listener, OnService: p.Name})
			}
		}
	}
	return services, b
}

// Listeners returns the ports to listen for, given the declared ports that instances serve.
func (b Binding) Listeners(served []tunnel.Port) (listeners []tunnel.Port) {
	for _, port := range served {
		port.Mesh = b.ByEntry
		if b.Serves(port) {
			listeners = append(listeners, port)
		}
	}
	if b.ByEntry && len(listeners) > 0 {
		listeners = append(listeners, tunnel.HBONEPort)
	}
	return listeners
}
