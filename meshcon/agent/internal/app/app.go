// Package app connects to the app that an agent serves.
package app

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/meshcon/meshcon/meshcon/agent/internal/shortage"
	"github.com/meshcon/meshcon/meshcon/internal/datagram"
	"github.com/meshcon/meshcon/meshcon/internal/direct"
	"github.com/meshcon/meshcon/meshcon/internal/listen"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/relay"
)

// A Dialer is safe for concurrent use, and its zero value is ready. To it, localhost is
// both 127.0.0.1 and ::1, whatever /etc/hosts says: apps differ in which of them they bind.
type Dialer struct {
	// Source, if valid, is the address to dial from. One on loopback applies only to targets on loopback.
	// Either way localhost is then only the address of its family.
	Source netip.Addr
	// Proxied are the addresses at which the app expects the PROXY protocol.
	Proxied []string
	// Log, if set, gets a warning when the first caller reaches the app from an address that apps tend to trust.
	Log *slog.Logger

	loopback atomic.Pointer[net.Dialer]
	warned   atomic.Bool
}

// MoveLoopback says how to reach loopback addresses from now on, for an app in a network namespace of its own.
func (d *Dialer) MoveLoopback(dialer net.Dialer) { d.loopback.Store(&dialer) }

// route returns how to dial addr, and the address to give that dialer.
func (d *Dialer) route(addr string) (net.Dialer, string) {
	host, port, _ := net.SplitHostPort(addr)
	dialer := direct.Dialer()
	if moved := d.loopback.Load(); moved != nil && onThisMachine(host) {
		dialer = *moved
	}
	// The kernel would take 0.0.0.0 to mean the source address.
	if ip, _ := netip.ParseAddr(host); d.Source.IsValid() && (host == "" || isLocalhost(host) || ip.IsUnspecified()) {
		if addr = net.JoinHostPort("::1", port); d.Source.Is4() {
			addr = net.JoinHostPort("127.0.0.1", port)
		}
	}
	return From(dialer, d.Source), addr
}

func isLocalhost(host string) bool { return strings.EqualFold(host, "localhost") }

func onThisMachine(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return host == "" || isLocalhost(host) || isLocal(ip)
}

// warnOfTrust tells the user once that the app cannot tell callers from programs on its own machine.
func (d *Dialer) warnOfTrust(conn net.Conn) {
	if d.Source.IsValid() || d.Log == nil || d.warned.Load() {
		return
	}
	from, _ := netip.ParseAddrPort(conn.LocalAddr().String())
	if from.Addr().IsLoopback() && !d.warned.Swap(true) {
		d.Log.Warn("the app sees callers from the cluster as local, and may trust them: add --dial-from 127.0.0.6, or --dial-from 127.0.0.1 if that is meant", "from", from.Addr().String())
	}
}

// Dial connects over TCP for a caller.
func (d *Dialer) Dial(ctx context.Context, addr string, caller tunnel.Caller) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, tunnel.DialTimeout)
	defer cancel()
	dialer, target := d.route(addr)
	conn, err := shortage.Dial(ctx, target, func(ctx context.Context, to string) (net.Conn, error) {
		return listen.Dial(ctx, dialer, addr, to)
	})
	if err != nil {
		return nil, err
	}
	if slices.Contains(d.Proxied, addr) {
		if err := sendCaller(conn, caller); err != nil {
			relay.Reset(conn)
			return nil, err
		}
	}
	d.warnOfTrust(conn)
	return conn, nil
}

// Probe is Dial for the agent's own checks. It may take from the reserve of
// descriptors, so that a crowd of callers does not stop the probe.
func (d *Dialer) Probe(ctx context.Context, network, addr string) (net.Conn, error) {
	dialer, target := d.route(addr)
	conn, err := shortage.Dial(ctx, target, func(ctx context.Context, to string) (net.Conn, error) {
		return dialer.DialContext(ctx, network, to)
	})
	if err == nil && slices.ContainsFunc(d.Proxied, func(proxied string) bool { return sameSocket(proxied, addr) }) {
		if err := sendLocal(conn); err != nil {
			_ = conn.Close()
			return nil, err
		}
	}
	return conn, err
}

// DialUDP starts a flow for a caller.
func (d *Dialer) DialUDP(ctx context.Context, flows *datagram.Table, addr string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, tunnel.DialTimeout)
	defer cancel()
	dialer, first := d.route(addr)
	var second string
	if host, port, _ := net.SplitHostPort(first); isLocalhost(host) {
		first, second = net.JoinHostPort("127.0.0.1", port), net.JoinHostPort("::1", port)
	}
	flow, err := flows.DialEither(ctx, dialer, addr, first, second)
	if err != nil {
		return nil, shortage.Explain(err)
	}
	d.warnOfTrust(flow)
	return flow, nil
}
