package mesh

import (
	"context"
	"errors"

	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/policy"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// admitted is an open connection, which a change of policy may close.
type admitted struct {
	policy.Connection
	caller mtls.Identity
	port   string
	reset  func()
}

// inbound is the decrypted connection, as the app gets it.
func (c *admitted) inbound(caller tunnel.Caller) tunnel.Inbound {
	caller.SPIFFEID = c.caller.String()
	return tunnel.Inbound{Port: tunnel.Port{Name: c.port}, Caller: caller}
}

// admit judges a caller. From then until life ends, reset is called if the verdict changes.
func (m *Member) admit(life context.Context, caller mtls.Identity, want destination, reset func()) (*admitted, *refusal.Error) {
	conn := &admitted{caller: caller, reset: reset, Connection: policy.Connection{
		Principal: caller.Principal(), TrustDomain: caller.TrustDomain, Namespace: caller.Namespace, ServiceAccount: caller.ServiceAccount,
	}}
	ctx, cancel := context.WithTimeout(life, holdTimeout)
	defer cancel()
	var refused *refusal.Error
	m.changed.Await(ctx, func() bool {
		refused = m.enter(conn, want)
		return !errors.Is(refused, errNoRules)
	})
	if refused != nil {
		m.cfg.Ledger.Failed(tunnel.MeshAuthority, refused)
		return nil, refused
	}
	context.AfterFunc(life, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.open, conn)
	})
	return conn, nil
}

// enter judges and records a connection in one step, so that no change can come between.
func (m *Member) enter(conn *admitted, want destination) *refusal.Error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.sources) == 0 {
		return errNoRules
	}
	port, ok := m.sources[len(m.sources)-1].resolve(want)
	if !ok {
		return refusal.New(refusal.BadName, "%q is not a port of this workload: call a Service that selects it", safetext.Printable(want.authority, 300))
	}
	conn.port, conn.Port = port.Name, port.Number
	if err := m.check(conn); err != nil {
		return refusal.New(refusal.Forbidden, "%v", err)
	}
	m.open[conn] = struct{}{}
	return nil
}

// check asks every tunnel's rules, so that a replica that lags cannot undo a denial.
func (m *Member) check(conn *admitted) error {
	for _, s := range m.sources {
		if err := s.Policy.Check(conn.Connection); err != nil {
			return err
		}
	}
	return nil
}

// forbidden removes the open connections that the rules now refuse, and returns them.
func (m *Member) forbidden() map[*admitted]error {
	found := map[*admitted]error{}
	for conn := range m.open {
		if err := m.check(conn); err != nil {
			found[conn] = err
			delete(m.open, conn)
		}
	}
	return found
}
