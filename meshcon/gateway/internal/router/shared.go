package router

import (
	"net"
	"strconv"

	"github.com/meshcon/meshcon/internal/stack"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/network"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/sni"
)

// SNI carries a connection that came to the SNI port, to the exposed Service that it names.
func (r *Router) SNI(conn net.Conn) {
	stack.Grow()
	about := telemetry.Connection{Flow: telemetry.Flow{Path: telemetry.SNI}, Source: network.Source(conn)}
	if hello, peeked, ok := r.peek(conn, about); ok {
		r.passThrough(conn, hello, peeked, about)
	}
}

// passThrough carries TLS, unread, to a backend that can end it.
func (r *Router) passThrough(conn net.Conn, hello sni.Hello, peeked []byte, about telemetry.Connection) {
	about.Target = hello.ServerName
	c := r.begin(conn, peeked, about)
	defer r.end(c)
	found, err := r.connectByName(c, hello.ServerName)
	r.finish(c, conn, found, err)
}

func (r *Router) connectByName(c *call, serverName string) (net.Conn, error) {
	name, sidecar := sni.ParseIstioName(serverName)
	if serverName == "" {
		return nil, refusal.New(refusal.BadName, "the ClientHello has no server name: send SERVICE.NAMESPACE")
	} else if !sidecar {
		name = sni.IstioName{Host: serverName, Port: 1} // the Service will tell the port
	}
	target, svc, refused := r.exposed(c, net.JoinHostPort(name.Host, strconv.Itoa(int(name.Port))))
	if refused == nil && !sidecar {
		target.Port, refused = route.TLSPort(svc)
	}
	if refused != nil {
		return nil, refused
	}
	d, refused := route.Listed(target, svc)
	if refused != nil {
		return nil, refused
	}
	to := route.Plain(r.Mirror, d)
	if sidecar {
		to, refused = route.ForSidecar(r.Mirror, r.meshRules(), svc, d.Port, name.Subset)
		if refused != nil {
			return nil, refused
		}
	}
	if refused := route.WrongForm(r.Mirror, r.meshRules(), to, r.ClusterDomain); refused != nil && name.Subset == "" {
		return nil, refused
	}
	r.awaitOrigin(c, to)
	return r.connect(c, to, c.request(svc))
}

// exposed returns the Service that a caller of a shared port names. The call lasts only while that Service is exposed.
func (r *Router) exposed(c *call, authority string) (tunnel.ServicePort, *discovery.Service, *refusal.Error) {
	target, refused := tunnel.ParseService(tunnel.Request{Authority: authority}, "", r.ClusterDomain)
	if refused != nil || target.Namespace == "" {
		return target, nil, refusal.New(refusal.BadName, "%q does not name a Service: use SERVICE.NAMESPACE.svc.%s", c.Target, r.ClusterDomain)
	}
	key := route.ServiceKey(target)
	c.owner = key
	refused = r.require(c, func() *refusal.Error { return route.MayExpose(key, r.Mirror.Service(key)) }, specs(key))
	svc := r.Mirror.Service(key)
	if refused == nil {
		refused = route.MayExpose(key, svc) // it may have changed since the verdict
	}
	return target, svc, refused
}

func (r *Router) meshRules() route.MeshRules {
	if r.Mesh == nil {
		return route.NoMeshRules{}
	}
	return r.Mesh.Mesh()
}
