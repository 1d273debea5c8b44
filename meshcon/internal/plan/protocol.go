package plan

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// KubeProtocol is a protocol as Services and EndpointSlices write it.
func KubeProtocol(p tunnel.Protocol) corev1.Protocol {
	if p == tunnel.UDP {
		return corev1.ProtocolUDP
	}
	return corev1.ProtocolTCP
}

// PortOf is a declared port, as callers outside a mesh reach it.
func PortOf(p v1alpha1.Port) tunnel.Port {
	if p.Protocol == v1alpha1.ProtocolUDP {
		return tunnel.Port{Name: p.Name, Protocol: tunnel.UDP}
	}
	return tunnel.Port{Name: p.Name}
}

func protocolOf(p v1alpha1.Port) corev1.Protocol { return KubeProtocol(PortOf(p).Protocol) }

// PortFlag is the flag with which an agent serves a declared port, for messages.
func PortFlag(p v1alpha1.Port) string {
	if p.Protocol == v1alpha1.ProtocolUDP {
		return "--port " + p.Name + "=PORT/udp"
	}
	return "--port " + p.Name + "=PORT"
}
