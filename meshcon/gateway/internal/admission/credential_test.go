package admission

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/identity"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/h2"
)

// These tests cover minutes and hours, on a simulated clock. The end-to-end
// tests cover real tokens.

var workload = discovery.Key{Namespace: "shop", Name: "hello"}

// An issuer's tokens are the time of their expiry.
type issuer struct {
	mu      sync.Mutex
	answer  error
	reviews int
}

func tokenFor(life time.Duration) string { return time.Now().Add(life).Format(time.RFC3339Nano) }

func (i *issuer) Verify(_ context.Context, token string) (identity.Identity, *refusal.Error) {
	expires, err := time.Parse(time.RFC3339Nano, token)
	if err != nil || time.Now().After(expires) {
		return nil, refusal.New(refusal.BadToken, "no good")
	}
	return holder{i, expires}, nil
}

func (i *issuer) answerWith(err error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.answer = err
}

type holder struct {
	*issuer
	expires time.Time
}

func (holder) String() string                                               { return "holder" }
func (h holder) Expires() time.Time                                         { return h.expires }
func (holder) MayConnect(discovery.Key, *discovery.Workload) *refusal.Error { return nil }
func (holder) Eligible(discovery.Key, *discovery.Workload) bool             { return true }

func (h holder) Review(context.Context) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reviews++
	return h.answer
}

// A client is an agent's end of an admitted tunnel.
type client struct {
	*issuer
	roster   *roster.Roster
	warnings atomic.Int32
	refused  chan *refusal.Error
}

func connect(t *testing.T, i *issuer, token func() string) *client {
	t.Helper()
	p := &client{issuer: i, roster: roster.New(), refused: make(chan *refusal.Error, 1)}
	mirror, log := discovery.New(), slog.New(slog.DiscardHandler)
	mirror.SetWorkload(workload, &discovery.Workload{Meta: discovery.Meta{Key: workload}})
	cert := selfSigned(t)
	server := New(Config{
		Certificate: func() *tls.Certificate { return cert }, Verifier: i, Mirror: mirror, Roster: p.roster,
		Refused: func(discovery.Key, string, *refusal.Error) {}, Telemetry: telemetry.New(log, false), Log: log,
	})
	near, far := net.Pipe()
	go server.Handle(far)
	conn := h2.Client(tls.Client(near, &tls.Config{InsecureSkipVerify: true}), h2.Config{Accept: tunnel.Stream.Reset})
	t.Cleanup(func() {
		server.Close()
		_ = conn.Close()
		time.Sleep(time.Minute) // for the last timers
	})

	stream, err := conn.Open(tunnel.Request{Authority: tunnel.ControlAuthority})
	if err != nil {
		t.Fatal(err)
	}
	control := tunnel.NewControl(stream, tunnel.MaxMessageSize)
	_ = control.Send(tunnel.Message{Hello: &tunnel.Hello{
		Version: 1, AgentID: "01234567", Namespace: workload.Namespace, Workload: workload.Name, Token: token(),
	}})
	if m, err := control.Receive(); m.Welcome == nil {
		t.Fatalf("got %+v, %v; want a welcome", m, err)
	}
	go func() {
		for m, err := control.Receive(); err == nil; m, err = control.Receive() {
			switch {
			case m.Renew != nil:
				_ = control.Send(tunnel.Message{Token: &tunnel.Token{Value: token()}})
			case m.Warning != nil:
				p.warnings.Add(1)
			case m.Refusal != nil:
				p.refused <- m.Refusal
			}
		}
	}()
	return p
}

