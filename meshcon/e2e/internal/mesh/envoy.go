package mesh

import (
	"encoding/json"
	"fmt"
	"net"
	"strings"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// An Envoy is a real one, with a certificate from istiod. Stock Envoy lacks Istio's
// filters, so its configuration is static: add listeners, and then Start it.
type Envoy struct {
	*lab.Process
	// Quiet leaves the access log out of the listeners that are added afterwards.
	Quiet bool
	// Workers is its number of threads, if more than one.
	Workers int

	bootstrap           string // fields beside the static resources
	mesh                *Mesh
	host                *lab.Host
	identity            *Identity
	listeners, clusters []string
}

// Envoy prepares one on a host.
func (m *Mesh) Envoy(host *lab.Host, id *Identity) *Envoy {
	return &Envoy{mesh: m, host: host, identity: id}
}

// Forward returns a local address whose connections Envoy carries to an endpoint.
func (e *Envoy) Forward(to Endpoint) (addr string) {
	options := e.clientTLS(to)
	tunnel := ""
	if to.Authority != "" {
		tunnel = fmt.Sprintf(`tunneling_config: {hostname: %q},`, to.Authority)
		options += http2Options
	}
	addr = e.mesh.Loopback()
	e.listen(addr, fmt.Sprintf(`{filters: [%s]}`, tcpProxy(e.cluster(to.Addr, options), tunnel, "")))
	return addr
}

// ServeSidecar ends a STRICT sidecar's mTLS at addr, for the app at backend. As a
// sidecar does, it takes only callers that offer one of Istio's protocols.
// It logs "sidecar CALLER SERVER-NAME" for each connection.
func (e *Envoy) ServeSidecar(addr, backend string, protocols ...string) {
	proxy := tcpProxy(e.cluster(backend, ""), "", e.accessLog("sidecar %DOWNSTREAM_PEER_URI_SAN% %REQUESTED_SERVER_NAME%"))
	e.listen(addr, fmt.Sprintf(`{filter_chain_match: {application_protocols: %s}, %s filters: [%s]}`, list(protocols), e.serverTLS(nil), proxy))
}

// ServeSniffingSidecar has the two filter chains that istiod gives a STRICT sidecar for a port that names no protocol,
// with their ALPN. The one for HTTP answers every request with "HTTP filters". The one for TCP leads to backend.
func (e *Envoy) ServeSniffingSidecar(addr, backend string) {
	manager := fmt.Sprintf(`{name: http, typed_config: {
		"@type": %senvoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager, stat_prefix: sidecar, codec_type: AUTO,
		route_config: {virtual_hosts: [{name: app, domains: ["*"], routes: [
			{match: {prefix: /}, direct_response: {status: 200, body: {inline_string: HTTP filters}}}]}]},
		http_filters: [{name: router, typed_config: {"@type": %[1]senvoy.extensions.filters.http.router.v3.Router}}]}}`, typePrefix)
	e.listen(addr, fmt.Sprintf(`{filter_chain_match: {application_protocols: [istio-http/1.0, istio-http/1.1, istio-h2]}, %s filters: [%s]}, {%s filters: [%s]}`,
		e.serverTLS([]string{"h2", "http/1.1"}), manager,
		e.serverTLS([]string{"istio-peer-exchange", "h2", "http/1.1"}), tcpProxy(e.cluster(backend, ""), "", "")))
}

// ServeHBONE takes HBONE at addr, as a ztunnel or a waypoint does, and leads one
// authority to the app at backend. It logs "hbone CALLER AUTHORITY" for each stream.
func (e *Envoy) ServeHBONE(addr, authority, backend string) {
	manager := fmt.Sprintf(`{name: http, typed_config: {
		"@type": %senvoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager,
		stat_prefix: hbone, codec_type: HTTP2, upgrade_configs: [{upgrade_type: CONNECT}], %s
		route_config: {virtual_hosts: [{name: app, domains: [%q], routes: [
			{match: {connect_matcher: {}}, route: {cluster: %s, timeout: 0s, upgrade_configs: [{upgrade_type: CONNECT, connect_config: {}}]}}]}]},
		http_filters: [{name: router, typed_config: {"@type": %[1]senvoy.extensions.filters.http.router.v3.Router}}]}}`,
		typePrefix, e.accessLog("hbone %DOWNSTREAM_PEER_URI_SAN% %REQ(:AUTHORITY)%"), authority, e.cluster(backend, ""))
	e.listen(addr, fmt.Sprintf(`{%s filters: [%s]}`, e.serverTLS([]string{"h2"}), manager))
}

// Start starts Envoy, and waits until it listens.
func (e *Envoy) Start() *Envoy {
	e.mesh.t.Helper()
	config := fmt.Sprintf("{%s static_resources: {listeners: [%s], clusters: [%s]}}", e.bootstrap, strings.Join(e.listeners, ",\n"), strings.Join(e.clusters, ",\n"))
	e.Process = e.host.Command("envoy", "--config-path", e.mesh.File("envoy.yaml", strings.ReplaceAll(config, "\t", " ")),
		"--concurrency", fmt.Sprint(max(e.Workers, 1)), "--disable-hot-restart", "--file-flush-interval-msec", "100")
	e.Process.Start().WaitLog("starting main dispatch loop")
	return e
}

const http2Options = `typed_extension_protocol_options: {envoy.extensions.upstreams.http.v3.HttpProtocolOptions: {
			"@type": ` + typePrefix + `envoy.extensions.upstreams.http.v3.HttpProtocolOptions, explicit_http_config: {http2_protocol_options: {}}}},`

const tlsTypes = typePrefix + "envoy.extensions.transport_sockets.tls.v3."

func (e *Envoy) tls(alpn, peers []string) string {
	matchers := `{san_type: URI, matcher: {prefix: "spiffe://` + TrustDomain + `/"}}`
	if len(peers) > 0 {
		matchers = ""
	}
	for _, id := range peers {
		matchers += fmt.Sprintf(`{san_type: URI, matcher: {exact: %q}},`, id)
	}
	return fmt.Sprintf(`{alpn_protocols: %s, tls_params: {tls_minimum_protocol_version: TLSv1_2, tls_maximum_protocol_version: TLSv1_3},
		tls_certificates: [{certificate_chain: {filename: %q}, private_key: {filename: %q}}],
		validation_context: {trusted_ca: {filename: %q}, match_typed_subject_alt_names: [%s]}}`,
		list(alpn), e.identity.CertFile, e.identity.KeyFile, e.identity.RootFile, matchers)
}

func (e *Envoy) clientTLS(to Endpoint) string {
	return fmt.Sprintf(`transport_socket: {name: tls, typed_config: {"@type": %sUpstreamTlsContext, sni: %q, common_tls_context: %s}},`,
		tlsTypes, to.ServerName, e.tls(to.ALPN, to.Identities))
}

func (e *Envoy) serverTLS(alpn []string) string {
	return fmt.Sprintf(`transport_socket: {name: tls, typed_config: {"@type": %sDownstreamTlsContext, require_client_certificate: true, common_tls_context: %s}},`,
		tlsTypes, e.tls(alpn, nil))
}

func (e *Envoy) listen(addr, chain string) {
	inspector := ""
	if strings.Contains(chain, "filter_chain_match") {
		inspector = `listener_filters: [{name: tls, typed_config: {"@type": ` + typePrefix + `envoy.extensions.filters.listener.tls_inspector.v3.TlsInspector}}],`
	}
	e.listeners = append(e.listeners, fmt.Sprintf(`{address: %s, %s filter_chains: [%s]}`, socketAddress(addr), inspector, chain))
}

func (e *Envoy) cluster(addr, options string) (name string) {
	name = fmt.Sprint("cluster", len(e.clusters))
	e.clusters = append(e.clusters, fmt.Sprintf(`{name: %s, connect_timeout: 20s, %s load_assignment: {cluster_name: %[1]s, endpoints: [{lb_endpoints: [{endpoint: {address: %[3]s}}]}]}}`,
		name, options, socketAddress(addr)))
	return name
}

func tcpProxy(cluster, tunnel, log string) string {
	return fmt.Sprintf(`{name: tcp, typed_config: {"@type": %senvoy.extensions.filters.network.tcp_proxy.v3.TcpProxy, stat_prefix: tcp, %s %s cluster: %s}}`,
		typePrefix, tunnel, log, cluster)
}

func (e *Envoy) accessLog(format string) string {
	if e.Quiet {
		return ""
	}
	return fmt.Sprintf(`access_log: [{name: log, typed_config: {"@type": %senvoy.extensions.access_loggers.stream.v3.StdoutAccessLog,
		log_format: {text_format_source: {inline_string: %q}}}}],`, typePrefix, format+"\n")
}

func socketAddress(addr string) string {
	host, port, _ := net.SplitHostPort(addr) // Envoy will say if it is none
	return fmt.Sprintf(`{socket_address: {address: %q, port_value: %s}}`, host, port)
}

func list(items []string) []byte {
	text, _ := json.Marshal(append([]string{}, items...)) // strings always encode
	return text
}
