package admission

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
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

// serve runs one connection, from its TLS handshake to its end. via names the replica that has passed it on, if one has.
func (s *Server) serve(raw net.Conn, p *network.Pass, via string) {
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

	var read []byte
	if s.Secure == nil && via == "" { // a connection is passed on only once, so it cannot loop
		var aim tunnel.Aim
		if read, aim = readHello(raw); !aim.Takes(s.Replica) {
			s.splice(t.ctx, raw, read, aim, p, deadline)
			return
		}
	}
	if !s.gate.AwaitTurn(p) {
		s.refuseBusy(raw, p)
		return
	}
	secure, err := s.handshake(t.ctx, raw, read)
	if err != nil {
		// Balancers' health checks look like this, so it is no warning.
		s.Log.Debug("no TLS handshake", "source", p.Source.String(), "error", err)
		return
	}
	t.secure = secure
	t.link.Session = h2.Server(secure, h2.Config{Accept: t.handleStream, Budget: s.Budget})
	defer t.link.Close()

	first, err := t.greet(via)
	if err == nil && first.Enrol != nil {
		t.farewell(t.enrol(first.Enrol))
		return
	}
	if err == nil {
		err = t.admit(first.Hello, func() { s.gate.Leave(p) })
	}
	if err == nil {
		deadline.Stop()
		err = t.run(first.Hello)
	}
	t.farewell(err)
}

// refuseBusy has an agent back off, unless the gate has already closed its connection.
func (s *Server) refuseBusy(raw net.Conn, p *network.Pass) {
	if _, err := io.WriteString(raw, tunnel.BusyAlert); err == nil {
		s.Telemetry.RefuseTunnel(p.Source, discovery.Key{}, "",
			refusal.New(refusal.Limit, "replica %s has no CPU to spare for another handshake: if that lasts, add replicas or raise their CPU limit", s.Replica))
	}
}

func (s *Server) handshake(ctx context.Context, raw net.Conn, read []byte) (net.Conn, error) {
	if s.Secure != nil {
		return s.Secure(ctx, raw)
	}
	secure := tls.Server(rewind(raw, read), s.tls)
	return secure, secure.HandshakeContext(ctx)
}

// greet answers the control stream, and returns the agent's first message.
func (t *session) greet(via string) (first tunnel.Message, err error) {
	var stream tunnel.Stream
	select {
	case stream = <-t.opened:
	case <-t.link.Done():
		return first, t.link.Err()
	case <-t.ctx.Done():
		return first, context.Cause(t.ctx)
	}
	t.resuming = stream.Request().Header.Get(tunnel.HeaderResume) != ""
	if t.server.isDraining() && !t.resuming {
		stream.Refuse(t.server.refuseDraining())
		return first, errStopped
	}
	answer := tunnel.Header{{Name: tunnel.HeaderReplica, Value: t.server.Replica}, {Name: tunnel.HeaderMachines, Value: "1"}}
	if via != "" {
		answer = append(answer, hbone.Field{Name: tunnel.HeaderVia, Value: via})
	}
	if err := stream.Accept(answer); err != nil {
		return first, err
	}
	t.control = tunnel.NewControl(stream, tunnel.MaxHelloSize)
	return t.control.Receive()
}

func checkHello(h *tunnel.Hello) *refusal.Error {
	var wrong string
	switch {
	case h == nil || h.Version < 1:
		wrong = "the first message is no hello: connect with meshcon-agent"
	case len(h.AgentID) < 8 || len(h.AgentID) > 64 || strings.ContainsFunc(h.AgentID, notIDCharacter):
		wrong = "the agent's ID is not 8 to 64 letters, digits and hyphens: connect with meshcon-agent"
	case len(h.Ports)+len(h.UDPPorts) > maxPorts || !every(slices.Concat(h.Ports, h.UDPPorts), tunnel.IsLabel):
		wrong = fmt.Sprintf("the agent serves more than %d ports, or one whose name is not valid: check --port", maxPorts)
	default:
		return checkWorkload(h.Namespace, h.Workload)
	}
	return &refusal.Error{Reason: refusal.BadHello, Message: wrong}
}

func checkWorkload(namespace, name string) *refusal.Error {
	if !tunnel.IsLabel(namespace) || len(name) > 63 || !every(strings.Split(name, "."), tunnel.IsLabel) {
		return refusal.New(refusal.BadHello, "the workload's name is not valid: write --workload NAMESPACE/NAME")
	}
	return nil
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

// admit checks the hello's token, or its machine's key. On success the session is registered.
// It calls known once the identity may connect, and before any TokenReview, which may have to queue.
func (t *session) admit(hello *tunnel.Hello, known func()) (err error) {
	if refused := checkHello(hello); refused != nil {
		return refused
	}
	t.workload = discovery.Key{Namespace: hello.Namespace, Name: hello.Workload}
	var machine string
	if hello.Proof != nil {
		machine, err = t.checkMachine(hello.Proof, known)
	} else {
		err = t.checkFirstToken(hello.Token, known)
	}
	if err != nil {
		return err
	}
	t.way = &roster.Way{
		Link: &t.link, Instance: hello.AgentID, Machine: machine, Ports: hello.Served(),
		Name: safetext.Printable(hello.Instance, maxLabelText), Build: safetext.Printable(hello.Build, maxLabelText),
		Identity: t.identity().String(), Source: t.source, Since: time.Now(), FirstExpiry: t.identity().Expires(),
	}
	t.secret, t.extra = hello.Bundle, hello.Extra
	if refused := t.server.register(t); refused != nil {
		return refused
	}
	return nil
}

func (t *session) checkFirstToken(token string, known func()) error {
	id, refused := t.server.Verifier.Verify(t.ctx, token)
	if id != nil {
		t.setIdentity(id)
	}
	if refused == nil {
		refused = t.awaitPrincipal(id)
	}
	if refused != nil {
		return refused
	}
	known()
	// While the API server is down a valid signature is enough, and the token is reviewed later.
	err := id.Review(t.ctx)
	if err != nil && !errors.Is(err, identity.ErrUnreachable) {
		return identity.AsRefusal(err)
	}
	t.credential = newCredential(token, id, err == nil)
	return nil
}

// awaitPrincipal gives the mirror a moment to learn that the identity may connect.
func (t *session) awaitPrincipal(id identity.Identity) (refused *refusal.Error) {
	wait, cancel := context.WithTimeout(t.ctx, workloadWait)
	defer cancel()
	t.server.Mirror.Await(wait, func() bool { refused = t.mayConnect(id); return refused == nil })
	return refused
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
