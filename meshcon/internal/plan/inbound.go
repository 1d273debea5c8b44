package plan

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
)

// UnhonouredInbound lists the settings of a workload's Service that do not hold for it as they
// would for a pod. The gateway's pod IPs may be left out, if they are not known.
func UnhonouredInbound(w *discovery.Workload, svc *discovery.Service, gateway []netip.Addr) []Unhonoured {
	var found []Unhonoured
	note := func(set bool, field, effect string) {
		if set {
			found = append(found, Unhonoured{field, effect})
		}
	}
	for i, p := range svc.Ports {
		field, lost := fmt.Sprintf("spec.ports[%d].protocol", i), fmt.Sprintf(", so calls to %d/%s never reach it", p.Port, p.Protocol)
		note(p.Protocol == corev1.ProtocolSCTP, field, "only TCP and UDP are carried"+lost)
		note(p.Protocol == corev1.ProtocolUDP && w.InMesh(), field, "Istio carries only TCP"+lost)
	}
	t := svc.Traffic
	note(t.PublishNotReady, "spec.publishNotReadyAddresses", "an instance gets calls only while it is ready")
	if w.InMesh() {
		const nowhere = "its WorkloadEntry is on no node and in no zone, so Istio cannot count it as near any caller"
		note(t.InternalLocal, "spec.internalTrafficPolicy", nowhere)
		note(t.Distribution != "", "spec.trafficDistribution", nowhere)
		return found
	}
	note(t.InternalLocal, "spec.internalTrafficPolicy", "only pods on a node with a gateway replica that has its tunnel can reach it")
	note(t.ExternalLocal, "spec.externalTrafficPolicy",
		"outside calls reach it only through a node with a gateway replica that has its tunnel, and the app does not see the caller's address")
	note(t.Distribution != "" && !slices.Contains(zoneDistributions, t.Distribution), "spec.trafficDistribution", "its endpoints get no hints for this value")
	for _, f := range svc.Families {
		has := slices.ContainsFunc(gateway, func(addr netip.Addr) bool { return family(addr) == f })
		note(len(gateway) > 0 && !has, "spec.ipFamilies", fmt.Sprintf("the gateway has no %s address, so calls over %[1]s never reach it", f))
	}
	return found
}

// zoneDistributions are the values of trafficDistribution that ask for a zone hint. The first is the older name of the second.
var zoneDistributions = []string{"PreferClose", corev1.ServiceTrafficDistributionPreferSameZone, corev1.ServiceTrafficDistributionPreferSameNode}

// place says where an endpoint is. It also gives the hints that the Service asks for, since
// kube-proxy ignores all hints of a Service while one ready endpoint has none.
func place(e *discoveryv1.Endpoint, self Replica, t discovery.Traffic) {
	var hints discoveryv1.EndpointHints
	if self.Node != "" {
		e.NodeName = &self.Node
		if t.Distribution == corev1.ServiceTrafficDistributionPreferSameNode {
			hints.ForNodes, e.Hints = []discoveryv1.ForNode{{Name: self.Node}}, &hints
		}
	}
	if self.Zone != "" {
		e.Zone = &self.Zone
		if t.TopologyAware || slices.Contains(zoneDistributions, t.Distribution) {
			hints.ForZones, e.Hints = []discoveryv1.ForZone{{Name: self.Zone}}, &hints
		}
	}
}
