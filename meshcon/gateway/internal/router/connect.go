package router

import (
	"cmp"
	"errors"
	"net"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/backend"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/relay"
)

// request describes a call to package backend. The Service, which may be nil, decides its affinity.
func (c *call) request(svc *discovery.Service) backend.Call {
	req := backend.Call{Owner: c.owner, Source: c.Source, From: c.from(), Origin: c.origin, Target: c.Target, Caller: c.caller}
	switch {
	case svc == nil || svc.Traffic.Affinity == 0:
	case c.Source.IsValid():
		// The identity tells apart callers of the HBONE port that share the address of a proxy.
		req.Affinity = route.Affinity{Client: c.Source.Addr().String() + c.Identity, Timeout: svc.Traffic.Affinity}
	default:
		// An instance has no address in the cluster. Its name is the same at every replica.
		req.Affinity = route.Affinity{Client: c.Workload.String() + "/" + c.Caller, Timeout: svc.Traffic.Affinity}
	}
	return req
}

// from describes the caller to an agent.
func (c *call) from() tunnel.Caller {
	switch {
	case c.Path == telemetry.Outbound:
		return tunnel.Caller{Workload: c.Workload.String()}
	case c.origin.Forwarded:
		return tunnel.Caller{Addr: c.Source}
	default:
		return tunnel.Caller{Addr: c.Source, Pod: c.Caller}
	}
}

// record notes the backend for the access log.
func (c *call) record(found backend.Backend) {
	c.Backend, c.Identity = found.Name, cmp.Or(c.Identity, found.Identity)
}

func (r *Router) connect(c *call, to route.Route, req backend.Call) (net.Conn, error) {
	found, err := r.connectBackend(c, to, req)
	return found.Conn, err
}

// connectBackend finds a backend on a route, and adds the rules that depend on which one it is.
func (r *Router) connectBackend(c *call, to route.Route, req backend.Call) (backend.Backend, error) {
	found, err := r.Backends.Connect(c.ctx, to, req)
	c.record(found)
	if err != nil {
		return backend.Backend{}, err
	}
	var refused *refusal.Error
	behind := []discovery.Key{to.Service.Key}
	if found.Remote != nil {
		behind = append(behind, found.Remote.Workload.Key)
		refused = r.requireReach(c, found.Remote.Workload.Key, found.Remote.Port)
	}
	if refused == nil && found.MTLS {
		refused = r.requireAccount(c, req.As)
	}
	if refused == nil {
		r.superviseFlow(c, found, behind...)
		return found, nil
	}
	relay.Reset(found.Conn)
	if c.caller.Sent() {
		// The backend may have read those bytes. Return a plain error, since a refusal would let the caller retry.
		return backend.Backend{}, errors.New("forbidden while it connected: " + refused.Error())
	}
	return backend.Backend{}, refused
}
