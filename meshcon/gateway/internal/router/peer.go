package router

import (
	"cmp"
	"net"
	"path"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/backend"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/network"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/peer"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/listen"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/pkg/relay"
)

// Peer carries a call that another replica has allowed and forwarded. It never forwards
// it again. Nor does it wait for a tunnel, since the sender knows who else has one.
func (r *Router) Peer(conn net.Conn) {
	about := telemetry.Connection{Flow: telemetry.Flow{Path: telemetry.Inbound}, Source: network.Source(conn)}
	origin, sender := r.originOf(about.Source.Addr(), about.Path)
	if !origin.Forwarded {
		r.refuseStranger(conn, about)
		return
	}
	var req peer.Request
	_ = conn.SetReadDeadline(time.Now().Add(peer.Timeout))
	if peer.Read(conn, &req) != nil {
		relay.Reset(conn)
		return
	}
	_ = conn.SetReadDeadline(time.Time{})

	if req.Tunnel != nil {
		if peer.Write(conn, peer.Answer{}) != nil {
			relay.Reset(conn)
			return
		}
		r.Spliced(conn, req.Tunnel.Source, path.Base(sender))
		return
	}
	to := discovery.Key{Namespace: req.Namespace, Name: req.Workload}
	about.Workload, about.Target, about.Caller = r.Mirror.Declared(to), req.Port.String(), sender
	about.Protocol = req.Port.Protocol
	c := r.begin(conn, nil, about)
	defer r.end(c)
	c.origin = origin
	found, err := r.connectForwarded(c, conn, to, req)
	if err == nil {
		err = peer.Write(conn, peer.Answer{})
		if err == nil {
			r.carry(c, found.Conn)
			return
		}
		relay.Reset(found.Conn)
	}
	if !found.NoTunnel { // in that case the sender keeps asking, and logs how the call ends
		r.Telemetry.Fail(&c.Connection, err)
	}
	if refused := refusal.As(err); refused != nil {
		peer.Refuse(conn, peer.Answer{Refusal: refused, NoTunnel: found.NoTunnel})
	} else {
		relay.Reset(conn)
	}
}

func (r *Router) connectForwarded(c *call, conn net.Conn, to discovery.Key, req peer.Request) (backend.Backend, error) {
	if counted, ok := conn.(*listen.Conn); ok && !counted.Assign(c.owner.String()) {
		return backend.Backend{}, backend.OutOfDescriptors(r.Replica, c.owner)
	}
	if refused := r.requireReach(c, to, req.Port); refused != nil {
		return backend.Backend{}, refused
	}
	forwarded := c.request(nil)
	forwarded.Affinity, forwarded.From = req.Affinity, cmp.Or(req.Caller, forwarded.From)
	found, err := r.Backends.ConnectForwarded(c.ctx, to, req.Port, forwarded)
	c.record(found)
	r.superviseFlow(c, found, to)
	return found, err
}

// refuseStranger handles a source that is no known replica. One that sends a request may be a new
// replica, and gets an answer. Anything else is reset: a pod that a stale kube-proxy rule has
// sent here must not take an answer for its backend's bytes.
func (r *Router) refuseStranger(conn net.Conn, about telemetry.Connection) {
	about.Began = time.Now()
	pass := r.enter(conn, about)
	if pass == nil {
		return
	}
	defer r.gate.Leave(pass)
	refused := refusal.New(refusal.Forbidden, "this port of replica %s is for other replicas, and it knows none at %s", r.Replica, about.Source.Addr())
	r.Telemetry.Fail(&about, refused)
	_ = conn.SetReadDeadline(about.Began.Add(peer.Timeout))
	if peer.Read(conn, new(peer.Request)) != nil {
		relay.Reset(conn)
		return
	}
	peer.Refuse(conn, peer.Answer{Refusal: refused, Stranger: true})
}
