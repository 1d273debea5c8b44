// Package app connects to the app that an agent serves.
package app

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"

	"github.com/meshcon/meshcon/meshcon/agent/internal/shortage"
	"github.com/meshcon/meshcon/meshcon/internal/datagram"
	"github.com/meshcon/meshcon/meshcon/internal/direct"
	"github.com/meshcon/meshcon/meshcon/internal/listen"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// A Dialer is safe for concurrent use, and its zero value is ready. To it, localhost is
// both 127.0.0.1 and ::1, whatever /etc/hosts says: apps differ in which of them they bind.
type Dialer struct {
	loopback atomic.Pointer[net.Dialer]
}

// MoveLoopback says how to reach loopback addresses from now on, for an app in a network namespace of its own.
func (d *Dialer) MoveLoopback(dialer net.Dialer) { d.loopback.Store(&dialer) }

func (d *Dialer) dialerFor(addr string) net.Dialer {
	host, _, _ := net.SplitHostPort(addr)
	ip, _ := netip.ParseAddr(host)
	local := host == "" || isLocalhost(host) || ip.IsLoopback() || ip.IsUnspecified()
	if moved := d.loopback.Load(); moved != nil && local {
		return *moved
	}
	return direct.Dialer()
}

func isLocalhost(host string) bool { return strings.EqualFold(host, "localhost") }

// Dial connects over TCP for a caller.
func (d *Dialer) Dial(ctx context.Context, addr string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, tunnel.DialTimeout)
	defer cancel()
	return shortage.Dial(ctx, addr, func(ctx context.Context, to string) (net.Conn, error) {
		return listen.Dial(ctx, d.dialerFor(addr), addr, to)
	})
}

// Probe is Dial for the agent's own checks. It may take from the reserve of
// descriptors, so that a crowd of callers does not stop the probe.
func (d *Dialer) Probe(ctx context.Context, network, addr string) (net.Conn, error) {
	dialer := d.dialerFor(addr)
	return shortage.Dial(ctx, addr, func(ctx context.Context, to string) (net.Conn, error) {
		return dialer.DialContext(ctx, network, to)
	})
}

// DialUDP starts a flow for a caller.
func (d *Dialer) DialUDP(ctx context.Context, flows *datagram.Table, addr string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, tunnel.DialTimeout)
	defer cancel()
	first, second := addr, ""
	if host, port, _ := net.SplitHostPort(addr); isLocalhost(host) {
		first, second = net.JoinHostPort("127.0.0.1", port), net.JoinHostPort("::1", port)
	}
	flow, err := flows.DialEither(ctx, d.dialerFor(addr), addr, first, second)
	if err != nil {
		return nil, shortage.Explain(err)
	}
	return flow, nil
}
