package route

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
)

// A Protocol is what Istio takes a Service port to carry.
type Protocol int

const (
	// Unnamed is a port on which sidecars go by each caller's first bytes.
	Unnamed Protocol = iota
	// HTTP1 includes WebSocket.
	HTTP1
	// HTTP2 includes gRPC.
	HTTP2
	// Opaque is any other protocol that Istio knows by name.
	Opaque
)

// opaquePorts are those of SMTP, DNS, MySQL and MongoDB, which Istio never sniffs.
var opaquePorts = []uint16{25, 53, 3306, 27017}

// ProtocolOf follows Istio's rules: the port's appProtocol, or else the start of its name.
func ProtocolOf(p discovery.ServicePort) Protocol {
	name, _, _ := strings.Cut(strings.ToLower(cmp.Or(p.AppProtocol, p.Name)), "-")
	switch name {
	case "http", "kubernetes.io/ws":
		return HTTP1
	case "http2", "grpc", "kubernetes.io/h2c":
		return HTTP2
	case "tcp", "udp", "tls", "https", "kubernetes.io/wss", "mongo", "mysql", "redis":
		return Opaque
	}
	if slices.Contains(opaquePorts, p.Port) {
		return Opaque
	}
	return Unnamed
}

// alpn is what to offer a sidecar, which picks its HTTP or TCP filters by it. A sidecar would add "h2" or
// "http/1.1". But the other one would then agree to that version and read no other, and we pass on whichever the caller speaks.
func (p Protocol) alpn() []string {
	switch p {
	case HTTP1:
		return []string{"istio-http/1.1", mtls.ALPNSidecar}
	case HTTP2:
		return []string{"istio-h2", mtls.ALPNSidecar}
	default:
		return []string{mtls.ALPNSidecar}
	}
}

// requestLine also matches one that is cut short in a long path. It leaves out HTTP/1.0, which a sidecar's HTTP filters refuse.
var requestLine = regexp.MustCompile(`^[A-Z]+ (\*|/\S*|https?://\S+) HTTP/1\.1\r?\n|^[A-Z]+ /\S{256,}$`)

// SniffALPN returns what to offer a sidecar for a caller that begins with these bytes, or nil if they are not HTTP.
func SniffALPN(first []byte) []string {
	switch {
	case bytes.HasPrefix(first, []byte("PRI * HTTP/2.0\r\n")):
		return HTTP2.alpn()
	case requestLine.Match(first):
		return HTTP1.alpn()
	}
	return nil
}
