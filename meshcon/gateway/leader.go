package gateway

import (
	"context"
	"net"
	"net/netip"
	"strings"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/cloudrun"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/controller"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/fleet"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/meshenv"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/network"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/registrar"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
)

func newFleet(b *base, peerPort uint16) (*fleet.Fleet, error) {
	client, err := kube.NewClient(b.cfg.Kubernetes, leaseQPS)
	if err != nil {
		return nil, err
	}
	dialer := network.NewDialer(b.self.Addrs)
	members := fleet.New(fleet.Config{
		Self: b.self, Namespace: b.cfg.Namespace, WorkloadPorts: b.cfg.workloadPorts(), PeerPort: peerPort,
		HealthPort: b.cfg.HealthPort, Client: client, Mirror: b.mirror, Log: b.log,
		Dial: func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
			return dialer.Dial(ctx, "replicas", to)
		},
	})
	b.steps = append(b.steps, members.Renew)
	b.tasks = append(b.tasks, infallible(members.Run), func(ctx context.Context) error { return members.Lead(ctx, b.lead) })
	b.telemetry.Flag("meshcon_gateway_leader", "1 while this replica runs the controller.", members.Leading)
	b.telemetry.Flag("meshcon_gateway_api_reachable", "1 if this replica could renew its Lease at the last attempt.", members.Connected)
	return members, nil
}

// publishEnv keeps the ConfigMap from which agents are set up.
func publishEnv(b *base, env *meshenv.Env, cert certificate, mesh istioMember) {
	env.Add("AUDIENCE", func() string { return b.cfg.Audience })
	env.Add("WATCH_NAMESPACES", func() string { return strings.Join(b.cfg.WatchNamespaces, ",") })
	if cert.ca != nil {
		env.Add("CAROOT_MESHCON", cert.ca.Roots)
		env.Add("CA_PIN", cert.ca.Pin)
	} else {
		env.Add("SERVER_NAME", func() string { return cert.roots()[0].Name })
		env.Add("CHAIN_PIN", func() string { return cert.roots()[0].Pin })
	}
	if mesh != nil {
		env.Add("CAROOT_ISTIOD", mesh.Roots)
	}
	b.steps = append(b.steps, env.Create)
	b.leading = append(b.leading, env.Run)
}

func leadController(b *base, members *fleet.Fleet, reporter *registrar.Reporter, cloudRun *cloudrun.Services, mesh controller.EntryWriter) {
	b.leading = append(b.leading, func(term context.Context) {
		controller.Run(term, controller.Config{
			Self: b.self, Client: b.client, Mirror: b.mirror, Fleet: members, Reporter: reporter, Mesh: mesh,
			Permit: cloudRun.Allowed.Check, Events: b.events, Telemetry: b.telemetry, Log: b.log,
		})
	})
}
