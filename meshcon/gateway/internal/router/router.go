// Package router is where connections enter a replica: from pods, from agents, from other replicas,
// and on the shared ports. It decides from the mirror whether each is allowed, asks package backend
// for a backend, and joins the two. When an object changes, it resets the connections that are no longer allowed.
package router

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/backend"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/network"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/quota"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/datagram"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/wake"
	"github.com/meshcon/meshcon/pkg/hbone"
)

const (
	// sourceWait is how long the mirror gets to learn of a caller's Pod.
	sourceWait = 2 * time.Second
	// addressWait replaces it while a Pod that would be allowed has no address yet. A kubelet
	// reports one only after the postStart hooks, and late when it starts many Pods.
	addressWait = 30 * time.Second
)

var errClosed = errors.New("the replica has stopped")

// A MeshServer lets the gateway take calls from an Istio mesh in its own name.
type MeshServer interface {
	Mesh() route.Mesh
	// Account is the gateway's own ServiceAccount.
	Account() discovery.Key
	Credential(ctx context.Context, account discovery.Key) (*mtls.Credential, *mtls.Trust, *refusal.Error)
}

// Config is what a Router needs.
type Config struct {
	// Replica is this replica's name.
	Replica       string
	ClusterDomain string
	Mirror        *discovery.Mirror
	Roster        *roster.Roster
	Backends      *backend.Connector
	// Waiting bounds the calls that are held until the mirror knows their caller.
	Waiting *quota.Quota
	// Budget bounds the bytes that HBONE connections hold for slow readers.
	Budget *hbone.Budget
	// Mesh is nil without Istio.
	Mesh MeshServer
	// HTTP is nil without Istio. It dials through the Router, so it is set afterwards, before the first call.
	HTTP      *httproute.Proxy
	Telemetry *telemetry.Telemetry
}

// Router is safe for concurrent use.
type Router struct {
	Config
	// Spliced runs a tunnel that another replica has passed on. It is set before the peer port is served.
	Spliced func(conn net.Conn, source netip.AddrPort, via string)

	ended   wake.Signal
	gate    network.Gate // for connections that have yet to send their TLS hello
	retired context.Context
	retire  context.CancelFunc

	mu      sync.Mutex
	calls   map[*call]struct{}
	byTopic map[topic]map[*call]struct{} // by each that one of a call's rules reads
	flows   map[telemetry.Flow]*datagram.Table
	used    bool
	closed  bool
}

// New returns a Router that follows the mirror and the roster.
func New(cfg Config) *Router {
	r := &Router{Config: cfg, calls: map[*call]struct{}{}, byTopic: map[topic]map[*call]struct{}{}, flows: map[telemetry.Flow]*datagram.Table{}}
	r.retired, r.retire = context.WithCancel(context.Background())
	cfg.Roster.Watch(func(c roster.Change) { r.review(topic{key: c.Workload, backends: true}) })
	cfg.Mirror.Subscribe(discovery.Handlers{
		Service: discovery.Each(func(s *discovery.Service) {
			r.review(topic{key: s.Key})
			for _, w := range r.Mirror.WorkloadsOf(s.Key) {
				r.review(topic{key: w.Key})
			}
		}),
		Slice: discovery.Each(func(s *discovery.Slice) {
			r.review(topic{key: discovery.Key{Namespace: s.Namespace, Name: s.Service}, backends: true})
		}),
		Pod: discovery.Each(func(p *discovery.Pod) {
			for _, addr := range p.Addrs {
				r.review(topic{podAt: addr})
			}
		}),
		Workload: func(before, after *discovery.Workload) {
			if after == nil {
				r.forgetFlows(before.Key)
			}
			if before != nil && !before.SameSpec(after) {
				r.review(topic{key: before.Key})
			}
		},
	})
	return r
}

// Retire sends away the callers that would otherwise stay: those of HBONE and of routed HTTP, which keep their connections, and UDP flows.
func (r *Router) Retire() {
	r.retire()
	if r.HTTP != nil {
		r.HTTP.Retire()
	}
}

// AwaitIdle reports whether the last connection ended before ctx did.
func (r *Router) AwaitIdle(ctx context.Context) bool {
	return r.ended.Await(ctx, func() bool { return r.Open() == 0 })
}

// Open returns the number of connections, whether or not they have a backend yet.
func (r *Router) Open() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.calls)
}

// Used reports whether any connection has come, so that more may be on their way.
func (r *Router) Used() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.used
}

// Close resets every connection, now and later, and waits for them to end.
func (r *Router) Close() {
	r.mu.Lock()
	r.closed = true
	for c := range r.calls {
		c.cancel(errClosed)
	}
	r.mu.Unlock()
	r.AwaitIdle(context.Background())
}
