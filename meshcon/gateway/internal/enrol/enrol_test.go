package enrol

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/discovery/fixture"
	"github.com/meshcon/meshcon/meshcon/internal/invitation"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// The end-to-end tests cover binding a key, which needs an API server.

var db, db0 = fixture.Key("shop/db"), fixture.Key("shop/db-0")

// session returns both ends of a TLS connection.
func session(t *testing.T) (agent, replica *tls.Conn) {
	public, key, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{tunnel.ServerName}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	if err != nil {
		t.Fatal(err)
	}
	cert, _ := x509.ParseCertificate(der)
	roots := x509.NewCertPool()
	roots.AddCert(cert)
	near, far := net.Pipe()
	agent = tls.Client(near, &tls.Config{RootCAs: roots, ServerName: tunnel.ServerName})
	replica = tls.Server(far, &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}, SessionTicketsDisabled: true})
	done := make(chan error)
	go func() { done <- replica.HandshakeContext(t.Context()) }()
	if err := errors.Join(agent.HandshakeContext(t.Context()), <-done); err != nil {
		t.Fatal(err)
	}
	return agent, replica
}

func TestAProofHoldsOnlyForItsOwnSessionAndKey(t *testing.T) {
	public, key, _ := ed25519.GenerateKey(nil)
	otherKey, _, _ := ed25519.GenerateKey(nil)
	agent, replica := session(t)
	_, otherSession := session(t)
	proof, err := tunnel.Prove(agent, db0.Name, key)
	if err != nil {
		t.Fatal(err)
	}
	if c, refused := Verify(nil, replica, db, proof); refused != nil || c.Machine() != db0 || c.key != base64.StdEncoding.EncodeToString(public) {
		t.Errorf("got %+v, %v", c, refused)
	}
	if _, refused := Verify(nil, otherSession, db, proof); refused == nil {
		t.Error("it holds on another session")
	}
	for _, bad := range []tunnel.Proof{
		{Machine: db0.Name, Key: otherKey, Signature: proof.Signature}, {Machine: db0.Name, Key: public[:5], Signature: proof.Signature},
		{Machine: db0.Name, Key: public}, {Machine: "db-0\n", Key: public, Signature: proof.Signature},
	} {
		if _, refused := Verify(nil, replica, db, &bad); refused == nil {
			t.Errorf("%+v holds", bad)
		}
	}
}

// The Desk has no client here, so a request to the API server would panic.
func TestAllButAFreshInvitationIsAnsweredFromTheMirror(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mirror, connected := discovery.New(), true
		desk := &Desk{Mirror: mirror, Connected: func() bool { return connected }}
		want := func(words string, workload discovery.Key, key, secret string) {
			t.Helper()
			refused := desk.Enrol(t.Context(), Claim{mirror: mirror, workload: workload, machine: db0, key: key}, []byte(secret))
			if (refused == nil) != (words == "") || refused != nil && !strings.Contains(refused.Message, words) {
				t.Errorf("got %v, want %q", refused, words)
			}
		}
		want("does not know", db, "mine", "secret")
		m := discovery.Machine{Meta: fixture.Meta("shop/db-0"), Workload: db}
		m.Spec.Invitation = &v1alpha1.Invitation{SecretHash: invitation.Hash([]byte("secret")), Expires: metav1.NewTime(time.Now().Add(time.Hour))}
		mirror.SetMachine(db0, new(m))
		want("does not know", db, "mine", "guess")
		want("does not know", fixture.Key("shop/other"), "mine", "secret")
		want("add {enrolled: true}", db, "mine", "secret")
		time.Sleep(time.Hour)
		want("expired", db, "mine", "secret")

		m.Spec.Key = &v1alpha1.MachineKey{Ed25519: "mine"}
		mirror.SetMachine(db0, new(m))
		want("", db, "mine", "secret")
		want("already used", db, "theirs", "secret")
		want("does not know", db, "theirs", "guess")
		connected = false
		want("cannot tell yet", db, "theirs", "newer")

		other := Claim{mirror: mirror, workload: fixture.Key("shop/other"), machine: db0, key: "mine"}
		admits := fixture.Edited(fixture.Workload("shop/other"), func(w *discovery.Workload) { w.Spec.Principals = []v1alpha1.Principal{{Enrolled: true}} })
		if refused := other.MayConnect(admits.Key, admits); refused == nil || refused.Reason != refusal.NotEnrolled {
			t.Errorf("a machine that connects as another workload: %v", refused)
		}
	})
}

func TestLastSeenCostsFewWritesAndEndsExact(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mirror := discovery.New()
		mirror.SetMachine(db0, &discovery.Machine{Meta: fixture.Meta("shop/db-0")})
		var mu sync.Mutex
		writes := 0
		s := NewSightings(nil, mirror)
		s.write = func(_ context.Context, m *discovery.Machine, seen time.Time) error {
			mu.Lock()
			defer mu.Unlock()
			writes++
			mirror.SetMachine(db0, fixture.Edited(new(*m), func(m *discovery.Machine) { m.Status.LastSeen = new(metav1.NewTime(seen.Truncate(time.Second))) }))
			return nil
		}
		go s.Run(t.Context(), slog.New(slog.DiscardHandler))
		want := func(least, most int) {
			t.Helper()
			mu.Lock()
			defer mu.Unlock()
			if writes < least || writes > most {
				t.Errorf("%d writes, want %d to %d", writes, least, most)
			}
			writes = 0
		}

		for range 600 { // ten minutes of an agent that keeps reconnecting
			closed := s.Opened(db0)
			time.Sleep(time.Second)
			closed()
		}
		want(10, 11)
		closed := s.Opened(db0)
		time.Sleep(24*time.Hour + 30*time.Second)
		want(24, 26)
		closed()
		left := time.Now()
		time.Sleep(24 * time.Hour)
		want(1, 1)
		synctest.Wait()
		if seen := mirror.Machine(db0).Status.LastSeen; !seen.Time.Equal(left) || len(s.seen) > 0 {
			t.Errorf("it left at %v, and was last seen at %v; %d are remembered", left, seen, len(s.seen))
		}
	})
}
