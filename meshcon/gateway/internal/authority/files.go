package authority

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/once"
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
}

// OpenFiles reads a certificate and its key.
func OpenFiles(certPath, keyPath string, log *slog.Logger) (*Files, error) {
	f := &Files{certPath: certPath, keyPath: keyPath, log: log}
	_, err := f.load()
	return f, err
}

// Certificate returns the last one that could be read.
func (f *Files) Certificate() *tls.Certificate { return f.current.Load() }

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
	old := f.current.Swap(&cert)
	return old == nil || !slices.EqualFunc(old.Certificate, cert.Certificate, bytes.Equal), nil
}
