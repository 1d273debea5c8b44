package router

import (
	"net"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/network"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/listen"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/h2"
	"github.com/meshcon/meshcon/pkg/hbone"
	"github.com/meshcon/meshcon/pkg/sni"
)

// HBONE serves a connection that came to the HBONE port, which needs a mesh.
// It decrypts the outer layer of double HBONE, with the gateway's own identity.
func (r *Router) HBONE(conn net.Conn) {
	about := telemetry.Connection{Flow: telemetry.Flow{Path: telemetry.HBONE}, Source: network.Source(conn)}
	hello, peeked, ok := r.peek(conn, about)
	if !ok {
		return
	}
	// Istio also gives this port to sidecars, as one for mTLS.
	if _, sidecar := sni.ParseIstioName(hello.ServerName); sidecar {
		r.passThrough(conn, hello, peeked, about)
		return
	}

	// It counts as a call, so that a drain waits for its last bytes.
	outer := r.begin(conn, nil, about)
	defer r.end(outer)
	accepted, refused := r.acceptHBONE(outer, listen.Replay(hbone.Batch(conn), peeked))
	if refused != nil {
		r.Telemetry.Fail(&outer.Connection, refused)
		_ = conn.Close() // not a reset, so that the TLS alert arrives
		return
	}
	about.Identity = accepted.Caller.String()
	h2.HBONEServer{Budget: r.Budget, Retire: r.retired.Done(), Handler: func(stream tunnel.Stream) {
		c := r.begin(stream, nil, about)
		defer r.end(c)
		c.origin = route.Origin{Namespace: accepted.Caller.Namespace}
		found, err := r.connectInner(c, stream)
		r.answer(c, stream, found, err)
	}}.Serve(outer.ctx, accepted)
}

func (r *Router) acceptHBONE(outer *call, conn net.Conn) (mtls.Accepted, *refusal.Error) {
	pass := r.enter(conn, outer.Connection)
	if pass == nil {
		return mtls.Accepted{}, refusal.New(refusal.Handshake, "there is no room for its handshake")
	}
	defer r.gate.Leave(pass)
	own, trust, refused := r.Mesh.Credential(outer.ctx, r.Mesh.Account())
	if refused != nil {
		return mtls.Accepted{}, refused
	}
	accepted, err := mtls.Accept(outer.ctx, conn, own, trust)
	switch {
	case err != nil:
		return accepted, refusal.New(refusal.Handshake, "%v", err)
	case !accepted.HBONE:
		return accepted, refusal.New(refusal.BadName, "%s offered neither HBONE's protocol, h2, nor a server name in Istio's form", accepted.Caller)
	}
	return accepted, nil
}

func (r *Router) connectInner(c *call, stream tunnel.Stream) (net.Conn, error) {
	authority := stream.Request().Authority
	c.Target = safetext.Printable(authority, maxTargetText)
	target, svc, refused := r.exposed(c, authority)
	if refused != nil {
		return nil, refused
	}
	d, refused := route.Listed(target, svc)
	if refused != nil {
		return nil, refused
	}
	to, refused := route.ForAmbient(r.Mirror, d)
	if refused == nil {
		refused = route.WrongForm(r.Mirror, r.meshRules(), to, r.ClusterDomain)
	}
	if refused != nil {
		return nil, refused
	}
	req := c.request(svc)
	req.Abandoned = stream.Context()
	return r.connect(c, to, req)
}
