package gateway

import (
	"context"
	"crypto/tls"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/admission"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/authority"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/identity"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/network"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/registrar"
	"github.com/meshcon/meshcon/meshcon/internal/listen"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/resume"
	"github.com/meshcon/meshcon/pkg/hbone"
)

// A certificate is what the tunnel port shows. It can be used once the replica's steps are taken.
type certificate struct {
	current func() *tls.Certificate
	roots   func() []tunnel.Root // by which enrolled machines recognise it
	ca      *authority.Own       // nil with --tls-cert-file
}

func newCertificate(b *base, changed func()) (certificate, error) {
	if b.cfg.TLSCertFile != "" {
		files, err := authority.OpenFiles(b.cfg.TLSCertFile, b.cfg.TLSKeyFile, b.log)
		b.tasks = append(b.tasks, infallible(func(ctx context.Context) { files.Run(ctx, changed) }))
		return certificate{current: files.Certificate, roots: func() []tunnel.Root { return []tunnel.Root{files.Root()} }}, err
	}
	own := authority.NewOwn(b.client, b.cfg.Namespace, changed, b.log)
	b.steps = append(b.steps, own.Load, infallible(func(context.Context) { b.telemetry.Certificate("ca", own.NotAfter) }))
	b.tasks = append(b.tasks, infallible(own.Run))
	return certificate{current: own.Certificate, roots: own.Pins, ca: own}, nil
}

func newAdmission(
	b *base, cert certificate, verifier identity.Verifier, machines admission.Machines,
	paths routing, reporter *registrar.Reporter, mesh istioMember,
) *admission.Server {
	b.steps = append(b.steps, infallible(func(context.Context) {
		b.telemetry.Certificate("serving", func() time.Time { return cert.current().Leaf.NotAfter })
	}))
	server := admission.New(admission.Config{
		Replica: b.self.Name, ClusterDomain: b.cfg.clusterDomain(), Certificate: cert.current, Verifier: verifier, Machines: machines,
		Mirror: b.mirror, Roster: paths.roster, Budget: paths.budget, Mesh: mesh, Call: paths.router.Outbound,
		Keeper: newKeeper(b, paths.budget), Dial: paths.dialer.Dial,
		Refused: reporter.Refused, Telemetry: b.telemetry, Log: b.log, BBR: !b.cfg.NoBBR,
	})
	paths.router.Spliced = server.HandleSpliced
	if mesh != nil {
		mesh.Watch(server.MeshChanged)
	}
	b.closers = append(b.closers, server.Close)
	return server
}

// newKeeper returns nil with --no-resume.
func newKeeper(b *base, budget *hbone.Budget) *resume.Keeper {
	keeper := resume.NewKeeper(budget, int64(b.cfg.MaxBufferedMiB)<<20)
	b.telemetry.Gauge("meshcon_gateway_unconfirmed_bytes", "Memory that holds sent bytes until an agent confirms them.", keeper.Kept)
	b.telemetry.Gauge("meshcon_gateway_held_connections", "Connections whose tunnel was cut, and that wait for another.", keeper.Held)
	with := promauto.With(b.telemetry.Registry)
	with.NewCounterFunc(prometheus.CounterOpts{Name: "meshcon_gateway_resumed_connections_total", Help: "Held connections that went on in another tunnel."}, keeper.Resumed)
	with.NewCounterFunc(prometheus.CounterOpts{Name: "meshcon_gateway_lost_connections_total", Help: "Held connections that no tunnel took over."}, keeper.Lost)
	if b.cfg.NoResume {
		return nil
	}
	return keeper
}

// serveTunnels opens the ports that agents dial.
func serveTunnels(b *base, server *admission.Server) error {
	err := b.serveOnceReady("--tunnel-port", b.cfg.TunnelPort, func(ctx context.Context, port *network.Port) {
		port.Serve(ctx, b.log, server.Handle)
	})
	if err != nil || b.cfg.WebSocketPort == 0 {
		return err
	}
	return b.serveOnceReady("--websocket-port", b.cfg.WebSocketPort, func(ctx context.Context, port *network.Port) {
		port.ServeHTTP(ctx, b.log, server.WebSocketServer())
	})
}

// serveOnceReady tries a port now, and keeps it closed until it can be served.
// Agents are then refused at once, and do not pile up handshakes in its queue.
func (b *base) serveOnceReady(flag string, number uint16, serve func(context.Context, *network.Port)) error {
	trial, err := b.listen(flag, number)
	if err != nil {
		return err
	}
	trial.Close()
	var port *network.Port
	b.steps = append(b.steps, func(context.Context) (err error) {
		port, err = b.listen(flag, number)
		return err
	})
	b.tasks = append(b.tasks, infallible(func(ctx context.Context) {
		port.Guard.Kind = listen.Tunnels
		serve(ctx, port)
	}))
	return nil
}
