package gateway

import (
	"cmp"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/admission"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/cloudrun"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/fleet"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/meshenv"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/router"
)

// A replica is one gateway process, with the parts that its drain must stop in order.
type replica struct {
	*base
	publishing
	fleet     *fleet.Fleet
	roster    *roster.Roster
	router    *router.Router
	cloudRun  *cloudrun.Services
	admission *admission.Server
}

// newReplica makes every part, and gives each constructor the parts that it needs. Start-up steps run in this order.
func newReplica(cfg Config, life *lifecycle) (*replica, error) {
	b, err := newBase(cfg, life)
	if err != nil {
		return nil, err
	}
	env := meshenv.New(b.client, b.mirror, cfg.Namespace, b.log)
	mesh, err := newIstio(b, env.Changed)
	if err != nil {
		return nil, err
	}
	paths := newRouting(b, mesh)
	peerPort := servePeers(b, paths.router)
	members, err := newFleet(b, peerPort)
	if err != nil {
		return nil, err
	}
	published, err := newPublishing(b, paths, members, peerPort)
	if err != nil {
		return nil, err
	}
	routeHTTP(b, paths.router, mesh, published.reporter)
	cloudRun, err := newCloudRun(b, paths.roster, published.reporter)
	if err != nil {
		return nil, err
	}
	verifier, err := newVerifier(b, members)
	if err != nil {
		return nil, err
	}
	var tunnels *admission.Server // set before any step runs, and so before the certificate can change
	cert, err := newCertificate(b, func() {
		env.Changed()
		tunnels.RootsChanged()
	})
	if err != nil {
		return nil, err
	}
	machines, err := newMachines(b, members, cert)
	if err != nil {
		return nil, err
	}
	tunnels = newAdmission(b, cert, verifier, machines, paths, published.reporter, mesh)

	publishEnv(b, env, cert, mesh)
	leadController(b, members, published.reporter, cloudRun, mesh)
	err = cmp.Or(
		serveSharedPorts(b, paths.router), serveTunnels(b, tunnels), serveHealth(b, members), serveAdmin(b, paths.roster),
		serveDNS(b), leadLookups(b), leadWebhooks(b),
	)
	return &replica{base: b, publishing: published, fleet: members, roster: paths.roster, router: paths.router, cloudRun: cloudRun, admission: tunnels}, err
}
