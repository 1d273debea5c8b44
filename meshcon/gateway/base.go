package gateway

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/record"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/network"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
)

// Each kind of work has a client of its own, with this many requests a second,
// so that none can starve another.
const (
	generalQPS  = 100
	leaseQPS    = 20
	reviewQPS   = 200
	sliceQPS    = 200
	statusQPS   = 50
	enrolQPS    = 50
	lastSeenQPS = 10
)

// A base is what every part of a replica builds on.
type base struct {
	*lifecycle
	cfg   Config
	log   *slog.Logger
	self  plan.Replica
	state atomic.Int32

	// client is for all work that has no client of its own.
	client    *kube.Client
	source    discovery.Source
	mirror    *discovery.Mirror
	telemetry *telemetry.Telemetry
	events    record.EventRecorder
}

func newBase(cfg Config, life *lifecycle) (*base, error) {
	client, err := kube.NewClient(cfg.Kubernetes, generalQPS)
	if err != nil {
		return nil, err
	}
	log := cmp.Or(cfg.Logger, slog.Default())
	b := &base{
		lifecycle: life, cfg: cfg, log: log, self: plan.Replica{Name: cfg.PodName, Addrs: cfg.PodIPs},
		client: client, mirror: discovery.New(), telemetry: telemetry.New(log, cfg.AccessLog),
		source: discovery.Source{
			Client: client, Namespaces: cfg.WatchNamespaces, Home: cfg.Namespace, Kinds: cfg.kinds(),
			Report: func(err error) { log.Warn("the mirror is behind; retrying", "error", err) },
		},
	}
	b.early = append(b.early, func(ctx context.Context) error { return b.mirror.Run(ctx, b.source) })
	b.telemetry.Follow(b.mirror)
	b.telemetry.Flag("meshcon_gateway_mirror_synced", "1 once this replica has listed all the objects that it watches.", b.synced)

	broadcaster := record.NewBroadcaster()
	writer := kube.NewEventWriter(client)
	broadcaster.StartEventWatcher(writer.Add)
	b.early = append(b.early, infallible(func(ctx context.Context) { writer.Run(ctx, log) }))
	b.closers = append(b.closers, broadcaster.Shutdown, writer.Close)
	b.events = broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "meshcon", Host: b.self.Name})
	return b, nil
}

// kinds says what the mirror must hold.
func (c Config) kinds() discovery.Kinds {
	kinds := discovery.Routing | discovery.Machines
	if c.Istio.Istiod != "" || c.PublishLookups {
		kinds |= discovery.Namespaces // a namespace's labels can name a waypoint
	}
	if c.DNSPort != 0 {
		kinds |= discovery.Nodes
	}
	return kinds
}

func (b *base) synced() bool {
	select {
	case <-b.mirror.Synced():
		return true
	default:
		return false
	}
}

func (c Config) workloadPorts() discovery.PortRange {
	ports, _ := discovery.ParsePortRange(c.WorkloadPorts) // validated
	return ports
}

// listen opens a port now, so that one that is taken fails the start at once.
func (b *base) listen(flag string, number uint16) (*network.Port, error) {
	return b.listenOn(flag, network.Hosts(b.cfg.Bind).Addrs(number)...)
}

func (b *base) listenOn(flag string, addrs ...string) (*network.Port, error) {
	port, err := network.Listen(addrs...)
	if err != nil {
		return nil, fmt.Errorf("%w: free the port, or check %s and --bind", err, flag)
	}
	b.closers = append(b.closers, port.Close)
	return port, nil
}
