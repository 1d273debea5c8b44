package transport

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// ParsePin returns a pin as [tunnel.Pin] writes it. It takes either letter case,
// and colons between the bytes as openssl prints them.
func ParsePin(s string) (string, error) {
	digits := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(s)), "sha256:")
	sum, err := hex.DecodeString(strings.ReplaceAll(digits, ":", ""))
	if err != nil || len(sum) != sha256.Size {
		return "", errors.New("a pin is sha256: and 64 hexadecimal digits: copy CA_PIN from the gateway's mesh-env ConfigMap")
	}
	return "sha256:" + hex.EncodeToString(sum), nil
}

// TrustConfig says how a gateway is checked. With no file and no pin, the
// system's roots are used.
type TrustConfig struct {
	CAFiles       []string
	Pins          []string // from ParsePin
	ServerName    string
	IngressCAFile string
	// Stored, if set, returns the roots of an enrolled machine. The files and pins are then trusted beside them.
	Stored func() []tunnel.Root
}

// Trust checks gateways, and the ingress in front of one. It reads its files at
// every dial, so that a CA can be replaced under a running agent.
type Trust struct {
	pins       []string
	serverName string
	roots      []*caFile
	ingress    *caFile // nil for the system's roots
	stored     func() []tunnel.Root
}

// NewTrust fails if a file cannot be used now.
func NewTrust(cfg TrustConfig, log *slog.Logger) (*Trust, error) {
	t := &Trust{pins: cfg.Pins, serverName: cfg.ServerName, stored: cfg.Stored}
	for _, path := range cfg.CAFiles {
		f, err := openCAFile(path, log)
		if err != nil {
			return nil, fmt.Errorf("--ca-file: %w", err)
		}
		t.roots = append(t.roots, f)
	}
	if cfg.IngressCAFile != "" {
		var err error
		if t.ingress, err = openCAFile(cfg.IngressCAFile, log); err != nil {
			return nil, fmt.Errorf("--ingress-ca-file: %w", err)
		}
	}
	return t, nil
}

func (t *Trust) private() bool { return len(t.roots)+len(t.pins) > 0 }

func (t *Trust) gatewayConfig(host string, aim tunnel.Aim) *tls.Config {
	name, verify := t.verifier(host)
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		NextProtos: aim.Protocols(),
		ServerName: name,
		// A pinned root arrives with the chain, too late for RootCAs.
		InsecureSkipVerify: true, // VerifyConnection does the whole check
		VerifyConnection:   func(s tls.ConnectionState) error { return verify(s.PeerCertificates) },
	}
}

// verifier returns the name to ask for, and the check of the chain that comes back.
func (t *Trust) verifier(host string) (name string, verify func([]*x509.Certificate) error) {
	if t.stored != nil {
		roots := t.stored()
		return cmp.Or(t.serverName, roots[0].Name, host), func(chain []*x509.Certificate) error { return t.verifyByAny(roots, chain, host) }
	}
	if t.private() {
		host = tunnel.ServerName
	}
	name = cmp.Or(t.serverName, host)
	return name, func(chain []*x509.Certificate) error { return t.verify(chain, name) }
}

func (t *Trust) verifyByAny(roots []tunnel.Root, chain []*x509.Certificate, host string) (err error) {
	for _, root := range roots {
		one, name := *t, cmp.Or(t.serverName, root.Name, host)
		if root.Pin != "" {
			one.pins = append(slices.Clip(t.pins), root.Pin)
		} else if new(Trust).verify(chain, name) == nil { // the system's roots, which the flags add to here
			return nil
		}
		if err = one.verify(chain, name); err == nil {
			return nil
		}
	}
	return err
}

func (t *Trust) ingressConfig() *tls.Config {
	cfg := &tls.Config{MinVersion: tls.VersionTLS12}
	if t.ingress != nil {
		cfg.RootCAs = x509.NewCertPool()
		t.ingress.addTo(cfg.RootCAs)
	}
	return cfg
}

func (t *Trust) verify(chain []*x509.Certificate, name string) error {
	opts := x509.VerifyOptions{Intermediates: x509.NewCertPool()}
	if t.private() {
		opts.Roots = x509.NewCertPool()
	}
	for _, f := range t.roots {
		f.addTo(opts.Roots)
	}
	for _, cert := range chain {
		opts.Intermediates.AddCert(cert)
		if slices.Contains(t.pins, tunnel.Pin(cert)) {
			opts.Roots.AddCert(cert)
		}
	}
	// The issuer comes first: advice to change the name would mislead if it is wrong.
	if _, err := chain[0].Verify(opts); err != nil {
		return t.explain(err)
	}
	if err := chain[0].VerifyHostname(name); err != nil {
		return reject("the gateway's certificate is for another name (%s): set --server-name", safetext.Printable(err.Error(), 300))
	}
	return nil
}

func (t *Trust) explain(err error) error {
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return reject("the gateway's certificate is out of date (%s): check this machine's clock, then the certificate", invalid.Detail)
	}
	if t.stored != nil {
		return reject("the gateway's certificate is not trusted (%w): check its address. "+
			"If its CA was replaced while this machine was away, start the agent once with the new one as --ca-pin or --ca-file, or give it a new invitation", err)
	}
	fix := "give its CA with --ca-pin or --ca-file, from"
	switch {
	case len(t.roots) > 0:
		fix = "check --gateway, and compare --ca-file with CAROOT_MESHCON in"
	case len(t.pins) > 0:
		fix = "check --gateway, and compare --ca-pin with CA_PIN in"
	}
	return reject("the gateway's certificate is not trusted (%w): %s the gateway's mesh-env ConfigMap", err, fix)
}
