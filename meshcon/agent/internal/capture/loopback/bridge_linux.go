package loopback

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshcon/meshcon/meshcon/agent/internal/app"
	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/names"
	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/namespace"
	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/resolver"
	"github.com/meshcon/meshcon/meshcon/agent/internal/dial"
	"github.com/meshcon/meshcon/meshcon/agent/internal/listening"
	"github.com/meshcon/meshcon/meshcon/internal/datagram"
	"github.com/meshcon/meshcon/meshcon/internal/listen"
	"github.com/meshcon/meshcon/meshcon/internal/once"
	"github.com/meshcon/meshcon/meshcon/internal/retry"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/relay"
)

const (
	// pollInterval is how long a new listener may take to show on the other side. The kernel announces none.
	pollInterval = 50 * time.Millisecond
	// maxPorts bounds the agent's listeners on each side.
	maxPorts = 1024
)

var localhost = netip.MustParseAddr("127.0.0.1")

// Config describes a [Bridge].
type Config struct {
	Inside *namespace.Namespace
	Dialer *dial.Dialer
	// DNS answers inside at those of the machine's Nameservers that are on loopback. The command
	// turns to them when the machine replaces its resolv.conf, which takes our mount with it.
	DNS         *resolver.Server
	Nameservers func() []netip.AddrPort
	Log         *slog.Logger
}

// A Bridge keeps the listeners of both sides in step.
type Bridge struct {
	cfg             Config
	machine, inside side
	logged          once.Causes
	serving         sync.WaitGroup
}

// A side is one of the two network namespaces.
type side struct {
	listening.Lister
	dialer net.Dialer
	// ours are the agent's own listeners here, each with the function that closes it.
	ours map[listening.Port]func() error
}

// New returns a bridge that listens nowhere yet.
func New(cfg Config) *Bridge {
	return &Bridge{
		cfg:     cfg,
		machine: side{Lister: listening.Lister{Socket: unix.Socket}, ours: map[listening.Port]func() error{}},
		inside:  side{Lister: listening.Lister{Socket: cfg.Inside.Socket}, ours: map[listening.Port]func() error{}, dialer: net.Dialer{Control: cfg.Inside.Control}},
	}
}

// Run follows both sides until ctx ends, which resets what the bridge carries.
func (b *Bridge) Run(ctx context.Context) {
	for retry.Sleep(ctx, pollInterval) {
		b.Update(ctx)
	}
	for _, s := range []*side{&b.machine, &b.inside} {
		s.keepOnly(nil)
		s.Close()
	}
	b.serving.Wait()
}

// Update brings both sides in step once. It must not run beside [Bridge.Run].
func (b *Bridge) Update(ctx context.Context) {
	const blind = "cannot list listening sockets, so the command and this machine do not share their loopback"
	outer, outerErr := b.machine.theirs()
	inner, innerErr := b.inside.theirs()
	if err := errors.Join(outerErr, innerErr); b.logged.First(blind, err) {
		b.cfg.Log.Warn(blind, "error", err)
	}
	b.mirror(ctx, &b.inside, &b.machine, b.withNameservers(outer), inner)
	b.mirror(ctx, &b.machine, &b.inside, inner, outer)
}

// withNameservers adds those on loopback, which need not be listeners: Docker's is a NAT rule. It narrows
// a wildcard DNS port, which would keep them from being bound.
func (b *Bridge) withNameservers(ports []listening.Port) (all []listening.Port) {
	for _, server := range b.cfg.Nameservers() {
		if server.Addr().IsLoopback() {
			all = append(all, listening.Port{Protocol: tunnel.TCP, Addr: server}, listening.Port{Protocol: tunnel.UDP, Addr: server})
		}
	}
	for _, p := range ports {
		if p.Addr.Port() == resolver.Port && p.Addr.Addr().IsUnspecified() {
			p = listening.Port{Protocol: p.Protocol, Addr: netip.AddrPortFrom(localhost, resolver.Port)}
		}
		all = append(all, p)
	}
	return all
}

