package backend

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/internal/datagram"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/pkg/relay"
)

// A search is the attempts that are made for one call.
type search struct {
	*Connector
	call Call
	// life is the call's own context. ctx also ends at the search's deadline, or when the caller leaves.
	life, ctx context.Context

	found Backend
	// failure is the last attempt's. It is a refusal unless the search is spent.
	failure  error
	attempts int
	tried    []*roster.Way
	// answered is whether an instance has refused, as opposed to being out of reach.
	answered bool
	// tunnelLost is whether a peer that publishes the workload had no tunnel to it.
	tunnelLost bool
	// spent is whether a backend that did not answer may have used the caller's bytes.
	spent bool
}

func (c *Connector) newSearch(life context.Context, call Call) (*search, func()) {
	ctx, cancel := context.WithTimeout(life, connectTimeout)
	s := &search{Connector: c, call: call, life: life, ctx: ctx}
	if call.Abandoned == nil {
		return s, cancel
	}
	stop := context.AfterFunc(call.Abandoned, cancel)
	return s, func() {
		stop()
		cancel()
	}
}

// over reports whether no further backend may be tried.
func (s *search) over() bool {
	return s.found.Conn != nil || s.spent || s.attempts >= maxAttempts || s.ctx.Err() != nil
}

// unanswered reports whether the search could go on, and has yet to reach an instance.
func (s *search) unanswered() bool { return !s.over() && !s.answered }

// result returns the backend, or why there is none. It calls noCandidate if there was nothing to try.
func (s *search) result(noCandidate func() *refusal.Error) (Backend, error) {
	switch {
	case s.found.Conn != nil:
		return s.found, nil
	case s.spent:
		return s.found, s.failure
	case s.life.Err() != nil:
		return s.found, context.Cause(s.life)
	case s.failure != nil:
		return s.found, s.failure
	}
	return s.found, noCandidate()
}

// skip notes why a backend was not tried, in case no other is.
func (s *search) skip(why *refusal.Error) {
	if s.failure == nil {
		s.failure = why
	}
}

// tryAddr tries a backend that takes the call by accepting a TCP connection. One that is called by UDP takes it without a word.
func (s *search) tryAddr(addr netip.AddrPort, secure *handshake) {
	if secure.pooled() && s.tryPooled(secure) {
		return
	}
	if conn := s.dial(addr, s.call.Flows); conn != nil {
		s.take(conn, secure)
	}
}

// dial counts as an attempt. If it fails, it notes why and returns nil. It dials TCP unless it is given flows.
func (s *search) dial(addr netip.AddrPort, flows *datagram.Table) net.Conn {
	s.attempts++
	s.found.Name = addr.String()
	var conn net.Conn
	var err error
	if flows == nil {
		conn, err = s.cfg.Dial(s.ctx, s.call.Owner.String(), addr)
	} else {
		conn, err = s.cfg.DialUDP(s.ctx, flows, s.call.Owner.String(), addr)
	}
	switch {
	case err == nil:
		return conn
	case errors.Is(err, datagram.ErrFull):
		s.attempts = maxAttempts // no other endpoint would fare better
		s.failure = refusal.New(refusal.Limit,
			"%s has its limit of %d UDP flows on replica %s: send from fewer sockets, or add replicas", s.call.Owner, datagram.MaxFlows, s.cfg.Replica)
	case errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE):
		// The endpoint is not to blame, and an agent that is told of a limit tries another replica.
		s.failure = OutOfDescriptors(s.cfg.Replica, s.call.Owner)
	default:
		s.failure = refusal.New(refusal.DialFailed,
			"no endpoint of %s took the connection (%v): check that its pods listen on the target port, and that NetworkPolicy lets the gateway in", s.call.Target, err)
	}
	return nil
}

// take ends the search with a connection, unless its handshake fails.
func (s *search) take(conn net.Conn, secure *handshake) {
	if secure == nil {
		s.found.Conn = conn
		return
	}
	s.takeSecured(s.shake(conn, secure))
}

func (s *search) takeSecured(secured net.Conn, refused *refusal.Error) {
	if refused != nil {
		s.failure = refused
		return
	}
	s.found.Conn, s.found.MTLS = secured, true
}

// await waits for a backend's answer, and resets the backend on an error. Meanwhile it sends the
// caller's first bytes, unless a handshake must come first. If the backend may have used
// some of them, the search is spent and the error is never a refusal.
func (s *search) await(backend relay.Pending, secure *handshake) error {
	if secure != nil || s.call.Pooled || !s.cfg.Eager.Enter(s.call.holder()) {
		err := backend.Await(s.ctx)
		if err != nil {
			relay.Reset(backend)
		}
		return err
	}
	defer s.cfg.Eager.Leave(s.call.holder())
	caller := s.call.Caller
	err := caller.Offer(s.ctx, backend)
	if err == nil {
		return nil
	}
	// A revoked call's context ends with our own refusal. Only the backend's refusal proves that it used no bytes.
	refused := refusal.As(err) != nil && !errors.Is(err, context.Cause(s.ctx))
	s.spent = caller.Sent() && !refused || caller.Gone() != nil
	if s.spent {
		return errors.New(err.Error())
	}
	return err
}
