package router

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/discovery/fixture"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/mtls/mtlstest"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/h2"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
	"github.com/meshcon/meshcon/pkg/sni"
)

// A fakeMesh stands in for istiod, and for the proxies of pods.
type fakeMesh struct {
	*mtlstest.CA
	t      *testing.T
	issued *sync.Map // the gateway's credentials, by account
}

// joinMesh gives job the identity of the ServiceAccount job.
func (g *rig) joinMesh() fakeMesh {
	m := fakeMesh{mtlstest.NewCA(g.t), g.t, new(sync.Map)}
	g.mesh = m
	g.editWorkload(job, func(w *discovery.Workload) { w.Spec.ServiceAccountName = "job" })
	return m
}

func (fakeMesh) Mesh() route.Mesh {
	return route.Mesh{MeshRules: route.NoMeshRules{}, TrustDomain: mtlstest.TrustDomain, ClusterDomain: "cluster.local"}
}
func (fakeMesh) Account() discovery.Key                     { return fixture.Key("shop/gateway") }
func (fakeMesh) Shields(discovery.Key, netip.AddrPort) bool { return false }

func (m fakeMesh) Credential(_ context.Context, account discovery.Key) (*mtls.Credential, *mtls.Trust, *refusal.Error) {
	own, _ := m.issued.LoadOrStore(account, m.as(account.Name))
	return own.(*mtls.Credential), m.Trust, nil
}

func (m fakeMesh) as(account string) *mtls.Credential {
	return m.CA.Credential(mtlstest.ID(account), time.Hour)
}

// sidecar is a pod that takes mTLS with an identity, and gives the connection to its app.
func (m fakeMesh) sidecar(account string, app func(mtls.Accepted)) pod {
	return pod{mesh: &discovery.PodMesh{Sidecar: true}, serve: func(conn net.Conn) {
		defer conn.Close()
		if accepted, err := mtls.Accept(m.t.Context(), conn, m.as(account), m.Trust); err == nil {
			app(accepted)
		}
	}}
}

// ambient is a pod that takes HBONE as db.
func (m fakeMesh) ambient(handler func(tunnel.Stream)) pod {
	p := m.sidecar("db", func(a mtls.Accepted) { h2.HBONEServer{Handler: handler}.Serve(m.t.Context(), a) })
	p.mesh = &discovery.PodMesh{HBONE: true}
	return p
}

func namesCaller(a mtls.Accepted) { says(a.Caller.ServiceAccount)(a.Conn) }

func TestASidecarIsCalledWithTheWorkloadsIdentityAndAnImpostorIsPassedOver(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		m := g.joinMesh()
		g.deploy(m.sidecar("db", namesCaller), m.sidecar("impostor", func(mtls.Accepted) { t.Error("the impostor got a call") }))
		r := g.replica(1)
		for range 10 {
			expectAnswer(t, r.openTo("laptop", "db:80"), "job")
		}
	})
}

func TestAMemberOfTheMeshIsNeverCalledInPlaintext(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		g.joinMesh()
		g.deploy(pod{mesh: &discovery.PodMesh{Sidecar: true}, serve: says("plaintext")})
		r := g.replica(1)
		expectRefusal(t, r.openTo("laptop", "db:80"), refusal.Handshake, "plaintext is never tried")
		g.editWorkload(job, func(w *discovery.Workload) { w.Spec.ServiceAccountName = "" })
		expectRefusal(t, r.openTo("laptop", "db:80"), refusal.NoIdentity, "spec.serviceAccountName")
	})
}

func TestACallEndsWhenItsWorkloadLosesTheIdentityThatItShowed(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		g.deploy(g.joinMesh().sidecar("db", func(a mtls.Accepted) { echo(a.Conn) }))
		r := g.replica(1)
		conn := r.openTo("laptop", "db:80")
		expectEcho(t, conn)
		g.editWorkload(job, func(w *discovery.Workload) { w.Spec.ServiceAccountName = "other" })
		r.expectReset(conn, refusal.Forbidden)
	})
}

func TestAnAmbientPodIsCalledByHBONEAndItsAnswerIsPassedOn(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		g.deploy(g.joinMesh().ambient(func(s tunnel.Stream) { answerAs(s.Request().Authority)(s) }))
		expectAnswer(t, g.replica(1).openTo("laptop", "db:80"), "192.0.2.100:5432")
	})
	for reason, message := range map[refusal.Reason]string{refusal.Forbidden: "AuthorizationPolicies", refusal.DialFailed: "could not connect"} {
		test(t, func(t *testing.T, g *rig) {
			g.deploy(g.joinMesh().ambient(refuseWith(reason, "no")))
			expectRefusal(t, g.replica(1).openTo("laptop", "db:80"), reason, message)
		})
	}
}

func (g *rig) expose(exposed string) {
	g.editService(db, func(s *discovery.Service) { s.Consent.Expose = exposed })
}

// callTLS starts mTLS as web, with a server that must prove an identity.
func (m fakeMesh) callTLS(conn net.Conn, server, name string, protocols ...string) *tls.Conn {
	m.t.Helper()
	secure, err := mtls.Connect(m.t.Context(), conn, m.as("web"), m.Trust, mtls.Peer{Identity: mtlstest.ID(server), ServerName: name, Protocols: protocols})
	must(m.t, err)
	return secure
}

func ping(t *testing.T, conn net.Conn) net.Conn {
	_, err := io.WriteString(conn, "ping")
	must(t, err)
	return conn
}

