package discovery

import (
	"maps"
	"slices"

	"istio.io/api/annotation"
	"istio.io/api/label"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// Istio's labels for how a workload is reached, and the values that we read and write.
const (
	LabelTLSMode = "security.istio.io/tlsMode"
	LabelTunnel  = "networking.istio.io/tunnel"

	tlsModeIstio = "istio"
	tunnelHBONE  = "http"
)

// PodMesh is how a Pod takes part in an Istio mesh. It may speak both protocols.
type PodMesh struct {
	Sidecar, HBONE bool
	// Labels are what its policies and subsets select.
	Labels labels.Set
}

// Waypoint is what the labels of a Service or a Namespace say of waypoints.
type Waypoint struct {
	// Use names the waypoint that callers must go through. Its name may be "none", and its namespace empty.
	Use Key
	// Is marks a waypoint's own Service, and For the traffic that it takes.
	Is  bool
	For string
}

func trimPodMesh(in *corev1.Pod) *PodMesh {
	mesh := PodMesh{
		Sidecar: in.Labels[LabelTLSMode] == tlsModeIstio,
		HBONE:   in.Annotations[annotation.AmbientRedirection.Name] == "enabled" || in.Labels[LabelTunnel] == tunnelHBONE,
		Labels:  in.Labels,
	}
	if !mesh.Sidecar && !mesh.HBONE {
		return nil
	}
	return &mesh
}

func trimWaypoint(in metav1.Object) Waypoint {
	l := in.GetLabels()
	return Waypoint{
		Use: Key{Namespace: l[label.IoIstioUseWaypointNamespace.Name], Name: l[label.IoIstioUseWaypoint.Name]},
		Is:  l[label.GatewayManaged.Name] == "istio.io-mesh-controller",
		For: l[label.IoIstioWaypointFor.Name],
	}
}

// InMesh reports whether callers reach the workload by a WorkloadEntry.
func (w *Workload) InMesh() bool {
	return w.Spec.Registration == v1alpha1.RegistrationWorkloadEntry && len(w.Spec.Ports) > 0
}

// EntryLabels are those of the workload's WorkloadEntry. Ours win over spec.labels.
func (w *Workload) EntryLabels() labels.Set {
	return labels.Merge(w.Spec.Labels, labels.Set{v1alpha1.LabelWorkload: w.Name, LabelEntry: w.Name, LabelTunnel: tunnelHBONE, LabelTLSMode: tlsModeIstio})
}

// Selects reports whether a Service selects a workload's WorkloadEntry, as it would a Pod.
// The entry Service does not count: it is the entry's own address, and no way to it.
func (s *Service) Selects(w *Workload) bool {
	return s.Namespace == w.Namespace && len(s.Selector) > 0 && !s.IsEntry() && s.Type != corev1.ServiceTypeExternalName &&
		w.InMesh() && s.Selector.AsSelectorPreValidated().Matches(w.EntryLabels())
}

// A term is one label in one namespace. A Service is indexed by one term of its
// selector and a workload by all of its own, so they meet if it selects it.
type term struct{ namespace, key, value string }

func (s *Service) terms() []term {
	if len(s.Selector) == 0 {
		return nil
	}
	key := slices.Min(slices.Collect(maps.Keys(s.Selector)))
	return []term{{s.Namespace, key, s.Selector[key]}}
}

func (w *Workload) terms() (terms []term) {
	if w.InMesh() {
		for key, value := range w.EntryLabels() {
			terms = append(terms, term{w.Namespace, key, value})
		}
	}
	return terms
}

// SelectedBy returns the workloads whose entries a Service selects.
func (m *Mirror) SelectedBy(s *Service) (selected []*Workload) {
	for _, t := range s.terms() {
		for _, w := range find(m, m.workloadsByTerm, t) {
			if s.Selects(w) {
				selected = append(selected, w)
			}
		}
	}
	return selected
}

// Selecting returns the Services that select a workload's entry.
func (m *Mirror) Selecting(w *Workload) (services []*Service) {
	for _, t := range w.terms() {
		for _, s := range find(m, m.servicesByTerm, t) {
			if s.Selects(w) {
				services = append(services, s)
			}
		}
	}
	return services
}
