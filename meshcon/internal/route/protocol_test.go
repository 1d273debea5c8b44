package route

import (
	"strings"
	"testing"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
)

func TestAPortsProtocolIsReadAsIstioReadsIt(t *testing.T) {
	for port, want := range map[discovery.ServicePort]Protocol{
		{}:                                 Unnamed,
		{Name: "web"}:                      Unnamed,
		{Name: "httpd"}:                    Unnamed,
		{Name: "web", Port: 3306}:          Opaque,
		{Name: "http-admin", Port: 3306}:   HTTP1,
		{Name: "grpc-web"}:                 HTTP2,
		{Name: "https"}:                    Opaque,
		{Name: "http", AppProtocol: "TCP"}: Opaque,
		{Name: "http", AppProtocol: "example.com/x"}: Unnamed,
		{AppProtocol: "kubernetes.io/h2c"}:           HTTP2,
	} {
		if got := ProtocolOf(port); got != want {
			t.Errorf("%+v: got %d, want %d", port, got, want)
		}
	}
}

func TestOnlyWhatASidecarReadsAsHTTPIsOfferedAsHTTP(t *testing.T) {
	for first, want := range map[string]string{
		"GET /a?b HTTP/1.1\r\nHost: x\r\n\r\n": "istio-http/1.1 istio",
		"PROPFIND http://x/ HTTP/1.1\r\n":      "istio-http/1.1 istio",
		"GET /" + strings.Repeat("long", 500):  "istio-http/1.1 istio",
		"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n":     "istio-h2 istio",
		"GET / HTTP/1.0\r\n\r\n":               "",
		"CONNECT x:443 HTTP/1.1\r\n":           "",
		"OPTIONS * RTSP/1.0\r\n":               "",
		"GET /key\r\n":                         "",
		"GET /key":                             "",
		"\x16\x03\x01":                         "",
		"":                                     "",
	} {
		if got := strings.Join(SniffALPN([]byte(first)), " "); got != want {
			t.Errorf("%.30q: got %q, want %q", first, got, want)
		}
	}
}
