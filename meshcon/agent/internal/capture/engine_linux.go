package capture

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"sync"

	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/names"
	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/netstack"
	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/resolver"
	"github.com/meshcon/meshcon/meshcon/agent/internal/dial"
	"github.com/meshcon/meshcon/meshcon/internal/datagram"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/relay"
)

// An engine serves what programs send to a device.
type engine struct {
	ranges      names.Ranges
	routes      []netip.Prefix
	book        *names.Book
	dns         *resolver.Server
	nameservers func() []netip.AddrPort
	dialer      *dial.Dialer
	log         *slog.Logger

	carried sync.WaitGroup
}

// A destination is where the traffic for an address goes.
type destination int

const (
	toDNS destination = iota
	toName
	toAddress
	toOutside
)

func (e *engine) destination(to netip.AddrPort) destination {
	routed := slices.ContainsFunc(e.routes, func(p netip.Prefix) bool { return p.Contains(to.Addr()) })
	switch isDNS := to.Port() == resolver.Port; {
	case isDNS && to.Addr() == e.ranges.Resolver():
		return toDNS
	case e.ranges.Contains(to.Addr()):
		return toName
	case isDNS && (!routed || slices.Contains(e.nameservers(), to)): // a wide --route must not take the machine's DNS away
		return toDNS
	case routed:
		return toAddress
	default:
		return toOutside
	}
}

// run returns when ctx ends or the device fails, once all that it carried is reset.
func (e *engine) run(ctx context.Context, stack *netstack.Stack) {
	defer e.carried.Wait()
	ctx, cancel := context.WithCancel(ctx)
	newMux := func(table *datagram.Table) *datagram.Mux {
		return &datagram.Mux{Table: table, Send: stack.Send, Handle: func(f *datagram.Flow) { e.carryFlow(ctx, stack, f) }}
	}
	calls, others := newMux(e.dialer.Calls.Flows), newMux(e.dialer.Others.Flows)
	// An outside flow is reset when its host refuses it. One into the cluster is also reset by a rollout, which is no error.
	others.Refused = stack.Reject
	err := stack.Run(ctx, netstack.Handlers{
		TCP: func(r *netstack.Request) { e.connect(ctx, r) },
		UDP: func(key datagram.Key, payload []byte) {
			switch e.destination(key.Local) {
			case toDNS:
				e.dns.Query(ctx, payload, key.Local, func(reply []byte) { _ = stack.Send(key, reply) }) // the client asks again
			case toOutside:
				others.Receive(key, payload)
			default:
				calls.Receive(key, payload)
			}
		},
	})
	if err != nil {
		e.log.Error("cannot read the capture's device", "error", err)
	}
	cancel()
	for _, mux := range []*datagram.Mux{calls, others} {
		mux.Close()
		mux.Wait()
	}
}

// connect answers only once the far end has, so that a script which waits for a port is not fooled.
func (e *engine) connect(ctx context.Context, r *netstack.Request) {
	if e.destination(r.Local) == toDNS {
		if conn, err := r.Accept(); err == nil {
			e.dns.ServeTCP(ctx, conn)
		}
		return
	}
	backend, err := e.dial(ctx, r.Local, tunnel.TCP, nil)
	if err != nil {
		r.Refuse()
		return
	}
	conn, err := r.Accept()
	if err != nil {
		backend.Reset()
		return
	}
	e.carried.Add(1)
	backend.Carry(ctx, relay.NewCaller(conn, nil), e.carried.Done)
}

func (e *engine) carryFlow(ctx context.Context, stack *netstack.Stack, flow *datagram.Flow) {
	caller := relay.NewCaller(flow, nil)
	backend, err := e.dial(ctx, flow.Key().Local, tunnel.UDP, caller)
	if err != nil {
		if e.destination(flow.Key().Local) != toOutside {
			stack.Reject(flow.Key())
		}
		flow.Reset()
		return
	}
	e.carried.Add(1)
	backend.Carry(ctx, caller, e.carried.Done)
}

func (e *engine) dial(ctx context.Context, to netip.AddrPort, protocol tunnel.Protocol, caller *relay.Caller) (dial.Conn, error) {
	target := tunnel.Target{Addr: to.Addr(), Port: to.Port(), Protocol: protocol}
	switch e.destination(to) {
	case toName:
		name, ok := e.book.Name(to.Addr())
		if !ok {
			err := refusal.New(refusal.BadName, "no name has this made-up address: look the name up again, and do not store its address")
			e.dialer.Calls.Failed(to.String(), err)
			return dial.Conn{}, err
		}
		target.Name, target.Addr = name, netip.Addr{}
		return e.dialer.Call(ctx, target, caller)
	case toAddress:
		return e.dialer.Call(ctx, target, caller)
	default:
		return e.dialer.DialDirect(ctx, target)
	}
}
