package admission

import (
	"context"
	"sync/atomic"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/resume"
	"github.com/meshcon/meshcon/pkg/relay"
)

// A link is a tunnel, as the roster holds it.
type link struct {
	tunnel.Session
	bundled *resume.Tunnel // the same tunnel, if its streams can outlive it
	doubted atomic.Bool
}

func (l *link) Open(_ context.Context, in tunnel.Inbound) (relay.Pending, error) {
	if l.bundled != nil {
		return l.bundled.Open(in.Request())
	}
	return l.Session.Open(in.Request())
}

func (l *link) Close() error {
	if l.bundled != nil {
		return l.bundled.Close()
	}
	return l.Session.Close()
}

func (l *link) Overdue() bool { return l.doubted.Load() || l.Session.Overdue() }

// doubt makes the link overdue until it has answered a fresh ping.
func (l *link) doubt(ctx context.Context) {
	if l.doubted.CompareAndSwap(false, true) {
		go func() {
			if l.Ping(ctx) == nil {
				l.doubted.Store(false)
			}
		}()
	}
}