// theirs returns the ports of other programs.
func (s *side) theirs() ([]listening.Port, error) {
	ports, err := s.List()
	return slices.DeleteFunc(ports, func(p listening.Port) bool { return s.ours[p] != nil }), err
}

func (s *side) keepOnly(wanted []listening.Port) {
	for p, stop := range s.ours {
		if !slices.Contains(wanted, p) {
			_ = stop()
			delete(s.ours, p)
		}
	}
}

// mirror has the near side listen at the far side's ports, but for those that a program has taken there.
func (b *Bridge) mirror(ctx context.Context, near, far *side, wanted, taken []listening.Port) {
	const failed = "the command listens on a port that this machine's programs cannot reach"
	near.keepOnly(wanted)
	for _, p := range wanted {
		if near.ours[p] != nil || slices.Contains(taken, p) || len(near.ours) >= maxPorts {
			continue
		}
		stop, err := b.open(ctx, near, far, p)
		if err == nil {
			near.ours[p] = stop
		}
		if near == &b.machine && p.Protocol == tunnel.TCP && b.logged.First(p.Addr.String(), err) {
			b.cfg.Log.Warn(failed, "error", err)
		}
	}
}

func (b *Bridge) open(ctx context.Context, near, far *side, p listening.Port) (stop func() error, err error) {
	isDNS := near == &b.inside && p.Addr.Port() == resolver.Port
	config := net.ListenConfig{Control: near.dialer.Control}
	config.SetMultipathTCP(false)
	if p.Protocol == tunnel.UDP {
		socket, err := config.ListenPacket(ctx, p.Network(), p.Addr.String())
		if err != nil {
			return nil, err
		}
		b.serving.Go(func() {
			if isDNS {
				b.cfg.DNS.ServeUDP(ctx, socket.(*net.UDPConn))
				return
			}
			b.cfg.Dialer.Others.Flows.ListenOn(socket.(*net.UDPConn)).Serve(func(flow *datagram.Flow) { b.carry(ctx, flow, far, p.Protocol) })
		})
		return socket.Close, nil
	}
	l, err := config.Listen(ctx, p.Network(), p.Addr.String())
	if err != nil {
		return nil, err
	}
	l = listen.Guard(l, listen.Config{Kind: listen.Callers, Owner: "loopback", Log: b.cfg.Log})
	b.serving.Go(func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			b.serving.Go(func() {
				if isDNS {
					b.cfg.DNS.ServeTCP(ctx, conn)
					return
				}
				b.carry(ctx, conn, far, p.Protocol)
			})
		}
	})
	return l.Close, nil
}

func (b *Bridge) carry(ctx context.Context, conn net.Conn, far *side, protocol tunnel.Protocol) {
	// A source such as 127.0.0.6 is kept. As 127.0.0.1, a caller from the cluster would get the trust that --dial-from denies it.
	dialer := far.dialer
	if from, _ := netip.ParseAddrPort(conn.RemoteAddr().String()); from.Addr().IsLoopback() {
		dialer = app.From(dialer, from.Addr())
	}
	backend, err := b.cfg.Dialer.DialWith(ctx, dialer, b.target(conn, far, protocol))
	if err != nil {
		relay.Reset(conn)
		return
	}
	b.serving.Add(1)
	backend.Carry(ctx, relay.NewCaller(conn, nil), b.serving.Done)
}

// target returns the far side's address for a connection that arrived on the near one.
func (b *Bridge) target(conn net.Conn, far *side, protocol tunnel.Protocol) tunnel.Target {
	local := conn.LocalAddr().(interface{ AddrPort() netip.AddrPort }).AddrPort()
	addr, madeUp := local.Addr().Unmap(), b.cfg.Inside.Ranges
	switch {
	case addr.IsLoopback():
	case far == &b.inside && addr.Is4(): // a caller from another machine must not seem to the command to be on loopback
		addr = names.Machine(madeUp.V4)
	case far == &b.inside && madeUp.V6.IsValid():
		addr = names.Machine(madeUp.V6)
	case addr.Is4():
		addr = localhost
	default:
		addr = netip.IPv6Loopback()
	}
	return tunnel.Target{Addr: addr, Port: local.Port(), Protocol: protocol}
}
