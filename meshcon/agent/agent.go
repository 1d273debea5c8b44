// Package agent makes a program outside Kubernetes a member of a cluster that runs
// a meshcon gateway. It is all of meshcon-agent but the flags, and lets a Go
// program do without that sidecar: [Agent.Listen] serves a declared port, and
// [Agent.DialContext] calls a Service.
package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/net/http/httpproxy"

	"github.com/meshcon/meshcon/meshcon/agent/internal/capture"
	"github.com/meshcon/meshcon/meshcon/agent/internal/credential"
	"github.com/meshcon/meshcon/meshcon/agent/internal/dial"
	"github.com/meshcon/meshcon/meshcon/agent/internal/inbound"
	"github.com/meshcon/meshcon/meshcon/agent/internal/ingress"
	"github.com/meshcon/meshcon/meshcon/agent/internal/mesh"
	"github.com/meshcon/meshcon/meshcon/agent/internal/pool"
	"github.com/meshcon/meshcon/meshcon/agent/internal/token"
	"github.com/meshcon/meshcon/meshcon/agent/internal/traffic"
	"github.com/meshcon/meshcon/meshcon/agent/internal/transport"
	"github.com/meshcon/meshcon/meshcon/internal/direct"
	"github.com/meshcon/meshcon/meshcon/internal/once"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// Agent is one instance of a workload. Its methods are safe for concurrent use.
type Agent struct {
	cfg      Config
	parsed   parsed
	log      *slog.Logger
	logged   once.Causes
	registry *prometheus.Registry

	network *transport.Network
	tokens  *token.Keeper
	roots   *credential.Roots // nil without Config.StateDir
	tunnels *pool.Pool
	dialer  *dial.Dialer
	ports   *inbound.Ports
	mesh    *mesh.Member
	ingress *ingress.Server // nil without Config.Ingress
	capture *capture.Capture
	// Connections from the cluster, into it, and through the proxy to elsewhere.
	served, called, external *traffic.Ledger

	// life outlasts Run's context by the drain. Its end resets what is still open.
	life context.Context
	stop context.CancelCauseFunc
	// draining is closed when the drain starts.
	draining chan struct{}

	mu         sync.Mutex
	started    bool
	proxyAddr  net.Addr
	state      tunnel.State
	withdrawn  time.Time
	undeclared error // set while the workload declares none of the served ports
}

// New checks cfg and reads its CA files and its state folder. Nothing is dialled or bound until [Agent.Run].
func New(cfg Config) (*Agent, error) {
	cfg, p, machine, err := cfg.load()
	if err != nil {
		return nil, err
	}
	a := &Agent{
		cfg:      cfg,
		parsed:   p,
		roots:    machine.roots,
		log:      cmp.Or(cfg.Logger, slog.Default()).With("workload", cfg.Workload),
		registry: prometheus.NewRegistry(),
		draining: make(chan struct{}),
	}
	p.app.Log = a.log
	if a.network, err = transport.NewNetwork(transport.ReadProxyEnv(), cfg.ProxyAddr); err != nil {
		return nil, err
	}
	gateways, err := cfg.gateways(p, a.network, a.roots, a.log)
	if err != nil {
		return nil, err
	}
	a.life, a.stop = context.WithCancelCause(context.Background())
	a.served = traffic.NewLedger("inbound", a.registry, a.log)
	a.called = traffic.NewLedger("outbound", a.registry, a.log)
	a.external = traffic.NewLedger("external", a.registry, a.log)
	a.ports = inbound.NewPorts(p.app, a.served)
	for _, port := range cfg.Ports {
		a.ports.Add(port.Name, port.Addr, tunnel.TCP)
	}
	for _, port := range cfg.UDPPorts {
		a.ports.Add(port.Name, port.Addr, tunnel.UDP)
	}
	a.mesh = mesh.New(mesh.Config{Deliver: a.ports.Deliver, State: a.setMeshState, Ledger: a.served, Log: a.log})
	a.ports.AddMesh(a.mesh.Serve)
	a.tokens = token.NewKeeper(a.life, cfg.Token, a.setTokenEnding, a.log)
	countFailure := a.registerMetrics()
	followers := pool.Followers{a.mesh}
	if a.roots != nil {
		followers = append(followers, a.roots)
	}
	a.tunnels = pool.New(pool.Config{
		Gateways: gateways,
		Size:     cmp.Or(cfg.Tunnels, 2),
		NoResume: cfg.NoResume,
		Hello:    a.hello(),
		Token:    a.tokens.Get,
		Prove:    machine.prove,
		Inbound:  a.serveStream,
		Profile: func(profile tunnel.Profile) {
			a.capture.Follow(profile)
			a.checkProfile(profile)
		},
		Follower: followers,
		Failed: func(reason string) {
			countFailure(reason)
			if reason == string(refusal.BadToken) {
				a.tokens.Forget()
			}
		},
		Log: a.log,
	})
	a.registerHolds(a.tunnels.Keeper())
	a.dialer = &dial.Dialer{
		Cluster: a.tunnels, Outside: a.network, Exempt: dial.Exempt(httpproxy.FromEnvironment().NoProxy), Calls: a.called, Others: a.external,
	}
	a.capture = a.newCapture()
	if cfg.Ingress.Addr != "" {
		if a.ingress, err = a.newIngress(); err != nil {
			return nil, err
		}
	}
	return a, nil
}

