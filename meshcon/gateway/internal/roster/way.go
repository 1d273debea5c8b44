package roster

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/relay"
)

// A Link is something that opens streams to a workload.
type Link interface {
	// Open starts a connection without waiting for its answer. An error means
	// that nothing was sent. ctx bounds only the opening.
	Open(ctx context.Context, in tunnel.Inbound) (relay.Pending, error)
	// Overdue reports an early sign that the path is dead.
	Overdue() bool
	// RTT is the round-trip time, or zero if it is not known.
	RTT() time.Duration
}

// A Way is one link to one instance. It does not change once it is in the roster.
type Way struct {
	Link
	// Instance is the agent's random ID, and Name its label for people.
	Instance, Name string
	// Machine is the RemoteInstance whose key the agent has proved that it holds, or empty.
	// Unlike Name, it can be believed.
	Machine string
	// Identity, Build, Source and Since describe a tunnel to people.
	Identity, Build string
	Source          netip.AddrPort
	Since           time.Time
	// FirstExpiry is the end of the token that admitted it, if one did.
	FirstExpiry time.Time
	// Ports are the declared ports that it serves. None has Mesh set.
	Ports []tunnel.Port
	// URL marks a way that the gateway dials. While a workload has one, or
	// must have one, its tunnels carry no inbound traffic.
	URL bool
}

// serves reports whether it can take a connection to a port.
func (w *Way) serves(port tunnel.Port) bool {
	return slices.Contains(w.Ports, tunnel.Port{Name: port.Name, Protocol: port.Protocol}) || port == tunnel.HBONEPort && len(w.Ports) > 0
}

// A Member is a way, with what its instance last said of itself.
type Member struct {
	*Way
	State tunnel.State
	// TokenExpires follows Way.FirstExpiry as the token is renewed: see [Roster.Renewed].
	TokenExpires time.Time
	// lost is set for a while after the link has broken: see [Roster.Lose].
	lost bool
}

// Ready reports whether it should get new connections.
func (m Member) Ready() bool { return m.State.Ready && !m.State.Draining }
