// Package backend finds a backend for a call that the router has allowed: a pod, an
// instance of a remote workload, or another replica that has a tunnel to one.
//
// It tries them in turn, and starts Istio's mTLS where a backend needs it. It moves on only
// when the last has certainly used none of the caller's bytes, so a request never runs twice.
package backend

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/quota"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/internal/datagram"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/h2"
	"github.com/meshcon/meshcon/pkg/hbone"
	"github.com/meshcon/meshcon/pkg/relay"
)

const (
	// connectTimeout bounds a search. It ends before an agent gives up, so that the refusal can say why.
	connectTimeout = tunnel.AnswerTimeout - 2*time.Second
	// maxAttempts bounds the backends that one call tries.
	maxAttempts = 16
	// tunnelWait is how long a call is held while its workload has no tunnel.
	tunnelWait = 3 * time.Second
	// maxChoices bounds the choices that are remembered for callers with affinity.
	maxChoices = 65536
)

// Config is what a Connector needs.
type Config struct {
	// Replica is this replica's name.
	Replica string
	Mirror  *discovery.Mirror
	Roster  *roster.Roster
	// Dial connects to an address in the cluster, and counts the socket against owner.
	Dial func(ctx context.Context, owner string, to netip.AddrPort) (net.Conn, error)
	// DialUDP is Dial for a flow, which also counts in a table.
	DialUDP func(ctx context.Context, flows *datagram.Table, owner string, to netip.AddrPort) (net.Conn, error)
	// Mesh is nil without Istio.
	Mesh MeshClient
	// Budget bounds the bytes that HBONE connections hold for slow readers.
	Budget *hbone.Budget
	// Waiting bounds the calls that are held for a tunnel. Eager bounds those that send
	// bytes ahead of a backend's answer; others wait for it, which costs a round trip.
	Waiting, Eager *quota.Quota
}

// A Connector is safe for concurrent use.
type Connector struct {
	cfg     Config
	choices *cache.LRUExpireCache // the backend's name, by choice
	pool    *h2.Pool
}

// New returns a Connector.
func New(cfg Config) *Connector {
	return &Connector{cfg: cfg, choices: cache.NewLRUExpireCache(maxChoices), pool: h2.NewPool(cfg.Budget)}
}

// Close closes the HBONE connections that are kept for later calls.
func (c *Connector) Close() { c.pool.Close() }

// A Call is what a search needs to know of a connection.
type Call struct {
	// Owner is the workload, or the exposed Service, whose share of the replica the call uses.
	Owner discovery.Key
	// Source is where the connection comes from, if that is in the cluster.
	Source netip.AddrPort
	// From is what an agent is told of the caller. For a forwarded call, that is not the replica at Source.
	From     tunnel.Caller
	Origin   route.Origin
	Affinity route.Affinity
	// Target is what was asked for, for messages.
	Target string
	// As is the workload in whose name mTLS is started, for backends that need it.
	// If it is nil, the caller's bytes go to every backend as they are.
	As *discovery.Workload
	// Flows is set if a route is to be called by UDP. It bounds the sockets that this takes.
	Flows *datagram.Table
	// Caller supplies the first bytes, which may be sent ahead of a backend's answer.
	Caller *relay.Caller
	// Pooled is set for a connection that will carry many callers' requests. It has no first bytes.
	Pooled bool
	// Abandoned, if set, ends when the caller has stopped waiting.
	Abandoned context.Context
}

func (c Call) holder() quota.Holder { return quota.Holder{Owner: c.Owner, Source: c.Source.Addr()} }

// A Backend is the result of a search. After an error it still names the last one that was tried.
type Backend struct {
	// Conn is nil after an error.
	Conn net.Conn
	// Name is the endpoint or the instance that was tried last.
	Name string
	// Identity is who the instance's agent proved to be, if its tunnel is on this replica.
	Identity string
	// Remote is set if a route led to a remote workload.
	Remote *route.Remote
	// MTLS is whether the call carries the identity of [Call.As].
	MTLS bool
	// Current, which is set for UDP and for a pooled call's instance, reports whether a new call could still get this backend. Its answer
	// can change only with the slices of the route's Service, or with the roster.
	Current func() bool
	// NoTunnel is set, with an error, if the workload had no instance that could be asked.
	NoTunnel bool
}

// Connect finds a backend on a route, among its pods and its remote workloads.
//
// If the error is a refusal, none of the caller's bytes were used. The same holds for the other methods.
func (c *Connector) Connect(ctx context.Context, r route.Route, call Call) (Backend, error) {
	s, cancel := c.newSearch(ctx, call)
	defer cancel()
	return s.onRoute(r)
}

// ConnectLocal finds an instance of a workload among this replica's own tunnels. If there is
// none it waits a moment, since the agent may be redialling or the replica may have just started.
func (c *Connector) ConnectLocal(ctx context.Context, workload discovery.Key, port tunnel.Port, call Call) (Backend, error) {
	s, cancel := c.newSearch(ctx, call)
	defer cancel()
	tryAll := func() bool {
		s.tryInstances(destination{workload: workload, port: port})
		return !s.unanswered()
	}
	if !tryAll() {
		c.cfg.Waiting.Wait(s.ctx, call.holder(), tunnelWait, c.cfg.Roster.Await, tryAll)
	}
	return s.result(func() *refusal.Error { return noInstance(workload, port) })
}

// ConnectForwarded is ConnectLocal without the wait, for a replica that has others to try.
func (c *Connector) ConnectForwarded(ctx context.Context, workload discovery.Key, port tunnel.Port, call Call) (Backend, error) {
	s, cancel := c.newSearch(ctx, call)
	defer cancel()
	s.tryInstances(destination{workload: workload, port: port})
	s.found.NoTunnel = s.unanswered()
	return s.result(func() *refusal.Error { return noInstance(workload, port) })
}

// OutOfDescriptors is the refusal for an owner whose share of a replica's file descriptors is used up.
func OutOfDescriptors(replica string, owner discovery.Key) *refusal.Error {
	return refusal.New(refusal.Limit,
		"replica %s is out of file descriptors for %s: close some connections, raise its limit on open files, or add replicas", replica, owner)
}

func noInstance(workload discovery.Key, port tunnel.Port) *refusal.Error {
	return refusal.New(refusal.NoEndpoint, "%s has no ready instance for its port %s: run `meshcon doctor %[1]s`", workload, cmp.Or(tunnel.Port{Name: port.Name, Protocol: port.Protocol}.String(), "HBONE"))
}
