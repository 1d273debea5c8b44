package router

import (
	"net"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// maxTargetText bounds a name from an agent, as the access log gives it.
const maxTargetText = 300

// Outbound carries a call that an instance of a workload makes through its tunnel, or answers its lookup.
func (r *Router) Outbound(workload discovery.Key, from *roster.Way, stream tunnel.Stream) {
	if target, ok := tunnel.LookupIn(stream.Request()); ok {
		r.lookup(workload, target.Name, stream)
		return
	}
	c := r.begin(stream, nil, telemetry.Connection{
		Flow:     telemetry.Flow{Workload: workload, Path: telemetry.Outbound},
		Caller:   from.Name,
		Identity: from.Identity,
	})
	defer r.end(c)
	c.origin = route.Origin{Namespace: workload.Namespace}
	caller := r.Mirror.Workload(workload)
	switch d, refused := r.permit(c, caller, stream.Request()); {
	case refused != nil:
		r.answer(c, stream, nil, refused)
	case r.HTTP != nil && r.HTTP.Takes(caller, d):
		r.serveHTTP(c, caller, d, stream)
	default:
		conn, err := r.connectOutbound(c, caller, d, stream)
		r.answer(c, stream, conn, err)
	}
}

// lookup leaves no trace in the telemetry, since a resolver tries many names that nobody means to call.
func (r *Router) lookup(workload discovery.Key, name string, stream tunnel.Stream) {
	refused := r.judge(workload, func(w *discovery.Workload) *refusal.Error { return r.resolver().Lookup(w, name) })
	if refused != nil {
		stream.Refuse(refused)
		return
	}
	_ = stream.Accept(nil) // this fails only if the agent has stopped waiting
	_ = stream.Close()
}

func (r *Router) connectOutbound(c *call, caller *discovery.Workload, d route.Destination, stream tunnel.Stream) (net.Conn, error) {
	req := c.request(d.Service)
	req.Abandoned = stream.Context()
	if c.Protocol == tunnel.UDP {
		req.Flows = r.Flows(c.Workload, c.Path)
	}
	if r.Mesh == nil || c.Protocol == tunnel.UDP { // Istio carries only TCP
		return r.connect(c, route.Plain(r.Mirror, d), req)
	}
	req.As = caller
	to, refused := route.InMesh(r.Mirror, d)
	if refused != nil {
		return nil, refused
	}
	return r.connect(c, to, req)
}

// permit finds where a call leads, and lets it last only while spec.egress and consent allow that.
func (r *Router) permit(c *call, caller *discovery.Workload, req tunnel.Request) (route.Destination, *refusal.Error) {
	c.Target = safetext.Printable(req.Authority, maxTargetText)
	target, refused := tunnel.TargetIn(req)
	if refused != nil {
		return route.Destination{}, refused
	}
	if target.Protocol == tunnel.UDP { // any other text is the agent's own, and is refused below
		c.Protocol = tunnel.UDP
	}
	named, notNamed := target.Service(c.Workload.Namespace, r.ClusterDomain)
	if notNamed == nil {
		c.Target = named.String()
	}
	if caller == nil {
		return route.Destination{}, gone(c.Workload)
	}
	permit, refused := r.resolver().Resolve(caller, target)
	if refused != nil {
		return route.Destination{}, refused
	}
	if permit.Service.Key != route.ServiceKey(named) {
		c.Service = permit.Service.Key
	}

	reads := specs(append(permit.Services, c.Workload)...)
	if permit.Endpoint.IsValid() {
		reads = append(reads, backendsOf(permit.Services...)...)
	}
	workload := c.Workload
	return permit.Destination, r.require(c, func() *refusal.Error { return r.judge(workload, permit.Check) }, reads)
}

func (r *Router) resolver() route.Resolver {
	return route.Resolver{Mirror: r.Mirror, ClusterDomain: r.ClusterDomain}
}

// judge gives a verdict on a workload as it is now.
func (r *Router) judge(workload discovery.Key, verdict func(*discovery.Workload) *refusal.Error) *refusal.Error {
	w := r.Mirror.Workload(workload)
	if w == nil {
		return gone(workload)
	}
	return verdict(w)
}

func gone(workload discovery.Key) *refusal.Error {
	return refusal.New(refusal.Forbidden, "RemoteWorkload %s no longer exists", workload)
}
