package mesh

import (
	"fmt"
	"strings"
)

// FollowRoutes returns a local address at which Envoy routes requests as the sidecar of a Pod in a namespace would.
// It takes the routes for a port, and the endpoints of the clusters, from istiod itself, and calls those in plaintext.
func (e *Envoy) FollowRoutes(namespace string, port int, clusters ...string) (addr string) {
	const ads = `{ads: {}, resource_api_version: V3}`
	istiod := e.cluster(e.mesh.Istiod.Pod.Addr(xdsPort), http2Options)
	e.bootstrap = fmt.Sprintf(`node: {id: "sidecar~192.0.2.9~envoy.%s~%[1]s.svc.cluster.local", cluster: envoy,
			metadata: {NAMESPACE: %[1]s, CLUSTER_ID: Kubernetes, ISTIO_VERSION: "1.31.0"}},
		dynamic_resources: {ads_config: {api_type: GRPC, transport_api_version: V3, grpc_services: [{envoy_grpc: {cluster_name: %s}}]}},`, namespace, istiod)
	for _, name := range clusters {
		e.clusters = append(e.clusters, fmt.Sprintf(`{name: %q, type: EDS, connect_timeout: 20s, eds_cluster_config: {eds_config: %s}}`, name, ads))
	}
	addr = e.mesh.Loopback()
	e.listen(addr, fmt.Sprintf(`{filters: [%s]}`, httpProxy(fmt.Sprintf(`rds: {route_config_name: "%d", config_source: %s}`, port, ads), "fault.v3.HTTPFault")))
	return addr
}

// A Share is the weight of an endpoint in a split.
type Share struct {
	Endpoint
	Weight int
}

// Split returns a local address whose requests Envoy shares out among endpoints, with mTLS.
func (e *Envoy) Split(shares ...Share) (addr string) {
	var clusters []string
	for _, s := range shares {
		clusters = append(clusters, fmt.Sprintf(`{name: %s, weight: %d}`, e.cluster(s.Addr, e.clientTLS(s.Endpoint)), s.Weight))
	}
	addr = e.mesh.Loopback()
	e.listen(addr, fmt.Sprintf(`{filters: [%s]}`, httpProxy(oneRoute(`weighted_clusters: {clusters: [`+strings.Join(clusters, ", ")+`]}`))))
	return addr
}

// ServeHTTPSidecar ends mTLS at addr, and passes each request to the app at backend.
func (e *Envoy) ServeHTTPSidecar(addr, backend string) {
	e.listen(addr, fmt.Sprintf(`{%s filters: [%s]}`, e.serverTLS(nil), httpProxy(oneRoute("cluster: "+e.cluster(backend, "")))))
}

func oneRoute(action string) string {
	return `route_config: {virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /}, route: {timeout: 0s, ` + action + `}}]}]}`
}

// httpProxy has the settings of a sidecar's that bear on a route. Filters are named by their types.
func httpProxy(routes string, filters ...string) string {
	var chain []string
	for _, kind := range append(filters, "router.v3.Router") {
		name, _, _ := strings.Cut(kind, ".")
		chain = append(chain, fmt.Sprintf(`{name: envoy.filters.http.%s, typed_config: {"@type": %senvoy.extensions.filters.http.%s}}`, name, typePrefix, kind))
	}
	return fmt.Sprintf(`{name: http, typed_config: {"@type": %senvoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager,
		stat_prefix: http, normalize_path: true, generate_request_id: false, %s, http_filters: [%s]}}`, typePrefix, routes, strings.Join(chain, ", "))
}
