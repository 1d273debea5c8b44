package admission

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/identity"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/network"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/h2"
	"github.com/meshcon/meshcon/pkg/hbone"
)

var errHandshakeTimeout = fmt.Errorf("not admitted within %v", tunnel.HandshakeTimeout)

// serve runs one connection, from its TLS handshake to its end.
func (s *Server) serve(raw net.Conn, p *network.Pass) {
	s.count(1)
	defer s.count(-1)
	defer s.gate.Leave(p)
	defer raw.Close()

	t := newSession(s, p.Source)
	defer t.end(nil)
	// Once the session has ended, its pending reads and writes get only a moment more.
	defer context.AfterFunc(t.ctx, func() { time.AfterFunc(farewellTimeout, func() { _ = raw.Close() }) })()
	deadline := time.AfterFunc(time.Until(p.Since.Add(tunnel.HandshakeTimeout)), func() { t.end(errHandshakeTimeout) })
	defer deadline.Stop()

	secure, err := s.Secure(t.ctx, raw)
	if err != nil {
		// Balancers' health checks look like this, so it is no warning.
		s.Log.Debug("no TLS handshake", "source", p.Source.String(), "error", err)
		return
	}
	t.link.Session = h2.Server(secure, h2.Config{Accept: t.handleStream, Budget: s.Budget})
	defer t.link.Close()

	hello, err := t.greet()
	if err == nil {
		err = t.admit(hello, func() { s.gate.Leave(p) })
	}
	if err == nil {
		deadline.Stop()
		err = t.run(hello.State)
	}
	t.farewell(err)
}

func (s *Server) handshake(ctx context.Context, raw net.Conn) (net.Conn, error) {
	secure := tls.Server(hbone.Batch(raw), s.tls)
	return secure, secure.HandshakeContext(ctx)
}

// greet answers the control stream, and returns the agent's hello.
func (t *session) greet() (*tunnel.Hello, error) {
	var stream tunnel.Stream
	select {
	case stream = <-t.opened:
	case <-t.link.Done():
		return nil, t.link.Err()
	case <-t.ctx.Done():
		return nil, context.Cause(t.ctx)
	}
	if t.server.isDraining() {
		stream.Refuse(t.server.refuseDraining())
		return nil, errStopped
	}
	if err := stream.Accept(tunnel.Header{{Name: tunnel.HeaderReplica, Value: t.server.Replica}}); err != nil {
		return nil, err
	}
	t.control = tunnel.NewControl(stream, tunnel.MaxHelloSize)
	m, err := t.control.Receive()
	if err != nil {
		return nil, err
	}
	if refused := checkHello(m.Hello); refused != nil {
		return nil, refused
	}
	return m.Hello, nil
}

func checkHello(h *tunnel.Hello) *refusal.Error {
	var wrong string
	switch {
	case h == nil || h.Version < 1:
		wrong = "the first message is no hello: connect with meshcon-agent"
	case len(h.AgentID) < 8 || len(h.AgentID) > 64 || strings.ContainsFunc(h.AgentID, notIDCharacter):
		wrong = "the agent's ID is not 8 to 64 letters, digits and hyphens: connect with meshcon-agent"
	case !tunnel.IsLabel(h.Namespace) || len(h.Workload) > 63 || !every(strings.Split(h.Workload, "."), tunnel.IsLabel):
		wrong = "the workload's name is not valid: write --workload NAMESPACE/NAME"
	case len(h.Ports)+len(h.UDPPorts) > maxPorts || !every(slices.Concat(h.Ports, h.UDPPorts), tunnel.IsLabel):
		wrong = fmt.Sprintf("the agent serves more than %d ports, or one whose name is not valid: check --port", maxPorts)
	default:
		return nil
	}
	return &refusal.Error{Reason: refusal.BadHello, Message: wrong}
}

func notIDCharacter(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-'
}

func every(names []string, valid func(string) bool) bool {
	for _, name := range names {
		if !valid(name) {
			return false
		}
	}
	return true
}

// admit checks the hello's token. On success the session is registered.
// It calls known once the token's identity may connect, and before the TokenReview, which may have to queue.
func (t *session) admit(hello *tunnel.Hello, known func()) error {
	s := t.server
	t.workload = discovery.Key{Namespace: hello.Namespace, Name: hello.Workload}
	id, refused := s.Verifier.Verify(t.ctx, hello.Token)
	if id != nil {
		t.setIdentity(id)
	}
	if refused != nil {
		return refused
	}

	wait, cancel := context.WithTimeout(t.ctx, workloadWait)
	defer cancel()
	if !s.Mirror.Await(wait, func() bool { refused = t.mayConnect(id); return refused == nil }) {
		return refused
	}
	known()
	// While the API server is down a valid signature is enough, and the token is reviewed later.
	err := id.Review(t.ctx)
	if err != nil && !errors.Is(err, identity.ErrUnreachable) {
		return identity.AsRefusal(err)
	}
	t.credential = newCredential(hello.Token, id, err == nil)

	t.way = &roster.Way{
		Link: &t.link, Instance: hello.AgentID, Ports: hello.Served(),
		Name: safetext.Printable(hello.Instance, maxLabelText), Build: safetext.Printable(hello.Build, maxLabelText),
		Identity: id.String(), Source: t.source, Since: time.Now(),
	}
	if refused := s.register(t); refused != nil {
		return refused
	}
	return nil
}

// farewell tells the agent, and the people who run the cluster, why it was refused or revoked.
func (t *session) farewell(cause error) {
	refused, ok := errors.AsType[*refusal.Error](cause)
	if !ok {
		return
	}
	t.end(refused)
	_ = t.control.Send(tunnel.Message{Refusal: refused}) // the agent may have gone
	if refused.Reason == refusal.Draining {
		return
	}
	name := ""
	if id := t.identity(); id != nil {
		name = id.String()
		// A stranger's refusal would hide the owner's own in status, and doctor would advise admitting it.
		if id.Eligible(t.workload, t.server.Mirror.Workload(t.workload)) {
			t.server.Refused(t.workload, name, refused)
		}
	}
	t.server.Telemetry.RefuseTunnel(t.source, t.workload, name, refused)
}