// gateways takes the roots of an enrolled machine, or nil.
func (c Config) gateways(p parsed, network *transport.Network, roots *credential.Roots, log *slog.Logger) ([]pool.Gateway, error) {
	trusted := transport.TrustConfig{CAFiles: c.CAFiles, Pins: p.pins, ServerName: c.ServerName, IngressCAFile: c.IngressCAFile}
	if roots != nil {
		trusted.Stored = roots.Current
	}
	trust, err := transport.NewTrust(trusted, log)
	if err != nil {
		return nil, err
	}
	var gateways []pool.Gateway
	for _, address := range p.addresses {
		gateways = append(gateways, transport.Gateway{Address: address, Header: p.header, Network: network, Trust: trust, Dial: c.DialGateway, BBR: !c.NoBBR})
	}
	return gateways, nil
}

// hello returns what makes each tunnel's hello. The ports are known only once Run has started.
func (a *Agent) hello() func() tunnel.Hello {
	id := rand.Text()
	host, _ := os.Hostname() // only a label
	return func() tunnel.Hello {
		return tunnel.Hello{
			Version:   tunnel.Version,
			AgentID:   id,
			Instance:  cmp.Or(a.cfg.Instance, host),
			Build:     a.cfg.Version,
			Namespace: a.parsed.namespace,
			Workload:  a.parsed.name,
			Ports:     a.ports.NamesOf(tunnel.TCP),
			UDPPorts:  a.ports.NamesOf(tunnel.UDP),
		}
	}
}

// Listen serves one of the workload's declared ports from this process. It must
// be called before [Agent.Run], which closes the listener when it returns.
//
// A connection's RemoteAddr is the caller's address in the cluster. Connections
// have a CloseWrite method.
func (a *Agent) Listen(port string) (net.Listener, error) {
	if err := checkPortName(port); err != nil {
		return nil, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.started {
		return nil, errors.New("the agent is already running: call Listen before Run")
	}
	return a.ports.Listen(port)
}

// DialContext connects to a Service. The address is SERVICE[.NAMESPACE]:PORT or
// the Service's full name, and is never dialled outside the cluster. While there
// is no tunnel it waits up to 10 s for one.
//
// It fits [net/http.Transport]. The connection has a CloseWrite method.
func (a *Agent) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if !strings.HasPrefix(network, "tcp") {
		return nil, fmt.Errorf("calling %s: %w", address, net.UnknownNetworkError(network))
	}
	if err := ValidateTarget(address); err != nil {
		return nil, err
	}
	target, _ := tunnel.ParseTarget(address) // validated
	stream, err := a.tunnels.Dial(ctx, target, nil)
	if err != nil {
		a.called.Count(err)
		return nil, fmt.Errorf("calling %s: %w", address, err)
	}
	return a.called.Dialled(address, stream), nil
}

// WaitConnected returns once a gateway has admitted the agent, so that calls can
// go out. If ctx ends first, the error says what was in the way.
func (a *Agent) WaitConnected(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(a.life, cancel)()
	err := a.tunnels.Connected(ctx)
	if err != nil {
		return cmp.Or(context.Cause(a.life), err)
	}
	return nil
}

// DialDirect connects as a [net.Dialer] does. No capture of this process's applies to the
// connection or to its lookup, so it suits what a [TokenSource] or Config.DialGateway depends on.
func DialDirect(ctx context.Context, network, address string) (net.Conn, error) {
	return direct.Dial(ctx, network, address)
}

// ProxyAddr returns the address that the proxy is bound to, or nil if it is not.
// It is bound by the time that [Agent.WaitConnected] succeeds.
func (a *Agent) ProxyAddr() net.Addr {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.proxyAddr
}
