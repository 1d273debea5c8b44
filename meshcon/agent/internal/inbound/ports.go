// Package inbound delivers connections from the cluster to the ports that the
// agent serves, and to nothing else on the machine.
package inbound

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/meshcon/meshcon/meshcon/agent/internal/probe"
	"github.com/meshcon/meshcon/meshcon/agent/internal/shortage"
	"github.com/meshcon/meshcon/meshcon/agent/internal/traffic"
	"github.com/meshcon/meshcon/meshcon/internal/direct"
	"github.com/meshcon/meshcon/meshcon/internal/listen"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/relay"
)

// A Call is a connection that waits for its answer, however it arrived.
type Call struct {
	tunnel.Inbound
	// Accept answers the call and returns its connection. It is used only once
	// the app has taken the call, so that a refused one can go to another instance.
	Accept func() (net.Conn, error)
	// Detached lets Deliver return before the connection ends, which frees its goroutine while it is idle.
	Detached bool
}

// A backend is what serves one port: an address, or a listener in this process.
type backend interface {
	deliver(ctx context.Context, call Call) *refusal.Error
	check(ctx context.Context) error
}

// Ports are the served ports. All are added before the first is used.
type Ports struct {
	ledger   *traffic.Ledger
	backends map[string]backend
	mesh     func(context.Context, Call) *refusal.Error
}

// NewPorts returns an empty set.
func NewPorts(ledger *traffic.Ledger) *Ports {
	return &Ports{ledger: ledger, backends: map[string]backend{}}
}

// Add serves a port from a TCP address.
func (p *Ports) Add(name, addr string) { p.backends[name] = address{addr, p.ledger} }

// AddMesh gives the calls of mesh callers to serve, which decrypts them and delivers those that it admits.
func (p *Ports) AddMesh(serve func(context.Context, Call) *refusal.Error) { p.mesh = serve }

// Names returns the names of the served ports, sorted.
func (p *Ports) Names() []string { return slices.Sorted(maps.Keys(p.backends)) }

// Check is the default probe: every port takes connections.
func (p *Ports) Check(ctx context.Context) error { return p.check(ctx, p.Names()) }

// CheckListeners is Check for the ports that are served in this process.
func (p *Ports) CheckListeners(ctx context.Context) error {
	return p.check(ctx, slices.DeleteFunc(p.Names(), func(name string) bool { return !p.Listens(name) }))
}

func (p *Ports) check(ctx context.Context, names []string) error {
	for _, name := range names {
		if err := p.backends[name].check(ctx); err != nil {
			return fmt.Errorf("port %s: %w", name, err)
		}
	}
	return nil
}

// Undeclared returns an error if a served port is not among the declared ones, and whether none is.
func (p *Ports) Undeclared(declared []tunnel.DeclaredPort) (all bool, err error) {
	var names []string
	for _, port := range declared {
		names = append(names, safetext.Printable(port.Name, 63))
	}
	missing := slices.DeleteFunc(p.Names(), func(name string) bool { return slices.Contains(names, name) })
	if len(missing) == 0 {
		return false, nil
	}
	if len(names) == 0 {
		names = []string{"no port"}
	}
	return len(missing) == len(p.backends), fmt.Errorf("this agent serves %s, but the RemoteWorkload declares %s: correct the name in --port, or add it to spec.ports",
		strings.Join(missing, ", "), strings.Join(names, ", "))
}

// ServeStream delivers a stream that a replica opened.
func (p *Ports) ServeStream(ctx context.Context, s tunnel.Stream) {
	accept := func() (net.Conn, error) { return s, s.Accept(nil) }
	if refused := p.Deliver(ctx, Call{Inbound: tunnel.ParseInbound(s.Request()), Accept: accept, Detached: true}); refused != nil {
		s.Refuse(refused)
	}
}

// Deliver hands a call to the app. It returns a refusal if it did not accept the
// call. Otherwise it may last as long as the connection, which the end of ctx resets.
func (p *Ports) Deliver(ctx context.Context, call Call) *refusal.Error {
	name := call.Port.Name
	if call.Port.Mesh {
		name = tunnel.MeshAuthority
	}
	var refused *refusal.Error
	switch b := p.backends[call.Port.Name]; {
	case call.Port.Mesh && p.mesh != nil:
		refused = p.mesh(ctx, call)
	case b != nil && !call.Port.Mesh && call.Port.Protocol == tunnel.TCP:
		refused = b.deliver(ctx, call)
	default:
		refused = refusal.New(refusal.NoPort, "this agent does not serve the port %q: give it --port NAME=PORT", safetext.Printable(name, 63))
	}
	if refused != nil {
		p.ledger.Failed(name, refused)
	}
	return refused
}

func callerLeft(err error) *refusal.Error {
	return refusal.New(refusal.Other, "the caller left before it was answered: %v", err)
}

type address struct {
	addr   string
	ledger *traffic.Ledger
}

func (a address) check(ctx context.Context) error { return probe.TCP(a.addr)(ctx) }

// DialApp connects to a served port's address for a caller.
func DialApp(ctx context.Context, addr string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, tunnel.DialTimeout)
	defer cancel()
	return shortage.Dial(ctx, addr, func(ctx context.Context, to string) (net.Conn, error) {
		return listen.Dial(ctx, direct.Dialer(), addr, to)
	})
}

func (a address) deliver(ctx context.Context, call Call) *refusal.Error {
	app, err := DialApp(ctx, a.addr)
	if shortage.Is(err) {
		return refusal.New(refusal.Limit, "%v", err)
	} else if err != nil {
		return refusal.New(refusal.DialFailed, "the app did not take a connection to its port %s (%v): check that it listens there", call.Port, err)
	}
	caller, err := call.Accept()
	if err != nil {
		relay.Reset(app)
		return callerLeft(err)
	}
	meter, done := a.ledger.Carry(call.Port.Name)
	if call.Detached {
		relay.Carry(ctx, caller, app, meter, done)
	} else {
		done(relay.Join(ctx, caller, app, meter))
	}
	return nil
}
