package plan

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// Replica is one gateway process.
type Replica struct {
	Name string
	// Addrs are its pod IPs, at most one of each family.
	Addrs []netip.Addr
	// Node and Zone are where it runs. Either is empty if that is not known.
	Node, Zone string
}

// Offer is what one replica serves of a workload.
type Offer struct {
	// Listeners are the replica's port numbers, by declared port.
	Listeners map[tunnel.Port]uint16
	// Terminating endpoints get traffic only while no other is ready.
	Terminating bool
	// Home is the namespace of the replica's Pod.
	Home string
	// Owner, if set, owns the slices in place of their workload.
	Owner *metav1.OwnerReference
}

// Slices returns a replica's EndpointSlices for a workload: one for each
// address family that it shares with the Service.
func Slices(self Replica, w *discovery.Workload, svc *discovery.Service, b Binding, offer Offer) []*discoveryv1.EndpointSlice {
	var ports []discoveryv1.EndpointPort
	for _, p := range b.Ports {
		if n, ok := offer.Listeners[p.Declared]; ok {
			port := discoveryv1.EndpointPort{Name: &p.OnService, Port: new(int32(n)), Protocol: new(KubeProtocol(p.Declared.Protocol))}
			if p.AppProtocol != "" {
				port.AppProtocol = &p.AppProtocol
			}
			ports = append(ports, port)
		}
	}
	var out []*discoveryv1.EndpointSlice
	for _, addr := range self.Addrs {
		if len(ports) == 0 || !slices.Contains(svc.Families, family(addr)) {
			continue
		}
		slice := &discoveryv1.EndpointSlice{
			TypeMeta: metav1.TypeMeta{APIVersion: discoveryv1.SchemeGroupVersion.String(), Kind: "EndpointSlice"},
			ObjectMeta: metav1.ObjectMeta{
				Namespace: svc.Namespace,
				Name:      sliceName(self.Name, w.Key, svc.Name, family(addr)),
				Labels: map[string]string{
					discoveryv1.LabelServiceName: svc.Name,
					discoveryv1.LabelManagedBy:   v1alpha1.ManagedBy,
					v1alpha1.LabelGateway:        self.Name,
					v1alpha1.LabelWorkload:       w.Name,
				},
				OwnerReferences: []metav1.OwnerReference{OwnerReference(w)},
			},
			AddressType: discoveryv1.AddressType(family(addr)),
			Ports:       ports,
			// Istio reads a missing condition differently from the API, so all three
			// are written. A targetRef would make ambient Istio ignore the port.
			Endpoints: []discoveryv1.Endpoint{{
				Addresses:  []string{addr.String()},
				Conditions: discoveryv1.EndpointConditions{Ready: new(!offer.Terminating), Serving: new(true), Terminating: &offer.Terminating},
			}},
		}
		if b.ByEntry { // an owner in another namespace would get it deleted
			slice.Labels[v1alpha1.LabelWorkloadNamespace] = w.Namespace
			slice.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: svc.Name, UID: svc.UID}}
		}
		if b.ByEntry && len(svc.Selector) > 0 {
			// This hides the endpoint from ztunnel: Istio leaves one with a targetRef to the Pod
			// of that UID. With the UID, it would add the replica's Pod to the Service.
			slice.Endpoints[0].TargetRef = &corev1.ObjectReference{Kind: "Pod", Namespace: offer.Home, Name: self.Name}
		}
		if offer.Owner != nil {
			slice.OwnerReferences = []metav1.OwnerReference{*offer.Owner}
		}
		place(&slice.Endpoints[0], self, svc.Traffic)
		out = append(out, slice)
	}
	return out
}

// IsSliceOf reports whether [Slices] could return a slice of this name.
func IsSliceOf(self Replica, w *discovery.Workload, svc *discovery.Service, slice discovery.Key) bool {
	return slice.Namespace == svc.Namespace && slices.ContainsFunc(self.Addrs, func(addr netip.Addr) bool {
		return slices.Contains(svc.Families, family(addr)) && slice.Name == sliceName(self.Name, w.Key, svc.Name, family(addr))
	})
}

// Backs reports whether one of a workload's slices is for the Service that it has now.
func Backs(w *discovery.Workload, s *discovery.Slice) bool {
	return s.ForEntry == w.InMesh() && (s.ForEntry || s.Service == w.Service().Name)
}

// sliceName is the same on every attempt, so that a write made twice makes one slice.
func sliceName(replica string, workload discovery.Key, service string, f corev1.IPFamily) string {
	sum := sha256.Sum256([]byte(replica + "/" + workload.String()))
	return fmt.Sprintf("%s-%x-%s", service, sum[:5], strings.ToLower(string(f)))
}

// SliceInShape reports whether writing want would change nothing. Every write
// reaches every node, so those are skipped.
func SliceInShape(have *discovery.Slice, want *discoveryv1.EndpointSlice) bool {
	w := discovery.TrimSlice(want)
	return have != nil && have.Owner == w.Owner && have.OwnerUID == w.OwnerUID && have.Service == w.Service && have.Gateway == w.Gateway &&
		have.Workload == w.Workload && have.Topology == w.Topology && slices.Equal(have.Ports, w.Ports) && slices.Equal(have.Endpoints, w.Endpoints)
}
