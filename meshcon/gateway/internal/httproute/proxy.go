// Package httproute routes each HTTP request of a workload's calls as istiod says, for spec.routing: Istio.
//
// istiod only chooses. The router judges and opens every connection to a backend, as it would the workload's own,
// and resets it if it is forbidden later. Those connections are pooled, and each pool belongs to one workload.
package httproute

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	networkingapi "istio.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/backend"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/rules"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/xds"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/quota"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/listen"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
	"github.com/meshcon/meshcon/pkg/relay"
)

// Mesh is what routing needs of Istio.
type Mesh interface {
	xds.Istiod
	Mesh() route.Mesh
	// TrafficPolicies returns those of the DestinationRules for a workload's calls to a Service, or to a subset, by the rules' names.
	TrafficPolicies(caller *discovery.Workload, service discovery.Key, subset string) map[string][]*networkingapi.TrafficPolicy
}

// Config is what a Proxy needs.
type Config struct {
	// Replica is this replica's name, and ClusterID is istiod's for the cluster.
	Replica, ClusterID string
	Mirror             *discovery.Mirror
	Mesh               Mesh
	// Dial opens a connection of a workload's to a backend on a route, if that is allowed. ctx bounds only the dial.
	Dial func(ctx context.Context, workload discovery.Key, to route.Route) (backend.Backend, error)
	// Report is told when a workload's problem has changed, or with nil when it has gone. It must not block.
	Report   func(workload discovery.Key, problem *v1alpha1.RoutingProblem)
	Registry prometheus.Registerer
	Log      *slog.Logger
}

// A Proxy is safe for concurrent use.
type Proxy struct {
	cfg      Config
	accepted *listen.Handoff
	metrics  *metrics
	// These bound requests, the blocks of bodies that are kept, and the blocks that mirrored requests hold.
	requests, kept, mirrored *quota.Quota

	life    context.Context
	stop    context.CancelFunc
	running sync.WaitGroup // the callers' streams to istiod

	mu      sync.Mutex
	callers map[discovery.Key]*caller
	retired bool
}

// New returns a Proxy, which serves while [Proxy.Run] does.
func New(cfg Config) *Proxy {
	p := &Proxy{
		cfg: cfg, accepted: listen.NewHandoff(&net.TCPAddr{}), metrics: newMetrics(cfg.Registry), callers: map[discovery.Key]*caller{},
		requests: quota.New(maxRequests), kept: quota.New(maxKeptBlocks), mirrored: quota.New(maxMirroredBlocks),
	}
	p.life, p.stop = context.WithCancel(context.Background())
	return p
}

// Run serves until ctx ends.
func (p *Proxy) Run(ctx context.Context) error {
	server := &http.Server{
		Handler:                      http.HandlerFunc(serveRequest),
		ConnContext:                  func(ctx context.Context, c net.Conn) context.Context { return c.(*conn).bind(ctx) },
		Protocols:                    new(http.Protocols),
		HTTP2:                        &http.HTTP2Config{MaxReceiveBufferPerConnection: callerWindow, MaxReceiveBufferPerStream: callerWindow},
		IdleTimeout:                  callerIdle,
		MaxHeaderBytes:               maxHeader,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     slog.NewLogLogger(p.cfg.Log.Handler(), slog.LevelDebug),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	served := make(chan error, 1)
	go func() { served <- server.Serve(p.accepted) }()

	wait.UntilWithContext(ctx, func(context.Context) { p.sweep() }, sweepInterval)
	_ = p.accepted.Close()
	p.mu.Lock()
	p.stop()
	p.mu.Unlock()
	p.running.Wait()
	if err := <-served; !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// Takes reports whether a workload's call is one to give to [Proxy.Serve].
func (p *Proxy) Takes(w *discovery.Workload, d route.Destination) bool {
	if !route.ByIstio(p.cfg.Mirror, w, d) {
		return false
	}
	if protocol := route.ProtocolOf(d.Port); protocol != route.Unnamed {
		return protocol.IsHTTP()
	}
	// A sidecar would look for HTTP on a port that declares no protocol. If that has routes, status must say so.
	p.mu.Lock()
	defer p.mu.Unlock()
	p.callerOf(w).routes.Follow(p.clusterOf(d))
	return false
}

// Serve answers the requests on a stream that has been accepted, and returns when that has ended. It resets it if ctx ends.
func (p *Proxy) Serve(ctx context.Context, w *discovery.Workload, d route.Destination, stream tunnel.Stream, meter *relay.Meter) relay.Result {
	c := newConn(stream, meter, d, p.clusterOf(d))
	p.mu.Lock()
	c.caller = p.callerOf(w)
	c.caller.conns[c] = struct{}{}
	c.leaving.Store(p.retired)
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(c.caller.conns, c)
	}()

	if err := p.accepted.Give(ctx, c); err != nil {
		c.abort(err)
	}
	return c.wait(ctx)
}

// Retire sends callers away between their requests, and keeps no idle connection to a backend.
func (p *Proxy) Retire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.retired = true
	for _, caller := range p.callers {
		for c := range caller.conns {
			c.leaving.Store(true)
		}
	}
}

func (p *Proxy) clusterOf(d route.Destination) rules.Cluster {
	return rules.Cluster{Host: plan.ServiceHost(d.Service.Key, p.cfg.Mesh.Mesh().ClusterDomain), Port: d.Port.Port}
}

// callerOf needs the lock.
func (p *Proxy) callerOf(w *discovery.Workload) *caller {
	if p.callers[w.Key] == nil {
		p.callers[w.Key] = newCaller(p, w)
	}
	return p.callers[w.Key]
}

// sweep does all that time or a change of an object makes due.
func (p *Proxy) sweep() {
	p.mu.Lock()
	var staying []*caller
	retired := p.retired
	for key, caller := range p.callers {
		w := p.cfg.Mirror.Workload(key)
		for c := range caller.conns {
			c.review(w)
		}
		if len(caller.conns) == 0 && (w == nil || w.Spec.Routing != v1alpha1.RoutingIstio) {
			delete(p.callers, key)
			caller.close()
		} else {
			staying = append(staying, caller)
		}
	}
	p.mu.Unlock()
	for _, caller := range staying {
		caller.sweep(retired)
	}
}
