package route

import (
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// IsHTTP reports whether it is either version.
func (p Protocol) IsHTTP() bool { return p == HTTP1 || p == HTTP2 }

// ByIstio reports whether istiod's routes decide where a workload's calls to a destination go, if those are HTTP.
// They do not if the caller has chosen the endpoint, or if the Service's waypoint applies them. The caller may be nil.
func ByIstio(m *discovery.Mirror, caller *discovery.Workload, d Destination) bool {
	if caller == nil || caller.Spec.Routing != v1alpha1.RoutingIstio || d.OneEndpoint() || d.Unlisted || !d.Port.IsTCP() {
		return false
	}
	waypoint, refused := waypointOf(m, d.Service)
	return waypoint == nil && refused == nil
}
