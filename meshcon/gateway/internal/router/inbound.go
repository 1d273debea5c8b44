package router

import (
	"net"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/network"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/ports"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/route"
)

// Inbound carries a connection or a UDP flow that came to a workload's port. It never
// forwards to another replica, which is why no connection can loop.
func (r *Router) Inbound(to ports.Owner, conn net.Conn) {
	about := telemetry.Connection{
		Flow:     telemetry.Flow{Workload: r.Mirror.Declared(to.Workload), Path: telemetry.Inbound},
		Source:   network.Source(conn),
		Target:   to.Port.String(),
		Protocol: to.Port.Protocol,
	}
	var peeked []byte
	if to.Port.Mesh {
		var isTLS bool
		_, peeked, isTLS = r.peek(conn, about)
		if !isTLS {
			return
		}
	}
	c := r.begin(conn, peeked, about)
	defer r.end(c)
	found, err := r.connectInbound(c, to)
	r.finish(c, conn, found, err)
}

func (r *Router) connectInbound(c *call, to ports.Owner) (net.Conn, error) {
	w := r.Mirror.Workload(to.Workload)
	r.awaitOrigin(c, route.Route{Remotes: []route.Remote{{Workload: w}}})
	r.superviseSender(c)
	if refused := r.requireReach(c, to.Workload, to.Port); refused != nil {
		return nil, refused
	}
	by := discovery.Key{Namespace: to.Workload.Namespace, Name: to.Service}
	if refused := r.require(c, func() *refusal.Error { return route.MayComeBy(r.Mirror, to.Workload, by) }, specs(to.Workload, by)); refused != nil {
		return nil, refused
	}

	var svc *discovery.Service
	if w != nil {
		svc = r.Mirror.Service(w.Service())
	}
	found, err := r.Backends.ConnectLocal(c.ctx, to.Workload, to.Port, c.request(svc))
	c.record(found)
	r.superviseFlow(c, found, to.Workload)
	return found.Conn, err
}
