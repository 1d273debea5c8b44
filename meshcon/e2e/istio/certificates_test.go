package istio

import (
	"crypto/tls"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// selfCaller starts a workload that calls itself, which takes the gateway's
// certificate for it as well as the agent's. It returns where to call on the vm.
func (s *scene) selfCaller() (local string) {
	s.t.Helper()
	local = s.Loopback()
	s.Workload(s.shop, "hello", httpPort, `egress: [{service: hello}]`)
	s.agent("hello", "v1", "--forward", local+":hello:80")
	s.vm.WaitApp(local, "v1")
	return local
}

func TestCertificatesAreRenewedAndOutlastAnOutageOfIstiod(t *testing.T) {
	t.Parallel()
	const life = 20 * time.Second
	var path *lab.Server
	s := newScene(t, func(s *scene, opts *lab.GatewayOptions) {
		path = s.Relay(s.Istiod.Addr())
		opts.Values, opts.Args = []string{"istio.istiod=" + path.Addr}, []string{"--istio-certificate-life", life.String()}
	})
	web := s.caller("web")
	local := s.selfCaller()
	ways := s.ways("hello")
	s.waitReaches(web, "v1", ways)
	open := []net.Conn{s.open(web, ways["sidecar"]), s.open(web, ways["HBONE"]), s.vm.Connect(local)}
	stillOpen := func() {
		t.Helper()
		for _, conn := range open {
			s.Must(conn.SetDeadline(time.Now().Add(lab.Patience)))
			s.Must(exchange(conn))
		}
	}
	expiry := func() time.Time {
		t.Helper()
		conn := s.open(web, ways["sidecar"])
		defer conn.Close()
		return conn.(*tls.Conn).ConnectionState().PeerCertificates[0].NotAfter
	}
	first := expiry()
	if left := time.Until(first); left > life {
		t.Fatalf("the certificate has %v left, want at most %v", left, life)
	}
	// New connections work all the way through a renewal.
	var second time.Time
	s.Eventually("a new certificate", func() error {
		_, err := s.vm.Call(local)
		s.Must(err)
		second = expiry()
		return lab.Is(second.After(first), true)
	})
	stillOpen()

	path.Stop()
	s.Consistently(time.Until(second)-life/4, "calls without istiod", func() error { return web.Reaches("v1", ways["HBONE"]) })
	s.waitReason("hello", "Mesh", "NoCertificate", "cannot be renewed", path.Addr)
	s.waitReason("hello", "Ready", "AppNotReady", "no Istio certificate")
	s.Must(fails(web.Reaches("v1", ways["sidecar"])))
	stillOpen()

	path.Start()
	s.waitReaches(web, "v1", ways)
	s.vm.WaitApp(local, "v1")
	s.waitReason("hello", "Mesh", "Member")
	stillOpen()
}

func TestTheChartNamesTheCAAndItsRoots(t *testing.T) {
	t.Parallel()
	s := newScene(t, func(_ *scene, opts *lab.GatewayOptions) {
		opts.Values = []string{"istio.rootsConfigMap=mesh-roots", "istio.serverName=ca.example"}
	})
	s.Workload(s.shop, "hello", httpPort)
	s.waitReason("hello", "Mesh", "NoCertificate", s.gateway.Namespace+"/mesh-roots")
	s.Apply(s.gateway.Namespace, fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: mesh-roots}, data: {root-cert.pem: %q}}`, s.Roots(s.shop)))
	s.waitReason("hello", "Mesh", "NoCertificate", "not ca.example")
}
