package authority

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/once"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/userfile"
)

// pollInterval is how often the files are read. Polling also sees the kubelet's
// swap of a symbolic link, which a watch on the file would miss.
const pollInterval = 2 * time.Second

// Files is a certificate that someone else renews.
type Files struct {
	certPath, keyPath string
	log               *slog.Logger
	current           atomic.Pointer[tls.Certificate]
	root              atomic.Pointer[tunnel.Root]
}

// OpenFiles reads a certificate and its key.
func OpenFiles(certPath, keyPath string, log *slog.Logger) (*Files, error) {
	f := &Files{certPath: certPath, keyPath: keyPath, log: log}
	_, err := f.load()
	return f, err
}

// Certificate returns the last one that could be read.
func (f *Files) Certificate() *tls.Certificate { return f.current.Load() }

// Root returns how an enrolled machine recognises that certificate.
func (f *Files) Root() tunnel.Root { return *f.root.Load() }

// Run follows the files until ctx ends. While they are broken, the old certificate stays in use.
// It calls renewed after each change.
func (f *Files) Run(ctx context.Context, renewed func()) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	var logged once.Causes
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		changed, err := f.load()
		if logged.First(f.certPath, err) {
			f.log.Error("keeping the old certificate", "error", err)
		} else if changed {
			f.log.Info("using a new certificate", "file", f.certPath, "expires", f.Certificate().Leaf.NotAfter)
			renewed()
		}
	}
}

func (f *Files) load() (changed bool, err error) {
	cert, err := userfile.KeyPairFiles(f.certPath, f.keyPath)
	if err != nil {
		return false, fmt.Errorf("--tls-cert-file and --tls-key-file: %w", err)
	}
	if end := cert.Leaf.NotAfter; time.Now().After(end) {
		return false, fmt.Errorf("--tls-cert-file %s expired at %s: renew it", f.certPath, end.UTC().Format(time.RFC3339))
	}
	if old := f.current.Load(); old != nil && slices.EqualFunc(old.Certificate, cert.Certificate, bytes.Equal) {
		return false, nil
	}
	root, err := rootOf(cert)
	if err != nil {
		return false, fmt.Errorf("--tls-cert-file %s: %w", f.certPath, err)
	}
	f.root.Store(&root)
	f.current.Store(&cert)
	return true, nil
}

// rootOf pins the highest certificate that the chain leads up to, which outlasts the most renewals.
// A certificate from a public CA gets no pin, since those CAs change their intermediates without notice.
func rootOf(cert tls.Certificate) (tunnel.Root, error) {
	chain, err := x509.ParseCertificates(slices.Concat(cert.Certificate...))
	if err != nil {
		return tunnel.Root{}, err
	}
	root := tunnel.Root{Name: serverName(cert.Leaf)}
	opts := x509.VerifyOptions{Intermediates: x509.NewCertPool()}
	for _, issuer := range chain[1:] {
		opts.Intermediates.AddCert(issuer)
	}
	if _, err := cert.Leaf.Verify(opts); err == nil {
		return root, nil
	}
	top := cert.Leaf
	for range chain { // the file may list them in any order
		if i := slices.IndexFunc(chain, func(issuer *x509.Certificate) bool { return top.CheckSignatureFrom(issuer) == nil }); i >= 0 {
			top = chain[i]
		}
	}
	root.Pin = tunnel.Pin(top)
	return root, nil
}

// serverName returns a name that a user's certificate is valid for. An agent needs one
// to verify a replica that it reaches by a balancer's IP, or through a port-forward.
func serverName(leaf *x509.Certificate) string {
	switch {
	case len(leaf.DNSNames) > 0:
		return strings.Replace(leaf.DNSNames[0], "*", "meshcon", 1)
	case len(leaf.IPAddresses) > 0:
		return leaf.IPAddresses[0].String()
	}
	return ""
}
