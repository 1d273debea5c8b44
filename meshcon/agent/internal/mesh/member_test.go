package mesh

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshcon/meshcon/meshcon/agent/internal/inbound"
	"github.com/meshcon/meshcon/meshcon/agent/internal/traffic"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/mtls/mtlstest"
	"github.com/meshcon/meshcon/meshcon/internal/policy"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

const helloName = "outbound_.80_._.hello.shop.svc.cluster.local"

var denyAll = policy.Set{Deny: []policy.Policy{{Name: "shop/none", Rules: []policy.Rule{{}}}}}

// A rig is a running Member whose app writes its port's name, and holds the connection.
type rig struct {
	*Member
	t      *testing.T
	ca     *mtlstest.CA
	state  atomic.Pointer[tunnel.MeshState]
	signed atomic.Int32
	outage atomic.Bool
	csr    atomic.Pointer[string] // the last
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, ca: mtlstest.NewCA(t)}
	log := slog.New(slog.DiscardHandler)
	r.Member = New(Config{
		Ledger: traffic.NewLedger("inbound", prometheus.NewRegistry(), log), Log: log,
		State: func(s tunnel.MeshState) { r.state.Store(&s) },
		Deliver: func(_ context.Context, call inbound.Call) *refusal.Error {
			if want := "spiffe://cluster.local/ns/shop/sa/web"; call.Caller.SPIFFEID != want {
				t.Errorf("the app is told of the caller %q, want %q", call.Caller.SPIFFEID, want)
			}
			conn, _ := call.Accept()
			defer conn.Close()
			_, _ = io.WriteString(conn, call.Port.Name)
			_, _ = io.Copy(io.Discard, conn)
			return nil
		},
	})
	go r.Run(t.Context())
	return r
}

// replica returns the control stream of a new tunnel, whose far end signs certificates.
func (r *rig) replica() *tunnel.Control {
	near, far := net.Pipe()
	r.t.Cleanup(func() { far.Close() })
	control, gateway := tunnel.NewControl(near, tunnel.MaxMessageSize), tunnel.NewControl(far, tunnel.MaxMessageSize)
	go func() {
		for m, err := gateway.Receive(); err == nil; m, err = gateway.Receive() {
			answer := tunnel.Certificate{Refusal: refusal.New(refusal.NoIdentity, "istiod is down")}
			r.csr.Store(&m.Sign.CSR)
			if r.signed.Add(1); !r.outage.Load() {
				answer = tunnel.Certificate{Chain: r.ca.Sign(m.Sign.CSR, mtlstest.ID("hello"), time.Hour)}
			}
			r.Receive(control, tunnel.Message{Certificate: &answer})
		}
	}()
	return control
}

func (r *rig) brief(from *tunnel.Control, rules policy.Set) {
	r.Receive(from, tunnel.Message{Mesh: &tunnel.MeshConfig{
		Identity: mtlstest.ID("hello"), Roots: r.ca.Trust.PEM(), Policy: rules,
		Ports:  []tunnel.DeclaredPort{{Name: "http", Number: 80}, {Name: "admin", Number: 81}},
		Routes: map[string]string{"hello.shop.svc.cluster.local:80": "http"},
	}})
}

// call is a sidecar's, on a bare net.Conn. It returns the port that it reached, if any, or else the refusal's text.
func (r *rig) call(inner, serverName string) (reached string, _ net.Conn) {
	near, far := net.Pipe()
	r.t.Cleanup(func() { near.Close() })
	messages := make(chan string, 1)
	go func() {
		if refused := r.Serve(r.t.Context(), inbound.Call{Inbound: tunnel.Inbound{Port: tunnel.Port{Name: inner, Mesh: true}}, Accept: func() (net.Conn, error) { return far, nil }}); refused != nil {
			messages <- refused.Message
			far.Close()
		}
	}()
	time.Sleep(time.Second) // so that the agent's wait ends before the caller's
	conn, err := mtls.Connect(r.t.Context(), near, r.ca.Credential(mtlstest.ID("web"), time.Hour), r.ca.Trust,
		mtls.Peer{Identity: mtlstest.ID("hello"), ServerName: serverName, Protocols: []string{mtls.ALPNSidecar}})
	if err != nil {
		return <-messages, nil
	}
	port := make([]byte, 16)
	n, _ := conn.Read(port)
	return string(port[:n]), conn
}

