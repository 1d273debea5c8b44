package gateway

import (
	"context"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/fleet"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/ports"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/registrar"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/datagram"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
)

// publishing is the parts that write the roster to the API: as EndpointSlices, and into status.
type publishing struct {
	registrar *registrar.Registrar
	reporter  *registrar.Reporter
}

// newPublishing also makes the table of workload ports, which the slices point at.
func newPublishing(b *base, paths routing, members *fleet.Fleet, peerPort uint16) (publishing, error) {
	sliceClient, err := kube.NewClient(b.cfg.Kubernetes, sliceQPS)
	if err != nil {
		return publishing{}, err
	}
	statusClient, err := kube.NewClient(b.cfg.Kubernetes, statusQPS)
	if err != nil {
		return publishing{}, err
	}

	table := ports.New(ports.Config{
		Range: b.cfg.workloadPorts(), Hosts: b.cfg.Bind, Handle: paths.router.Inbound, Log: b.log,
		Flows: func(workload discovery.Key) *datagram.Table { return paths.router.Flows(workload, telemetry.Inbound) },
	})
	b.closers = append(b.closers, table.Close)
	b.telemetry.Gauge("meshcon_gateway_workload_ports_free", "Ports of --workload-ports that are neither in use nor resting.",
		func() float64 {
			free := b.cfg.workloadPorts().Size() - table.Used()
			if peerPort != 0 {
				free--
			}
			return float64(free)
		})

	leases := sliceClient.CoordinationV1().Leases(b.cfg.Namespace)
	b.leading = append(b.leading, func(term context.Context) { ports.ExpireLedgers(term, leases, b.log) })

	reporter := registrar.NewReporter(registrar.ReporterConfig{
		Replica: b.self.Name, Client: statusClient, Mirror: b.mirror, Roster: paths.roster, Telemetry: b.telemetry, Log: b.log,
	})
	slices := registrar.New(registrar.Config{
		Self: b.self, Home: b.cfg.Namespace, Client: sliceClient, Mirror: b.mirror, Roster: paths.roster,
		Ports: table, Ledger: ports.NewLedger(table, leases, b.self.Addrs),
		Reporter: reporter, Dead: members.Dead, Telemetry: b.telemetry, Log: b.log,
	})
	if b.cfg.SliceOwner != "" {
		b.early = append(b.early, infallible(func(ctx context.Context) { slices.FollowOwner(ctx, b.cfg.SliceOwner) }))
	}
	b.steps = append(b.steps, slices.Prepare)
	b.closers = append(b.closers, reporter.Close, slices.Close)
	b.tasks = append(b.tasks, infallible(reporter.Run), infallible(slices.Run))
	return publishing{registrar: slices, reporter: reporter}, nil
}
