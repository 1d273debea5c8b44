package plan

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// LabelManagedBy is the conventional label that names an object's manager.
const LabelManagedBy = discovery.LabelManagedBy

// NewService returns the Service to create for a workload. It has only the
// address families of the gateway's pod IPs, since another would have no endpoint.
func NewService(w *discovery.Workload, gateway []netip.Addr) *corev1.Service {
	svc := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: w.Service().Name}}
	setFamilies(svc, gateway)
	ShapeService(svc, w)
	return svc
}

func setFamilies(svc *corev1.Service, gateway []netip.Addr) {
	if len(gateway) > 1 {
		svc.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack)
	} else {
		svc.Spec.IPFamilies = []corev1.IPFamily{family(gateway[0])}
	}
}

// ShapeService sets the fields of an owned Service that are meshcon's, and
// leaves the rest, such as other people's labels and annotations.
//
// The workloads that share it become owners too, so that the garbage collector
// keeps it, and its ClusterIP, until the last of them has gone.
func ShapeService(svc *corev1.Service, w *discovery.Workload, sharers ...*discovery.Workload) {
	shared := sharedPorts(svc, w, sharers)
	svc.OwnerReferences = append(slices.DeleteFunc(svc.OwnerReferences, func(ref metav1.OwnerReference) bool {
		return discovery.IsWorkload(ref) || ref.Controller != nil && *ref.Controller
	}), OwnerReference(w))
	for _, sharer := range sharers {
		ref := OwnerReference(sharer)
		ref.Controller = nil
		svc.OwnerReferences = append(svc.OwnerReferences, ref)
	}
	metav1.SetMetaDataLabel(&svc.ObjectMeta, LabelManagedBy, v1alpha1.ManagedBy)
	metav1.SetMetaDataLabel(&svc.ObjectMeta, v1alpha1.LabelWorkload, w.Name)
	annotate(&svc.ObjectMeta, v1alpha1.AnnotationRemoteCallers, w.Consent.RemoteCallers)
	annotate(&svc.ObjectMeta, v1alpha1.AnnotationExpose, w.Consent.Expose)

	svc.Spec.Type, svc.Spec.ExternalName = corev1.ServiceTypeClusterIP, ""
	svc.Spec.Selector = nil
	if w.InMesh() { // an entry backs no Service without one
		svc.Spec.Selector = map[string]string{v1alpha1.LabelWorkload: w.Name}
	}
	svc.Spec.Ports = nil
	for _, p := range w.Spec.Ports {
		port := corev1.ServicePort{Name: p.Name, Port: p.Port, TargetPort: intstr.FromInt32(p.Port), Protocol: protocolOf(p)}
		if p.AppProtocol != "" {
			port.AppProtocol = &p.AppProtocol
		}
		svc.Spec.Ports = append(svc.Spec.Ports, port)
	}
	svc.Spec.Ports = append(svc.Spec.Ports, shared...)
}

// sharedPorts returns the ports of a Service that its owner does not declare, and a sharer serves.
func sharedPorts(svc *corev1.Service, w *discovery.Workload, sharers []*discovery.Workload) (shared []corev1.ServicePort) {
	for _, have := range svc.Spec.Ports {
		declares := func(w *discovery.Workload) bool {
			return slices.ContainsFunc(w.Spec.Ports, func(p v1alpha1.Port) bool {
				return protocolOf(p) == have.Protocol && (p.Name == have.Name || p.Port == have.Port)
			})
		}
		nameTaken := slices.ContainsFunc(w.Spec.Ports, func(p v1alpha1.Port) bool { return p.Name == have.Name })
		if have.Name != "" && !nameTaken && !declares(w) && slices.ContainsFunc(sharers, declares) {
			have.NodePort = 0
			shared = append(shared, have)
		}
	}
	return shared
}

// ServiceInShape reports whether [ShapeService] would change nothing that routing depends on.
func ServiceInShape(have *discovery.Service, w *discovery.Workload, sharers ...*discovery.Workload) bool {
	var shaped corev1.Service
	for _, p := range have.Ports {
		shaped.Spec.Ports = append(shaped.Spec.Ports, corev1.ServicePort{
			Name: p.Name, Port: int32(p.Port), TargetPort: p.TargetPort, Protocol: p.Protocol, AppProtocol: &p.AppProtocol,
		})
	}
	ShapeService(&shaped, w, sharers...)
	want := discovery.TrimService(&shaped)
	want.Consent.Accept = have.Consent.Accept // the user's to give
	return have.Owner == want.Owner && slices.Equal(have.Sharers, want.Sharers) && have.Type == want.Type && have.Consent == want.Consent &&
		slices.Equal(have.Ports, want.Ports) && have.Selector.String() == want.Selector.String()
}

// OwnerReference ties an object's life to a workload. It leaves out
// blockOwnerDeletion, which a strict cluster would refuse us.
func OwnerReference(w *discovery.Workload) metav1.OwnerReference {
	ref := metav1.OwnerReference{
		APIVersion: v1alpha1.SchemeGroupVersion.String(), Kind: "RemoteWorkload", Name: w.Name, UID: w.UID, Controller: new(true),
	}
	if w.IsInstance() {
		ref.Kind, ref.Name = "RemoteInstance", w.Instance.Machine
	}
	return ref
}

func annotate(meta *metav1.ObjectMeta, key, value string) {
	if value == "" {
		delete(meta.Annotations, key)
		return
	}
	metav1.SetMetaDataAnnotation(meta, key, value)
}

func family(addr netip.Addr) corev1.IPFamily {
	if addr.Is4() {
		return corev1.IPv4Protocol
	}
	return corev1.IPv6Protocol
}