func (r *rig) want(inner, serverName, want string) net.Conn {
	r.t.Helper()
	got, conn := r.call(inner, serverName)
	if got != want && (conn != nil || want == "" || !strings.Contains(got, want)) {
		r.t.Errorf("a call to %q as %q got %q, want %q", inner, serverName, got, want)
	}
	return conn
}

func TestTheDialledPortDecidesAndElseTheServerName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.brief(r.replica(), policy.Set{})
		r.want("", helloName, "http")
		r.want("admin", "overridden.example", "admin")
		r.want("", "outbound_.22_._.hello.shop.svc.cluster.local", "")
		r.want("ssh", helloName, "")
	})
}

func TestWithoutCurrentRulesACallerIsHeldAndThenRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		replica := r.replica()
		time.AfterFunc(9*time.Second, func() { r.brief(replica, policy.Set{}) })
		r.want("http", helloName, "http")

		r.Forget(replica)
		began := time.Now()
		r.want("http", helloName, "no current AuthorizationPolicy rules")
		if held := time.Since(began); held != holdTimeout {
			t.Errorf("the caller was held for %v", held)
		}
		if r.state.Load().Identity != mtlstest.ID("hello") {
			t.Error("the next hello would not say that the agent has a certificate")
		}
	})
}

func TestAReplicaThatLagsCannotUndoADenial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		current, lagging := r.replica(), r.replica()
		r.brief(current, policy.Set{})
		open := r.want("http", helloName, "http")
		r.brief(current, denyAll)
		if _, err := open.Write([]byte{0}); err == nil {
			t.Error("a connection that is now denied stayed open")
		}
		r.brief(lagging, policy.Set{})
		r.want("http", helloName, "")
		r.brief(current, policy.Set{})
		r.want("http", helloName, "http").Close()

		synctest.Wait()
		if len(r.open) != 0 {
			t.Errorf("%d closed connections are still remembered", len(r.open))
		}
	})
}

func TestTheCertificateIsRenewedAtHalfLifeAndServesThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.brief(r.replica(), policy.Set{})
		time.Sleep(61 * time.Minute)
		if n := r.signed.Load(); n != 3 {
			t.Errorf("it asked for %d certificates in an hour and a minute, want 3", n)
		}

		r.outage.Store(true)
		time.Sleep(58 * time.Minute)
		r.want("http", helloName, "http")
		time.Sleep(time.Minute)
		if state := r.state.Load(); !strings.Contains(state.Problem, "istiod is down") {
			t.Errorf("once the certificate has ended, the state is %+v", state)
		}
		r.want("http", helloName, "no valid Istio certificate")
		if n := r.signed.Load(); n > int32(31*time.Minute/(maxRetryDelay/2)) {
			t.Errorf("it asked %d times during the outage", n)
		}

		r.outage.Store(false)
		r.want("http", helloName, "http")
	})
}

func TestARequestNamesTheIdentityOnlyForAReplicaThatAsksForThat(t *testing.T) {
	for asks, want := range map[bool]string{true: "[spiffe://cluster.local/ns/shop/sa/hello]", false: "[]"} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			r.Receive(r.replica(), tunnel.Message{Mesh: &tunnel.MeshConfig{Identity: mtlstest.ID("hello"), Roots: r.ca.Trust.PEM(), NamedCSR: asks}})
			synctest.Wait()
			block, _ := pem.Decode([]byte(*r.csr.Load()))
			if csr, err := x509.ParseCertificateRequest(block.Bytes); err != nil || fmt.Sprint(csr.URIs) != want {
				t.Errorf("got %+v and %v, want %s", csr, err, want)
			}
		})
	}
}
