package plan

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"istio.io/api/annotation"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// EntryServiceName names a workload's entry Service: the Service, in the gateway's namespace, whose
// ClusterIP is the address in its WorkloadEntry. HBONE has no server name, so workloads cannot share one.
func EntryServiceName(workload discovery.Key) string {
	sum := sha256.Sum256([]byte(workload.String()))
	readable := strings.ReplaceAll(workload.Namespace+"-"+workload.Name, ".", "-")
	return fmt.Sprintf("relay-%.40s-%x", readable, sum[:8])
}

// NewEntryService returns the entry Service to create for a workload.
func NewEntryService(home string, workload discovery.Key, e Entry, gateway []netip.Addr) *corev1.Service {
	svc := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: home, Name: EntryServiceName(workload)}}
	setFamilies(svc, gateway)
	ShapeEntryService(svc, workload, e)
	return svc
}

// ShapeEntryService sets the fields of an entry Service that are meshcon's. It has no
// owner, since one in another namespace would get it deleted.
func ShapeEntryService(svc *corev1.Service, workload discovery.Key, e Entry) {
	metav1.SetMetaDataLabel(&svc.ObjectMeta, LabelManagedBy, v1alpha1.ManagedBy)
	metav1.SetMetaDataLabel(&svc.ObjectMeta, v1alpha1.LabelWorkload, workload.Name)
	metav1.SetMetaDataLabel(&svc.ObjectMeta, v1alpha1.LabelWorkloadNamespace, workload.Namespace)
	// If Istio knew it as a Service, callers would bypass kube-proxy and lose the entry's identity.
	metav1.SetMetaDataAnnotation(&svc.ObjectMeta, annotation.NetworkingExportTo.Name, "~")

	svc.Spec.Type, svc.Spec.ExternalName, svc.Spec.Selector = corev1.ServiceTypeClusterIP, "", nil
	// Without a selector Kubernetes ignores targetPort, so it can record the declared port.
	port := func(number uint16, declared int32) corev1.ServicePort {
		return corev1.ServicePort{Name: EntryPortName(number), Port: int32(number), TargetPort: intstr.FromInt32(declared), Protocol: corev1.ProtocolTCP}
	}
	svc.Spec.Ports = []corev1.ServicePort{port(mtls.HBONEPort, mtls.HBONEPort)}
	for _, number := range slices.Sorted(maps.Keys(e.Targets)) {
		svc.Spec.Ports = append(svc.Spec.Ports, port(number, e.Targets[number].Port))
	}
}

// EntryServiceInShape reports whether [ShapeEntryService] would change nothing that routing depends on.
func EntryServiceInShape(have *discovery.Service, workload discovery.Key, e Entry) bool {
	var shaped corev1.Service
	ShapeEntryService(&shaped, workload, e)
	want := discovery.TrimService(&shaped)
	return have.EntryFor == workload && have.ExportTo == want.ExportTo && have.Type == want.Type &&
		len(have.Selector) == 0 && slices.Equal(have.Ports, want.Ports)
}

// EntryPortName names a port of an entry Service.
func EntryPortName(number uint16) string { return "tcp-" + strconv.Itoa(int(number)) }

// Published returns the Service that a workload's slices belong to, which for
// one in the mesh is its entry Service, and the ports they hold. It is nil while there is none.
func Published(m *discovery.Mirror, w *discovery.Workload) (*discovery.Service, Binding) {
	svc := m.Service(w.Service())
	if svc == nil { // until it is there, nobody knows whose it will be
		return nil, Binding{}
	}
	b, _ := Bind(w, svc) // the leader reports that problem
	if !b.ByEntry {
		return svc, b
	}
	entrySvc := m.EntryServiceOf(w.Key)
	if entrySvc == nil {
		return nil, Binding{}
	}
	for _, rp := range entrySvc.Ports {
		declared := EntryPortName(uint16(rp.TargetPort.IntVal))
		if listener, ok := b.Declared(declared); ok && rp.Name != declared {
			b.Ports = append(b.Ports, BoundPort{Declared: listener, OnService: rp.Name})
		}
	}
	return entrySvc, b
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
