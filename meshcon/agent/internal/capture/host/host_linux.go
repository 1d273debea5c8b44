package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/names"
	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/resolver"
	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/tun"
	"github.com/meshcon/meshcon/meshcon/internal/direct"
	"github.com/meshcon/meshcon/meshcon/internal/once"
	"github.com/meshcon/meshcon/meshcon/internal/retry"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// reviewInterval is how soon the set-up is mended after another program has undone it.
// systemd-networkd deletes the rules of others when it restarts, and resolved may start after the agent.
const reviewInterval = 2 * time.Second

// A Host is the set-up of one machine.
type Host struct {
	*tun.Device
	routes []netip.Prefix
	log    *slog.Logger
	logged once.Causes

	conf, upstream resolver.Conf

	mu       sync.Mutex
	resolved resolved
	domains  []string
	closed   bool
}

// Open makes the device, which gets no traffic before [Host.Apply].
func Open(ranges names.Ranges, routes []netip.Prefix, log *slog.Logger) (*Host, error) {
	device, err := tun.Create(ranges)
	switch {
	case errors.Is(err, unix.EBUSY):
		return nil, errors.New("another agent captures this machine, with the device " + tun.Name + ": stop it, or use --capture command")
	case errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("--capture host needs CAP_NET_ADMIN and access to %s: run it as root, or use --capture command, which needs neither, or --proxy: %w", tun.Path, err)
	case err != nil:
		return nil, fmt.Errorf("--capture host needs a TUN device (in Docker, add --device %s --cap-add NET_ADMIN), or else use --proxy: %w", tun.Path, err)
	}
	h := &Host{Device: device, routes: routes, log: log, resolved: resolved{device: device}}
	for _, madeUp := range device.Ranges.All() {
		h.domains = append(h.domains, resolver.ReverseZone(madeUp))
	}
	h.conf.Path, h.upstream.Path = resolver.ConfPath, resolvedUpstream
	// Replies come from addresses that other links lead to, which a strict reverse path filter may take for forged.
	_ = os.WriteFile("/proc/sys/net/ipv4/conf/"+tun.Name+"/rp_filter", []byte("2"), 0) // a container may forbid it
	// The rules of a killed run may name other ranges.
	h.deleteRules()
	direct.SetMarking(true)
	return h, nil
}

// Apply leads traffic to the device, and with it the queries for the cluster names of a profile.
func (h *Host) Apply(profile tunnel.Profile) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil
	}
	// None is ever taken away, or the names under it would go outside.
	for _, domain := range slices.Concat([]string{"svc", "svc." + profile.ClusterDomain}, profile.Namespaces) {
		if tunnel.IsDomain(domain) && !slices.Contains(h.domains, domain) {
			h.domains = append(h.domains, domain)
		}
	}
	if err := errors.Join(h.Route(tableCalls, slices.Concat(h.Ranges.All(), h.routes)...), h.Route(tableDNS, tun.Everything()...)); err != nil {
		return err
	}
	onlyResolved := !slices.ContainsFunc(h.conf.Nameservers(), func(server netip.AddrPort) bool { return server != resolvedStub })
	running, err := h.resolved.apply(h.domains)
	if !onlyResolved && err != nil {
		h.log.Debug("systemd-resolved takes no settings, so only programs that read resolv.conf get cluster names", "error", err)
		err = nil
	}
	return errors.Join(err, h.addRules(!running || !onlyResolved))
}

// Review is Apply once the agent runs, when a failure is logged and tried again.
func (h *Host) Review(profile tunnel.Profile) {
	const message = "cannot keep this machine's capture set up"
	if err := h.Apply(profile); h.logged.First(message, err) {
		h.log.Warn(message, "error", err)
	}
}

// Keep reviews the set-up until ctx ends, or until someone sets the device down, which loses its addresses.
func (h *Host) Keep(ctx context.Context, profile func() tunnel.Profile) {
	for retry.Sleep(ctx, reviewInterval) {
		if link, err := netlink.LinkByIndex(h.Index); err == nil && link.Attrs().Flags&net.FlagUp == 0 {
			return
		}
		h.Review(profile())
	}
}

// Nameservers returns where to send the outside queries that reach the agent's own address. Only resolved
// sends those, for a name such as a.b.docs.dev while dev is a namespace, so they must not go back to it.
func (h *Host) Nameservers() []netip.AddrPort {
	servers := h.conf.Nameservers()
	if slices.Contains(servers, resolvedStub) {
		servers = h.upstream.Nameservers()
	}
	return slices.DeleteFunc(servers, func(server netip.AddrPort) bool { return server.Addr() == h.Ranges.Resolver() })
}

// Close leaves the machine as it was.
func (h *Host) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	h.deleteRules()
	h.resolved.disconnect()
	_ = h.File.Close()
	direct.SetMarking(false)
}
