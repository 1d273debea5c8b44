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

	"github.com/meshcon/meshcon/meshcon/agent/internal/app"
	"github.com/meshcon/meshcon/meshcon/agent/internal/probe"
	"github.com/meshcon/meshcon/meshcon/agent/internal/traffic"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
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
	protocol() tunnel.Protocol
}

// Ports are the served ports. All are added before the first is used.
type Ports struct {
	dialer   *app.Dialer
	ledger   *traffic.Ledger
	backends map[string]backend
	mesh     func(context.Context, Call) *refusal.Error
}

// NewPorts returns an empty set.
func NewPorts(dialer *app.Dialer, ledger *traffic.Ledger) *Ports {
	return &Ports{dialer: dialer, ledger: ledger, backends: map[string]backend{}}
}

// Add serves a port from an address.
func (p *Ports) Add(name, addr string, protocol tunnel.Protocol) {
	p.backends[name] = address{addr: addr, over: protocol, dialer: p.dialer, ledger: p.ledger, probe: probe.NewPort(p.dialer, addr)}
}

// AddMesh gives the calls of mesh callers to serve, which decrypts them and delivers those that it admits.
func (p *Ports) AddMesh(serve func(context.Context, Call) *refusal.Error) { p.mesh = serve }

// Names returns the names of the served ports, sorted.
func (p *Ports) Names() []string { return slices.Sorted(maps.Keys(p.backends)) }

// NamesOf is Names for the ports of one protocol.
func (p *Ports) NamesOf(protocol tunnel.Protocol) []string {
	return slices.DeleteFunc(p.Names(), func(name string) bool { return p.backends[name].protocol() != protocol })
}

// Check is the default probe: every TCP port takes connections.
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

// Undeclared returns an error if a served port is not declared with its protocol, and whether none is.
func (p *Ports) Undeclared(declared []tunnel.DeclaredPort) (all bool, err error) {
	var names, missing []string
	for _, port := range declared {
		names = append(names, describe(safetext.Printable(port.Name, 63), port.Protocol))
	}
	for _, name := range p.Names() {
		if served := describe(name, p.backends[name].protocol()); !slices.Contains(names, served) {
			missing = append(missing, served)
		}
	}
	if len(missing) == 0 {
		return false, nil
	}
	if len(names) == 0 {
		names = []string{"no port"}
	}
	return len(missing) == len(p.backends), fmt.Errorf("this agent serves %s, but the RemoteWorkload declares %s: correct the name in --port, or add it to spec.ports",
		strings.Join(missing, ", "), strings.Join(names, ", "))
}

func describe(name string, protocol tunnel.Protocol) string {
	if protocol == tunnel.TCP {
		return name
	}
	return name + "/" + safetext.Printable(string(protocol), 8)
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
	case b != nil && !call.Port.Mesh && call.Port.Protocol == b.protocol():
		refused = b.deliver(ctx, call)
	default:
		refused = refusal.New(refusal.NoPort, "this agent does not serve the port %q: give it --port NAME=PORT", describe(safetext.Printable(name, 63), call.Port.Protocol))
	}
	if refused != nil {
		p.ledger.Failed(name, refused)
	}
	return refused
}

func callerLeft(err error) *refusal.Error {
	return refusal.New(refusal.Other, "the caller left before it was answered: %v", err)
}
