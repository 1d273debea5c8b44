package plan

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// KubeProtocol is a protocol as Services and EndpointSlices write it.
func KubeProtocol(p tunnel.Protocol) corev1.Protocol {
	if p == tunnel.UDP {
		return corev1.ProtocolUDP
	}
	return corev1.ProtocolTCP
}
