package pool

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

const (
	// A lookup waits lookupTunnelWait for a tunnel, and lookupTimeout in all. A resolver gives up after 5 s.
	lookupTunnelWait = time.Second
	lookupTimeout    = 4 * time.Second
)

// Lookup returns nil if name is that of a Service which the workload may call, and a refusal if it is not.
// Any other error means that no replica has said. A gateway that is too old to be asked counts as a yes.
func (p *Pool) Lookup(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	wait, cancelWait := context.WithTimeout(ctx, lookupTunnelWait)
	defer cancelWait()
	if err := p.Connected(wait); err != nil {
		return err
	}
	links := p.snapshot()
	if len(links) > 0 && !slices.ContainsFunc(links, func(l *link) bool { return slices.Contains(l.features, tunnel.FeatureLookup) }) {
		return nil
	}
	stream, err := p.request(ctx, tunnel.LookupRequest(name), tunnel.Features{tunnel.FeatureLookup}, nil)
	if err == nil {
		_ = stream.Close()
	} else if refused := refusal.As(err); refused != nil && aboutTheReplica(refused.Reason) {
		return errors.New(refused.Error())
	}
	return err
}
