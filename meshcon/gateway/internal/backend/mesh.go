package backend

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/h2"
	"github.com/meshcon/meshcon/pkg/hbone"
	"github.com/meshcon/meshcon/pkg/relay"
)

// A MeshClient lets the gateway call into an Istio mesh in a workload's name. The gateway starts that
// mTLS, and not the agent: one that wrote the HBONE authority could reach what spec.egress does not allow.
type MeshClient interface {
	Mesh() route.Mesh
	Credential(ctx context.Context, account discovery.Key) (*mtls.Credential, *mtls.Trust, *refusal.Error)
	// Shields reports whether an endpoint is one that no workload may call.
	Shields(service discovery.Key, endpoint netip.AddrPort) bool
}

// A handshake is what readies a connection for the caller's bytes. A backend that takes plaintext has a nil one.
type handshake struct {
	route.Hop
	own   *mtls.Credential
	trust *mtls.Trust
}

func (s *search) hopToPod(r route.Route, endpoint netip.AddrPort) (route.Hop, *refusal.Error) {
	if s.call.As == nil {
		return route.Hop{Addr: endpoint}, nil
	}
	if s.cfg.Mesh.Shields(r.Service.Key, endpoint) {
		return route.Hop{}, refusal.New(refusal.Forbidden, "%s leads to a port of istiod's, which no remote workload may call", s.call.Target)
	}
	hop, known := s.cfg.Mesh.Mesh().HopToPod(s.cfg.Mirror, r, endpoint)
	if !known {
		return hop, refusal.New(refusal.NoEndpoint,
			"the endpoint %s of Service %s is no Pod that the gateway knows, so its identity cannot be checked: correct its EndpointSlice", endpoint, r.Endpoints())
	}
	return hop, nil
}

func (s *search) hopToRemote(r route.Route, remote route.Remote) route.Hop {
	if s.call.As == nil {
		return route.Hop{}
	}
	return s.cfg.Mesh.Mesh().HopToRemote(r, remote)
}

// handshakeFor gets the caller's certificate before anything is dialled, since that may take a while.
func (s *search) handshakeFor(r route.Route, hop route.Hop) (*handshake, *refusal.Error) {
	if hop.Peer == nil {
		return nil, nil
	}
	caller := s.call.As
	if caller.Spec.ServiceAccountName == "" {
		return nil, refusal.New(refusal.NoIdentity,
			"Service %s is called with mTLS, and %s has no Istio identity: set its spec.serviceAccountName", r.Service.Key, caller.Key)
	}
	own, trust, refused := s.cfg.Mesh.Credential(s.ctx, discovery.Key{Namespace: caller.Namespace, Name: caller.Spec.ServiceAccountName})
	if refused != nil {
		return nil, refused
	}
	return &handshake{Hop: hop, own: own, trust: trust}, nil
}

// shake makes a handshake, and uses none of the caller's bytes. If it fails, it closes the connection.
func (s *search) shake(conn net.Conn, h *handshake) (net.Conn, *refusal.Error) {
	if h.Authority != "" {
		conn = hbone.Batch(conn)
	}
	secure, err := mtls.Connect(s.ctx, conn, h.own, h.trust, *h.Peer)
	if err != nil {
		relay.Reset(conn)
		return nil, refusal.New(refusal.Handshake,
			"cannot call %s at %s, and plaintext is never tried: %v: check that its proxy runs, with a certificate from this mesh", s.call.Target, s.found.Name, err)
	}
	if h.Sniff {
		return s.sniffing(secure, s.call.Owner, h), nil
	}
	if h.Authority == "" {
		return secure, nil
	}
	ctx, cancel := context.WithTimeout(s.ctx, mtls.HandshakeTimeout)
	defer cancel()
	var stream net.Conn
	if h.pooled() {
		stream, err = s.pool.Open(ctx, s.poolKey(h), secure, h.Authority)
	} else {
		stream, err = h2.OpenHBONE(ctx, secure, s.cfg.Budget, s.call.As.String(), h.Authority)
	}
	return stream, s.hboneRefusal(h, err)
}

// pooled reports whether calls share connections, as those to a pod or a waypoint do. A connection
// to a remote workload stays with one of its instances, and each call is to have its own choice.
func (h *handshake) pooled() bool { return h != nil && h.Authority != "" && h.Addr.IsValid() }

func (s *search) poolKey(h *handshake) h2.PoolKey {
	return h2.PoolKey{Owner: s.call.As.String(), Own: h.own, Trust: h.trust, Peer: h.Peer.Identity, Addr: h.Addr}
}

// tryPooled reports whether a pooled connection gave the backend's answer, which counts as an attempt.
func (s *search) tryPooled(h *handshake) bool {
	ctx, cancel := context.WithTimeout(s.ctx, mtls.HandshakeTimeout)
	defer cancel()
	stream, err := s.pool.Reuse(ctx, s.poolKey(h), h.Authority)
	if errors.Is(err, h2.ErrNotPooled) {
		return false
	}
	s.attempts++
	s.found.Name = h.Addr.String()
	s.takeSecured(stream, s.hboneRefusal(h, err))
	return true
}

// hboneRefusal explains the error of opening a stream, if there was one.
func (s *search) hboneRefusal(h *handshake, err error) *refusal.Error {
	switch answer := refusal.As(err); {
	case err == nil:
		return nil
	case answer == nil || s.life.Err() != nil:
		return refusal.New(refusal.Handshake, "no HBONE answer from %s for %s (%v): check that it accepts certificates of this mesh", s.found.Name, s.call.Target, err)
	case answer.Reason == refusal.Forbidden:
		return refusal.New(refusal.Forbidden, "%s refused %s (%v): check its AuthorizationPolicies", s.call.Target, h.own.Identity, answer)
	default:
		return refusal.New(refusal.DialFailed, "%s could not connect the call to %s: %v", s.found.Name, s.call.Target, answer)
	}
}
