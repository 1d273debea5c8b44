package inbound

import (
	"context"
	"errors"
	"net"

	"github.com/meshcon/meshcon/meshcon/agent/internal/app"
	"github.com/meshcon/meshcon/meshcon/agent/internal/probe"
	"github.com/meshcon/meshcon/meshcon/agent/internal/shortage"
	"github.com/meshcon/meshcon/meshcon/agent/internal/traffic"
	"github.com/meshcon/meshcon/meshcon/internal/datagram"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/relay"
)

// An address is where the app listens for one port.
type address struct {
	addr   string
	over   tunnel.Protocol
	dialer *app.Dialer
	ledger *traffic.Ledger
	probe  *probe.Port
}

func (a address) protocol() tunnel.Protocol { return a.over }

// check passes a UDP port, since no datagram is harmless to every app.
func (a address) check(ctx context.Context) error {
	if a.over == tunnel.UDP {
		return nil
	}
	return a.probe.Check(ctx)
}

func (a address) dial(ctx context.Context, caller tunnel.Caller) (net.Conn, error) {
	if a.over == tunnel.UDP {
		return a.dialer.DialUDP(ctx, a.ledger.Flows, a.addr)
	}
	conn, err := a.dialer.Dial(ctx, a.addr, caller)
	a.probe.Dialled(conn, err)
	return conn, err
}

func (a address) deliver(ctx context.Context, call Call) *refusal.Error {
	conn, err := a.dial(ctx, call.Caller)
	if shortage.Is(err) || errors.Is(err, datagram.ErrFull) {
		return refusal.New(refusal.Limit, "%v", err)
	} else if err != nil {
		return refusal.New(refusal.DialFailed, "the app did not take a connection to its port %s (%v): check that it listens there", call.Port, err)
	}
	caller, err := call.Accept()
	if err != nil {
		relay.Reset(conn)
		return callerLeft(err)
	}
	meter, done := a.ledger.Carry(call.Port.Name)
	if call.Detached {
		relay.Carry(ctx, caller, conn, meter, done)
	} else {
		done(relay.Join(ctx, caller, conn, meter))
	}
	return nil
}
