package authority

import (
	"crypto/x509"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// These cover months, on a simulated clock. The end-to-end tests cover the Secret and the files.

func fresh(t testing.TB) map[string][]byte {
	data, err := newCA()
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func detached() *Own { return &Own{changed: func() {}, log: slog.New(slog.DiscardHandler)} }

// verify checks the serving certificate as an agent with the published roots does.
func verify(o *Own, at time.Time) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(o.Roots()))
	_, err := o.Certificate().Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: tunnel.ServerName, CurrentTime: at})
	return err
}

func TestTheCertificateIsRenewedWellBeforeItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const day = 24 * time.Hour
		o := detached()
		if err := o.use(fresh(t)); err != nil {
			t.Fatal(err)
		}
		pin, serials := o.Pin(), map[string]bool{}
		for n := range 100 {
			// Also for an agent whose clock is wrong.
			for _, skew := range []time.Duration{-23 * time.Hour, 0, 9 * day} {
				if err := verify(o, time.Now().Add(skew)); err != nil {
					t.Fatalf("on day %d, %v off: %v", n, skew, err)
				}
			}
			serials[o.Certificate().Leaf.SerialNumber.String()] = true
			time.Sleep(day)
		}
		time.Sleep(365 * day) // with no handshake at all
		if err := verify(o, time.Now()); err != nil || len(serials) != 5 || o.Pin() != pin {
			t.Errorf("%d certificates in 100 days, and a year later: %v", len(serials), err)
		}
	})
}

func TestASecretThatCannotBeUsedLeavesTheOldCA(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		expired := fresh(t)
		time.Sleep(caLife + time.Hour)
		o, next := detached(), fresh(t)
		if err := o.use(fresh(t)); err != nil {
			t.Fatal(err)
		}
		pin := o.Pin()
		for want, data := range map[string]map[string][]byte{
			"tls.crt and tls.key": {"tls.crt": next["tls.crt"], "tls.key": expired["tls.key"]},
			"ca.crt":              {"tls.crt": next["tls.crt"], "tls.key": next["tls.key"], "ca.crt": []byte("cut off")},
			"expired":             expired,
		} {
			if err := o.use(data); err == nil || !strings.Contains(err.Error(), want) || o.Pin() != pin || verify(o, time.Now()) != nil {
				t.Errorf("got %v, want %q and the old CA", err, want)
			}
		}
	})
}

func FuzzSecret(f *testing.F) {
	one, other := fresh(f), fresh(f)
	f.Add(one["tls.crt"], one["tls.key"], other["tls.crt"])
	f.Add(one["tls.crt"], other["tls.key"], []byte{})
	f.Add(one["tls.key"], one["tls.crt"], one["tls.key"])
	f.Fuzz(func(t *testing.T, cert, key, extra []byte) {
		o := detached()
		if o.use(map[string][]byte{"tls.crt": cert, "tls.key": key, "ca.crt": extra}) != nil {
			return
		}
		// The roots are public, and the chain must let an agent check by pin alone.
		root, err := x509.ParseCertificate(o.Certificate().Certificate[1])
		if err != nil || tunnel.Pin(root) != o.Pin() || strings.Contains(o.Roots(), "PRIVATE KEY") {
			t.Errorf("it would publish %q: %v", o.Roots(), err)
		}
	})
}

func TestMachinesPinTheTopOfAnOperatorsChain(t *testing.T) {
	issuer, err := parseCA(fresh(t))
	stranger, errStranger := parseCA(fresh(t))
	if err != nil || errStranger != nil {
		t.Fatal(err, errStranger)
	}
	cert, err := issuer.issue()
	if err != nil {
		t.Fatal(err)
	}
	leaf, top, stray := cert.Leaf, issuer.signer.Leaf, stranger.signer.Leaf
	for name, c := range map[string]struct {
		chain [][]byte
		want  *x509.Certificate
	}{
		"alone": {[][]byte{leaf.Raw}, leaf}, "with its CA": {[][]byte{leaf.Raw, top.Raw}, top},
		"with another CA too": {[][]byte{leaf.Raw, top.Raw, stray.Raw}, top},
	} {
		cert.Certificate = c.chain
		if got, err := rootOf(*cert); err != nil || got != (tunnel.Root{Pin: tunnel.Pin(c.want), Name: tunnel.ServerName}) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}
