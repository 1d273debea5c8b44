package admission

import (
	"slices"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/enrol"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// Machines is what a Server needs for enrolled machines.
type Machines struct {
	Desk      *enrol.Desk
	Sightings *enrol.Sightings
	// Roots returns how machines are to recognise the gateway from now on.
	Roots func() []tunnel.Root
}

// RootsChanged says that [Machines.Roots] may have changed. It does not block.
func (s *Server) RootsChanged() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.updateAll()
}

// machineChanged ends the tunnels of a machine whose RemoteInstance is gone, or has another key.
func (s *Server) machineChanged(before, _ *discovery.Machine) {
	if before == nil {
		return
	}
	for _, t := range s.sessionsOf(before.Workload) {
		if t.way.Machine == before.Name {
			t.recheck()
		}
	}
	s.recheckBundles(before.Workload)
}

// enrol answers a connection that came only to enrol a machine.
func (t *session) enrol(request *tunnel.Enrol) error {
	if refused := checkWorkload(request.Namespace, request.Workload); refused != nil {
		return refused
	}
	t.workload = discovery.Key{Namespace: request.Namespace, Name: request.Workload}
	claim, refused := enrol.Verify(t.server.Mirror, t.secure, t.workload, &request.Proof)
	switch {
	case refused != nil:
	case len(request.Secret) == 0:
		refused = t.awaitPrincipal(claim)
	default:
		refused = t.server.Machines.Desk.Enrol(t.ctx, claim, request.Secret)
	}
	if refused != nil {
		return refused
	}
	if err := t.control.Send(tunnel.Message{Enrolled: &tunnel.Signal{}}); err != nil {
		return err
	}
	_, _ = t.control.Receive() // the agent hangs up once it has the answer, which closing first could lose
	return nil
}

// checkMachine checks the proof in a hello, and returns the name of the machine that it proves.
func (t *session) checkMachine(proof *tunnel.Proof, known func()) (string, error) {
	claim, refused := enrol.Verify(t.server.Mirror, t.secure, t.workload, proof)
	if refused != nil {
		return "", refused
	}
	refused = t.awaitPrincipal(claim)
	// Anyone can make a key and claim a name, so only one that was enrolled is logged as an identity.
	if refused == nil || refused.Reason == refusal.NotPrincipal {
		t.setIdentity(claim)
	}
	if refused != nil {
		return "", refused
	}
	known()
	return claim.Machine().Name, nil
}

// serveMachine does all the sending on a machine's tunnel. There is no token to keep current.
func (t *session) serveMachine() error {
	defer t.server.Machines.Sightings.Opened(discovery.Key{Namespace: t.workload.Namespace, Name: t.way.Machine})()
	var told []tunnel.Root
	for {
		if roots := t.server.Machines.Roots(); !slices.Equal(roots, told) {
			told = roots
			if err := t.control.Send(tunnel.Message{Roots: roots}); err != nil {
				return err
			}
		}
		select {
		case <-t.ctx.Done():
			return nil
		case <-t.changed:
		}
		if err := t.update(); err != nil {
			return err
		}
	}
}