func selfSigned(t *testing.T) *tls.Certificate {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	if err != nil {
		t.Fatal(err)
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
}

func (p *client) lasts(t *testing.T, period time.Duration) {
	t.Helper()
	select {
	case refused := <-p.refused:
		t.Fatalf("the tunnel was revoked: %v", refused)
	case <-time.After(period):
	}
	if len(p.roster.View(workload).Members) != 1 {
		t.Fatal("the tunnel has left the roster")
	}
}

func (p *client) endsWithin(t *testing.T, limit time.Duration, reason refusal.Reason) {
	t.Helper()
	select {
	case refused := <-p.refused:
		if refused.Reason != reason {
			t.Errorf("it was revoked for %s, want %s", refused.Reason, reason)
		}
	case <-time.After(limit):
		t.Fatalf("the tunnel is still open after %v", limit)
	}
	if len(p.roster.Workloads()) != 0 {
		t.Error("the tunnel is still in the roster")
	}
}

func fixed(token string) func() string { return func() string { return token } }

func TestARevokedTokenIsNoticedWithinFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := connect(t, &issuer{}, fixed(tokenFor(24*time.Hour)))
		p.lasts(t, 20*time.Minute)
		p.answerWith(refusal.New(refusal.BadToken, "revoked"))
		p.endsWithin(t, 5*time.Minute, refusal.BadToken)
		if p.reviews > 7 {
			t.Errorf("%d reviews in 25 minutes", p.reviews)
		}
	})
}

func TestABadRenewalLeavesTheOldTokenUntilItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var broken atomic.Bool
		p := connect(t, &issuer{}, func() string {
			if broken.Swap(true) {
				return "half-written"
			}
			return tokenFor(10 * time.Minute)
		})
		p.lasts(t, 10*time.Minute-time.Second)
		if p.warnings.Load() == 0 {
			t.Error("the agent was not warned")
		}
		p.endsWithin(t, 2*time.Second, refusal.TokenExpired)
	})
}

func TestATunnelOutlivesItsTokenOnlyDuringAnOutage(t *testing.T) {
	outage := fmt.Errorf("%w: timeout", identity.ErrUnreachable)
	t.Run("for an hour at most", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			p := connect(t, &issuer{answer: outage}, fixed(tokenFor(time.Minute)))
			p.lasts(t, time.Hour)
			p.endsWithin(t, time.Minute+2*reviewRetry, refusal.TokenExpired)
		})
	})
	t.Run("and may be renewed when it ends", func(t *testing.T) {
		for range 20 { // checks are jittered
			synctest.Test(t, func(t *testing.T) {
				var mintable atomic.Bool
				old := tokenFor(time.Minute)
				p := connect(t, &issuer{answer: outage}, func() string {
					if mintable.Load() {
						return tokenFor(time.Hour)
					}
					return old
				})
				p.lasts(t, 3*time.Minute+time.Second)
				mintable.Store(true)
				p.answerWith(nil)
				p.lasts(t, time.Minute)
			})
		}
	})
	t.Run("and no longer than the outage", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			p := connect(t, &issuer{answer: outage}, fixed(tokenFor(time.Minute)))
			p.lasts(t, 3*time.Minute)
			p.answerWith(nil)
			p.endsWithin(t, 2*reviewRetry, refusal.TokenExpired)
		})
	})
}

func TestATunnelAdmittedDuringAnOutageIsReviewedAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := connect(t, &issuer{answer: identity.ErrUnreachable}, fixed(tokenFor(24*time.Hour)))
		p.lasts(t, time.Minute)
		p.answerWith(refusal.New(refusal.BadToken, "revoked"))
		p.endsWithin(t, 2*reviewRetry, refusal.BadToken)
	})
}

func FuzzHello(f *testing.F) {
	f.Add(`{"version":1,"agentID":"01234567","namespace":"shop","workload":"a.b","ports":["http"]}`)
	f.Add(`{"version":9,"agentID":"\u001b[2J12345","namespace":"","workload":"..","ports":[""]}`)
	f.Fuzz(func(t *testing.T, line string) {
		var h *tunnel.Hello
		if json.Unmarshal([]byte(line), &h) != nil || checkHello(h) != nil {
			return
		}
		// These go into logs and status as they are.
		for _, text := range append(h.Ports, h.AgentID, h.Namespace, h.Workload) {
			if text == "" || safetext.Printable(text, 64) != text {
				t.Errorf("accepted %q", text)
			}
		}
	})
}
