// Package absent tests what works, and what status says, in a cluster with nothing of Istio's.
package absent

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/app"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/mesh"
)

func TestMain(m *testing.M) { lab.Main(m, lab.Options{}) }

// ownTLS is an app that ends TLS itself.
func ownTLS(l *lab.Lab, name string) func(net.Conn) {
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey(name, nil, nil)
	l.Must(err)
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	l.Must(err)
	cfg := &tls.Config{Certificates: []tls.Certificate{pair}, CurvePreferences: []tls.CurveID{tls.X25519MLKEM768, tls.SecP384r1MLKEM1024}}
	return func(conn net.Conn) { app.Handler(name)(tls.Server(conn, cfg)) }
}

func client(conn net.Conn, serverName string) *tls.Conn {
	return tls.Client(conn, &tls.Config{ServerName: serverName, InsecureSkipVerify: true}) // the app's answer tells who it is
}

func call(from *lab.Host, addr, serverName, want string) error {
	conn, err := from.Dial(addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	name, err := app.Exchange(client(conn, serverName), 100_000, 100_000)
	if err != nil {
		return err
	}
	return lab.Is(name, want)
}

// splitter sends its first write, a ClientHello, in many records and more segments.
type splitter struct {
	net.Conn
	hello []byte
}

func (s *splitter) Write(p []byte) (int, error) {
	if s.hello != nil {
		return s.Conn.Write(p)
	}
	for chunk := range slices.Chunk(p[5:], 300) {
		s.hello = append(append(s.hello, p[0], p[1], p[2], byte(len(chunk)>>8), byte(len(chunk))), chunk...)
	}
	for segment := range slices.Chunk(s.hello, 101) {
		if _, err := s.Conn.Write(segment); err != nil {
			return 0, err
		}
		time.Sleep(2 * time.Millisecond) // so that each is read alone
	}
	return len(p), nil
}

func TestTheSNIRouterNeedsNoIstio(t *testing.T) {
	l := lab.New(t)
	shop, vm, outside := l.Namespace("shop"), l.Remote(), l.Remote()
	gateway := l.Gateway(lab.GatewayOptions{Watch: []string{shop}})
	holder, other := gateway.StartReplica(), gateway.StartReplica()
	port := holder.Pod.Addr(lab.SNIPort)
	expose := lab.Annotation("meshcon.io/expose", "true")

	pod := l.Pod(shop, "site")
	pod.Serve(ownTLS(l, "site"))
	l.Service(shop, "site", expose, func(s *corev1.Service) {
		s.Spec.Ports[0].Port = 443
		s.Spec.Ports = append([]corev1.ServicePort{{Name: "other", Port: 80}}, s.Spec.Ports...)
	})
	l.Service(shop, "hidden", func(s *corev1.Service) { s.Spec.Selector["app"] = "site" })
	workload := func(allowFrom string) {
		l.Apply(shop, `{apiVersion: meshcon.io/v1alpha1, kind: RemoteWorkload, metadata: {name: hello, annotations: {meshcon.io/expose: "true"}},
			spec: {principals: [{serviceAccount: hello}], ports: [{name: tls, port: 8443}], allowFrom: [`+allowFrom+`]}}`)
	}
	workload(`"*"`)
	gateway.StartAgent(vm, shop, "hello", "--gateway", holder.Addr(), "--port", "tls="+vm.Serve(ownTLS(l, "remote")).Addr)

	for _, r := range gateway.Replicas {
		for name, want := range map[string]string{"site." + shop: "site", "Hello." + shop + ".svc.cluster.local": "remote"} {
			l.Eventually(name+" to be routed", func() error { return call(outside, r.Pod.Addr(lab.SNIPort), name, want) })
		}
	}

	// Traffic Server 11758.
	var hello []byte
	t.Run("a split post-quantum hello is routed intact", func(t *testing.T) {
		split := &splitter{Conn: outside.Connect(port)}
		conn := tls.Client(split, &tls.Config{
			ServerName: "hello." + shop, InsecureSkipVerify: true,
			CurvePreferences: []tls.CurveID{tls.SecP384r1MLKEM1024}, NextProtos: []string{strings.Repeat("a", 200)},
		})
		name, err := app.Exchange(conn, 1000, 1000)
		if hello = split.hello; err != nil || name != "remote" || len(hello) < 2048 {
			t.Fatalf("a hello of %d bytes reached %q: %v", len(hello), name, err)
		}
	})
	t.Run("the rest is closed, and counted by reason", func(t *testing.T) {
		l := lab.New(t)
		send := func(first []byte) *net.TCPConn {
			conn := outside.Connect(port)
			_, err := conn.Write(first)
			l.Must(err)
			return conn
		}
		count := func(reason string) float64 {
			return holder.Metrics().Sum("meshcon_gateway_connection_failures_total", `path="sni"`, `reason="`+reason+`"`)
		}
		want := map[string]float64{"hello_timeout": 2, "bad_hello": 2, "not_tls": 1, "no_service": 2, "bad_name": 2, "no_endpoint": 1}
		for reason := range want {
			want[reason] += count(reason)
		}
		cut := send(hello[:1000])
		l.Must(cut.CloseWrite())
		closed := []net.Conn{send(nil), send(hello[:1000]), cut, send([]byte("GET / HTTP/1.1\r\n\r\n")), send([]byte{22, 3, 1, 0, 4, 1, 0, 0, 0})}
		outside.Connect(port).Close() // a balancer's health check counts as nothing
		for _, name := range []string{"hidden." + shop, "unknown." + shop, "site", "", "outbound_.443_._.site." + shop} {
			if call(outside, port, name, "site") == nil {
				t.Errorf("%q was routed", name)
			}
		}
		for n, conn := range closed {
			if got, err := io.ReadAll(conn); len(got) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("connection %d read %q, %v", n, got, err)
			}
		}
		for reason, n := range want {
			l.Eventually("the count of "+reason, func() error { return lab.Is(count(reason), n) })
		}
	})
	t.Run("allowFrom holds, on whichever replica", func(t *testing.T) {
		l := lab.New(t)
		workload(shop)
		for _, r := range []*lab.Replica{holder, other} {
			addr := r.Pod.Addr(lab.SNIPort)
			l.Eventually("a stranger to be refused", func() error { return lab.Is(call(outside, addr, "hello."+shop, "remote") != nil, true) })
			l.Must(call(pod.Host, addr, "hello."+shop, "remote"))
		}
	})

	l.Workload(shop, "member", `ports: [{name: http, port: 80}]`, `registration: WorkloadEntry`, `serviceAccountName: member`)
	if c := l.WaitCondition(shop, "member", "Accepted", false); c.Reason != "IstioDisabled" || !strings.Contains(c.Message, "--istiod") {
		t.Errorf("without --istiod, a WorkloadEntry's status is %+v", c)
	}
	l.Workload(shop, "routed", `routing: Istio`, `serviceAccountName: routed`)
	if c := l.WaitCondition(shop, "routed", "Accepted", false); c.Reason != "IstioDisabled" || !strings.Contains(c.Message, "spec.routing") {
		t.Errorf("without --istiod, the status for routing Istio is %+v", c)
	}
	if conn, err := outside.DialContext(context.Background(), "tcp", holder.Pod.Addr(lab.HBONEPort)); err == nil {
		conn.Close()
		t.Error("the HBONE port is open without a mesh")
	}
	for _, r := range gateway.Requests() {
		if strings.Contains(r.RequestURI, "istio") {
			t.Errorf("the gateway asked for %v", r)
		}
	}
}