func TestTLSIsPassedThroughToAnExposedServiceForAsLongAsItIsExposed(t *testing.T) {
	sidecarName := sni.IstioName{Port: 80, Host: "db.shop.svc.cluster.local"}.String()
	test(t, func(t *testing.T, g *rig) {
		m := g.joinMesh()
		g.deploy(m.sidecar("db", func(a mtls.Accepted) { echo(a.Conn) }))
		r := g.replica(1)
		for _, way := range []struct {
			entrance func(net.Conn)
			name     string
		}{{r.SNI, "db.shop"}, {r.SNI, sidecarName}, {r.HBONE, sidecarName}} {
			g.expose("true")
			conn := r.connectTo(way.entrance, podAddr(1))
			expectEcho(t, ping(t, m.callTLS(conn, "db", way.name)))
			g.expose("")
			r.expectReset(conn, refusal.NoService)
		}
	})
}

func TestWhatTheSNIPortCannotRouteIsResetAndCounted(t *testing.T) {
	hello := func(name string) func(net.Conn) {
		return func(conn net.Conn) {
			_ = tls.Client(conn, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake()
		}
	}
	write := func(text string) func(net.Conn) {
		return func(conn net.Conn) { _, _ = io.WriteString(conn, text) }
	}
	for _, c := range []struct {
		send   func(net.Conn)
		reason refusal.Reason
	}{
		{func(net.Conn) {}, refusal.HelloTimeout},
		{write("GET / HTTP/1.1\r\n\r\n"), refusal.NotTLS},
		{write("\x16\x03\x01\x00\x05\x01\x00\x00\x01\x00"), refusal.BadHello},
		{hello(""), refusal.BadName},
		{hello("db"), refusal.BadName},
		{hello("hello.shop"), refusal.NoService},
		{hello("outbound_.81_._.db.shop.svc.cluster.local"), refusal.NoPort},
		{hello("outbound_.80_.v9_.db.shop.svc.cluster.local"), refusal.NoService},
	} {
		test(t, func(_ *testing.T, g *rig) {
			g.deploy(pod{serve: echo})
			g.expose("true")
			r := g.replica(1)
			conn := r.connectTo(r.SNI, podAddr(1))
			c.send(conn)
			r.expectReset(conn, c.reason)
		})
	}
}

func TestAServerNameOfTheWrongFormIsToldTheRightOne(t *testing.T) {
	const istioForm = "outbound_.80_._.hello.shop.svc.cluster.local"
	for _, c := range []struct {
		registration v1alpha1.Registration
		sent, advice string
	}{
		{v1alpha1.RegistrationEndpointSlice, istioForm, "use the app's own TLS with the server name hello.shop"},
		{v1alpha1.RegistrationWorkloadEntry, "hello.shop", "use Istio's mTLS with the server name " + istioForm},
	} {
		test(t, func(t *testing.T, g *rig) {
			g.joinMesh()
			g.editWorkload(hello, func(w *discovery.Workload) { w.Spec.Registration = c.registration })
			g.editService(hello, func(s *discovery.Service) {
				s.Consent.Expose, s.Selector = "true", labels.Set{v1alpha1.LabelWorkload: hello.Name}
			})
			r := g.replica(1)
			conn := r.connectTo(r.SNI, podAddr(1))
			_ = tls.Client(conn, &tls.Config{ServerName: c.sent, InsecureSkipVerify: true}).Handshake()
			r.expectReset(conn, refusal.NoEndpoint)
			if got := fmt.Sprint(r.Telemetry.Refusals()[0]); !strings.Contains(got, c.advice) {
				t.Errorf("got %s, want %q", got, c.advice)
			}
		})
	}
}

func TestTheHBONEPortLeadsOnlyToExposedServicesAndOnlyForTheMesh(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		m := g.joinMesh()
		g.deploy(pod{mesh: &discovery.PodMesh{HBONE: true}, serve: says("inner")})
		r := g.replica(1)
		call := func(authority string) (tunnel.Stream, error) {
			return h2.OpenHBONE(t.Context(), m.callTLS(r.connectTo(r.HBONE, podAddr(1)), "gateway", "", mtls.ALPNHBONE), nil, "web", authority)
		}
		if _, err := call("db.shop.svc.cluster.local:80"); refusal.As(err) == nil {
			t.Errorf("a Service that is not exposed gave %v", err)
		}
		g.expose("true")
		stream, err := call("db.shop.svc.cluster.local:80")
		must(t, err)
		expectAnswer(t, ping(t, stream), "inner")

		stranger := mtlstest.NewCA(t).Credential(mtlstest.ID("web"), time.Hour)
		secure, err := mtls.Connect(t.Context(), r.connectTo(r.HBONE, podAddr(2)), stranger, m.Trust, mtls.Peer{Identity: mtlstest.ID("gateway"), Protocols: []string{mtls.ALPNHBONE}})
		must(t, err) // in TLS 1.3, the client finishes before its certificate is checked
		_, err = answer(secure)
		synctest.Wait()
		if last := r.Telemetry.Refusals()[0]; err == nil || last.Reason != refusal.Handshake {
			t.Errorf("a certificate of another mesh got %v, and the refusal %+v", err, last)
		}
	})
}

func TestACallIsRefusedIfItsWorkloadLosesTheIdentityDuringTheHandshake(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		server := g.joinMesh().sidecar("db", namesCaller)
		g.deploy(pod{mesh: server.mesh, serve: func(conn net.Conn) {
			g.editWorkload(job, func(w *discovery.Workload) { w.Spec.ServiceAccountName = "other" })
			server.serve(conn)
		}})
		expectRefusal(t, g.replica(1).openTo("laptop", "db:80"), refusal.Forbidden, "no longer has the identity")
	})
}
