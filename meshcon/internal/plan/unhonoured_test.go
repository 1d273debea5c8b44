package plan

import (
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
)

// A new release of Kubernetes that adds a field fails this test, until someone decides what it means for a workload's calls.
func TestEachFieldOfAServiceIsHonouredOutboundOrReported(t *testing.T) {
	honoured := []string{
		"Type", "ExternalName", "Selector", "ClusterIP", "ClusterIPs", "IPFamilies", "IPFamilyPolicy", "PublishNotReadyAddresses", "SessionAffinity", "SessionAffinityConfig",
	}
	onlyForCallersFromOutside := []string{
		"ExternalTrafficPolicy", "HealthCheckNodePort", "AllocateLoadBalancerNodePorts", "LoadBalancerClass", "LoadBalancerIP", "LoadBalancerSourceRanges",
	}
	reported := map[string]struct {
		spec corev1.ServiceSpec
		want string
	}{
		"ExternalIPs":           {corev1.ServiceSpec{ExternalIPs: []string{"192.0.2.1"}}, "spec.externalIPs"},
		"InternalTrafficPolicy": {corev1.ServiceSpec{InternalTrafficPolicy: new(corev1.ServiceInternalTrafficPolicyLocal)}, "spec.internalTrafficPolicy"},
		"TrafficDistribution":   {corev1.ServiceSpec{TrafficDistribution: new("PreferSameZone")}, "spec.trafficDistribution"},
		"Ports":                 {corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 53, Protocol: corev1.ProtocolSCTP}}}, "spec.ports[0].protocol"},
	}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[corev1.ServiceSpec]()) {
		c, isReported := reported[field.Name]
		if !isReported && !slices.Contains(honoured, field.Name) && !slices.Contains(onlyForCallersFromOutside, field.Name) {
			t.Errorf("nothing says what %s means for a workload's calls", field.Name)
		}
		c.spec.Ports = append(c.spec.Ports, corev1.ServicePort{Port: 80, Protocol: corev1.ProtocolTCP})
		got := UnhonouredOutbound(discovery.TrimService(&corev1.Service{Spec: c.spec}))
		if isReported && (len(got) != 1 || got[0].Field != c.want) || !isReported && len(got) > 0 {
			t.Errorf("%s: got %v, want %q", field.Name, got, c.want)
		}
	}
}
