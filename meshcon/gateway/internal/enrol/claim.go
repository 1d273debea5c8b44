package enrol

import (
	"context"
	"encoding/base64"
	"fmt"
	"net"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// A Claim is a key that an agent has proved that it holds, and the machine that it says it is.
// It is the identity of that agent's tunnel, and stands for as long as the mirror agrees.
type Claim struct {
	mirror            *discovery.Mirror
	workload, machine discovery.Key
	key               string // as a RemoteInstance has it
}

// Verify checks the proof that came on a connection.
func Verify(mirror *discovery.Mirror, secure net.Conn, workload discovery.Key, proof *tunnel.Proof) (Claim, *refusal.Error) {
	if !tunnel.IsLabel(proof.Machine) || !proof.Holds(secure) {
		return Claim{}, refusal.New(refusal.BadHello,
			"the proof of the machine's key is not for this TLS session: let the tunnel's TLS pass through any balancer, or use wss://")
	}
	return Claim{
		mirror: mirror, workload: workload, machine: discovery.Key{Namespace: workload.Namespace, Name: proof.Machine},
		key: base64.StdEncoding.EncodeToString(proof.Key),
	}, nil
}

// Machine names the RemoteInstance.
func (c Claim) Machine() discovery.Key { return c.machine }

func (c Claim) String() string { return "machine " + c.machine.String() }

// Expires is zero, since a key does not expire.
func (Claim) Expires() time.Time { return time.Time{} }

// Review has nothing to ask: the mirror tells of an eviction.
func (Claim) Review(context.Context) error { return nil }

// Eligible reports whether the key is the machine's.
func (c Claim) Eligible(discovery.Key, *discovery.Workload) bool {
	return c.enrolledIn(c.mirror.Machine(c.machine))
}

// MayConnect returns a refusal unless the key is the machine's, and its workload admits machines.
func (c Claim) MayConnect(_ discovery.Key, w *discovery.Workload) *refusal.Error {
	if c.enrolledIn(c.mirror.Machine(c.machine)) {
		return c.admittedBy(w)
	}
	if refused := c.blind(); refused != nil {
		return refused
	}
	return refusal.New(refusal.NotEnrolled,
		"this machine is not enrolled as %s: its RemoteInstance was deleted, or given to another machine. "+
			"To enrol it again, run `%s --replace`, and restart the agent with that invitation as --join-file", c.machine, c.invite())
}

func (c Claim) admittedBy(w *discovery.Workload) *refusal.Error {
	if w.AdmitsMachines() {
		return nil
	}
	return refusal.New(refusal.NotPrincipal,
		"%s may not connect as %s: check that the RemoteWorkload exists, and add {enrolled: true} to its spec.principals", c, c.workload)
}

// blind returns a refusal while the gateway cannot read RemoteInstances, and so must not say that one is missing.
func (c Claim) blind() *refusal.Error {
	if err := c.mirror.MachineFault(c.machine.Namespace); err != nil {
		return refusal.New(refusal.Unverifiable, "%v", err)
	}
	return nil
}

func (c Claim) names(m *discovery.Machine) bool {
	return m != nil && !m.Deleting && m.Workload == c.workload
}

func (c Claim) enrolledIn(m *discovery.Machine) bool {
	return c.names(m) && m.Spec.Key != nil && m.Spec.Key.Ed25519 == c.key
}

func (c Claim) invite() string {
	return fmt.Sprintf("meshcon invite %s --instance %s", c.workload, c.machine.Name)
}
