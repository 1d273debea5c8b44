package plan

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
)

// An Unhonoured is a setting of a Service that holds for a pod's calls and not for a workload's.
type Unhonoured struct {
	// Field is its path in the Service, and Effect what happens to a workload's call.
	Field, Effect string
}

func (u Unhonoured) String() string { return u.Field + ": " + u.Effect }

// UnhonouredOutbound lists what a call from a workload does not honour of a Service.
func UnhonouredOutbound(svc *discovery.Service) []Unhonoured {
	var found []Unhonoured
	note := func(set bool, field, effect string) {
		if set {
			found = append(found, Unhonoured{field, effect})
		}
	}
	// Pods dial the endpoints of a headless Service themselves, so they ignore these three too.
	if t := svc.Traffic; !svc.Headless {
		const anyZone = "a workload is in no zone and on no node, so its calls go to any ready endpoint"
		note(t.InternalLocal, "spec.internalTrafficPolicy", "a workload is on no node, so its calls go to endpoints on any node")
		note(t.Distribution != "", "spec.trafficDistribution", anyZone)
		note(t.TopologyAware, "the annotation "+corev1.AnnotationTopologyMode, anyZone)
	}
	note(svc.Traffic.HasExternalIPs, "spec.externalIPs", "the gateway does not carry calls to these addresses, so call the Service by name")
	for i, p := range svc.Ports {
		note(p.Protocol == corev1.ProtocolSCTP, fmt.Sprintf("spec.ports[%d].protocol", i), fmt.Sprintf("only TCP and UDP are carried, so a workload cannot call %d/%s", p.Port, p.Protocol))
	}
	return found
}
