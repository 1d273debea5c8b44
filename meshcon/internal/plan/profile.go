package plan

import (
	"slices"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// Profile is what a workload's agents are told of it.
func Profile(w *discovery.Workload, clusterDomain string) tunnel.Profile {
	p := tunnel.Profile{ClusterDomain: clusterDomain, Namespaces: []string{w.Namespace}}
	for _, rule := range w.Spec.Egress {
		if rule.Namespace != "" && !slices.Contains(p.Namespaces, rule.Namespace) {
			p.Namespaces = append(p.Namespaces, rule.Namespace)
		}
	}
	for _, port := range w.Spec.Ports {
		p.Ports = append(p.Ports, tunnel.DeclaredPort{Name: port.Name, Number: uint16(port.Port), Protocol: PortOf(port).Protocol})
	}
	return p
}
