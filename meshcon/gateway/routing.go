package gateway

import (
	"context"
	"net"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/backend"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/network"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/quota"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/router"
	"github.com/meshcon/meshcon/meshcon/internal/listen"
	"github.com/meshcon/meshcon/pkg/hbone"
)

const (
	// maxWaiting bounds the calls that are held, for a tunnel or until the mirror knows their caller.
	maxWaiting = 4096
	// maxEager bounds the calls that send up to 64 KiB ahead of a backend's answer, and keep those bytes.
	maxEager = 1024
	// minRangeForPeers is the smallest range of workload ports that can spare one.
	minRangeForPeers = 100
)

// routing is the parts that carry traffic.
type routing struct {
	roster *roster.Roster
	router *router.Router
	budget *hbone.Budget // of every connection that carries streams
	dialer *network.Dialer
}

func newRouting(b *base, mesh istioMember) routing {
	ways, budget, waiting := roster.New(), hbone.NewBudget(int64(b.cfg.MaxBufferedMiB)<<20), quota.New(maxWaiting)
	b.telemetry.Gauge("meshcon_gateway_buffered_bytes", "Bytes that are held for slow readers.", func() float64 { return float64(budget.Used()) })
	promauto.With(b.telemetry.Registry).NewCounterFunc(prometheus.CounterOpts{
		Name: "meshcon_gateway_descriptor_refusals_total", Help: "Connections that were reset as they came, because their source held too many file descriptors.",
	}, func() float64 { return float64(listen.Refusals()) })
	dialer := network.NewDialer(b.self.Addrs)
	backends := backend.New(backend.Config{
		Replica: b.self.Name, Mirror: b.mirror, Roster: ways, Dial: dialer.Dial, DialUDP: dialer.DialUDP,
		Mesh: mesh, Budget: budget, Waiting: waiting, Eager: quota.New(maxEager),
	})
	b.closers = append(b.closers, backends.Close)
	return routing{roster: ways, budget: budget, dialer: dialer, router: router.New(router.Config{
		Replica: b.self.Name, ClusterDomain: b.cfg.clusterDomain(), Mirror: b.mirror, Roster: ways, Backends: backends,
		Waiting: waiting, Mesh: mesh, Budget: budget, Telemetry: b.telemetry,
	})}
}

// servePeers takes the last workload port for calls that other replicas forward, since any NetworkPolicy
// already lets them reach that range. It returns the port, or zero if they must dial each workload's own.
func servePeers(b *base, r *router.Router) uint16 {
	ports := b.cfg.workloadPorts()
	if ports.Size() < minRangeForPeers {
		return 0
	}
	if err := b.serve("--workload-ports", ports.Last, r.Peer); err != nil {
		b.log.Warn("there is no peer port, so calls that other replicas forward cannot fail over; it is the last of --workload-ports", "error", err)
		return 0
	}
	return ports.Last
}

// serveSharedPorts opens those that lead to exposed Services. The SNI port needs no mesh.
func serveSharedPorts(b *base, r *router.Router) error {
	if b.cfg.SNIPort != 0 {
		if err := b.serve("--sni-port", b.cfg.SNIPort, r.SNI); err != nil {
			return err
		}
	}
	if b.cfg.HBONEPort != 0 && r.Mesh != nil {
		return b.serve("--hbone-port", b.cfg.HBONEPort, r.HBONE)
	}
	return nil
}

func (b *base) serve(flag string, number uint16, handle func(net.Conn)) error {
	port, err := b.listen(flag, number)
	if err == nil {
		b.tasks = append(b.tasks, infallible(func(ctx context.Context) { port.Serve(ctx, b.log, handle) }))
	}
	return err
}