// It comes last, since it installs the CRDs.
func TestMissingCRDsShowInStatusAndHarmNothingElse(t *testing.T) {
	l := lab.New(t)
	shop, vm := l.Namespace("shop"), l.Remote()
	l.Apply("", "{apiVersion: v1, kind: Namespace, metadata: {name: "+mesh.Namespace+"}}")
	gateway := l.Gateway(lab.GatewayOptions{
		Watch: []string{shop}, Values: []string{"istio.enabled=true", "istio.istiod=" + l.Loopback(), "istio.identities[0].namespace=" + shop},
	})
	gateway.StartReplica()
	l.ServiceAccount(shop, "member")
	l.Workload(shop, "member", `ports: [{name: http, port: 80}]`, `registration: WorkloadEntry`, `serviceAccountName: member`)
	l.Workload(shop, "plain", `ports: [{name: http, port: 80}]`)
	gateway.StartAgent(vm, shop, "plain", "--port", "http="+vm.App("plain").Addr)

	if c := l.WaitCondition(shop, "member", "Accepted", false); c.Reason != "IstioUnavailable" || !strings.Contains(c.Message, "CRDs") {
		t.Errorf("without the CRDs, its status is %+v", c)
	}
	l.Pod(shop, "web").WaitApp(l.ServiceAddr(shop, "plain", 80), "plain")
	l.WaitCondition(shop, "plain", "Ready", true)

	mesh.InstallCRDs(l)
	l.WaitCondition(shop, "member", "Accepted", true)
	if c := l.WaitCondition(shop, "member", "Mesh", false); c.Reason != "NoCertificate" || !strings.Contains(c.Message, "istio-ca-root-cert") {
		t.Errorf("without istiod, its status is %+v", c)
	}
}
