// Package enrol binds a machine's key to its RemoteInstance, and knows the machine by that key afterwards.
//
// Every answer comes from the mirror, except to the holder of a valid, unused invitation. So
// guessing costs the API server nothing, and machines reconnect while it is down.
package enrol

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/invitation"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// Together these stay within the time that a handshake has.
const (
	// invitationWait is how long the mirror gets to learn of an invitation that was just made.
	invitationWait = 3 * time.Second
	bindTimeout    = 5 * time.Second
)

// A Desk takes invitations. Every replica has one.
type Desk struct {
	Client *kube.Client
	Mirror *discovery.Mirror
	// Connected reports whether the API server can be reached, and so whether the mirror is current.
	Connected func() bool
	Log       *slog.Logger
}

// Enrol makes the claim's key the machine's, if the secret is that of its invitation. It returns
// nil if the key was the machine's already, so an agent whose answer was lost can ask again.
func (d *Desk) Enrol(ctx context.Context, c Claim, secret []byte) *refusal.Error {
	hash := invitation.Hash(secret)
	wait, cancel := context.WithTimeout(ctx, invitationWait)
	defer cancel()
	var m *discovery.Machine
	known := d.Mirror.Await(wait, func() bool {
		m = d.Mirror.Machine(c.machine)
		return c.enrolledIn(m) || c.invitedBy(m, hash)
	})
	if !known {
		if refused := c.blind(); refused != nil {
			return refused
		}
		if !d.Connected() {
			return refusal.New(refusal.Unverifiable, "the gateway cannot reach the API server, so it cannot tell yet whether the invitation is valid")
		}
	}
	if refused := c.judge(m, hash); refused != nil || c.enrolledIn(m) {
		return refused
	}
	if refused := c.admittedBy(d.Mirror.Workload(c.workload)); refused != nil {
		return refused // which leaves the invitation unused
	}

	ctx, cancel = context.WithTimeout(ctx, bindTimeout)
	defer cancel()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return d.bind(ctx, c, hash) })
	if refused := refusal.As(err); refused != nil || err == nil {
		return refused
	}
	return refusal.New(refusal.Unverifiable, "the gateway cannot store the key of %s yet: %v", c.machine, kube.Explain(err))
}

// bind writes the key only to the version that it has judged. So of two machines that race, the second sees the first one's key.
func (d *Desk) bind(ctx context.Context, c Claim, hash string) error {
	machines := d.Client.RemoteInstances(c.machine.Namespace)
	stored, err := machines.Get(ctx, c.machine.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return c.judge(nil, hash)
	} else if err != nil {
		return err
	}
	m := discovery.TrimMachine(stored)
	if refused := c.judge(m, hash); refused != nil {
		return refused
	} else if c.enrolledIn(m) {
		return nil
	}
	key, _ := json.Marshal(v1alpha1.MachineKey{Ed25519: c.key, Enrolled: metav1.Now()}) // plain data, which always encodes
	patch := fmt.Appendf(nil, `{"metadata": {"resourceVersion": %q}, "spec": {"key": %s}}`, m.ResourceVersion, key)
	if _, err := machines.Patch(ctx, m.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager}); err != nil {
		return err
	}
	d.Log.Info("machine enrolled", "workload", c.workload.String(), "machine", m.Name)
	return nil
}

func (c Claim) invitedBy(m *discovery.Machine, hash string) bool {
	return c.names(m) && m.Spec.Invitation != nil && subtle.ConstantTimeCompare([]byte(m.Spec.Invitation.SecretHash), []byte(hash)) == 1
}

// judge returns nil if the claim's key is the machine's, or may become so. Only someone
// who has the secret is told anything of the RemoteInstance, even that it exists.
func (c Claim) judge(m *discovery.Machine, hash string) *refusal.Error {
	switch {
	case c.enrolledIn(m):
		return nil
	case !c.invitedBy(m, hash):
		return refusal.New(refusal.BadInvitation,
			"the gateway does not know this invitation: a later one replaced it, its RemoteInstance was deleted, or it is for another cluster. Make a new one with `%s`", c.invite())
	case m.Spec.Key != nil:
		return refusal.New(refusal.BadInvitation,
			"the invitation was already used, at %s, by another machine or state folder. To put this one in its place, run `%s --replace`", stamp(m.Spec.Key.Enrolled), c.invite())
	case time.Now().After(m.Spec.Invitation.Expires.Time):
		return refusal.New(refusal.BadInvitation, "the invitation expired at %s: make a new one with `%s`", stamp(m.Spec.Invitation.Expires), c.invite())
	}
	return nil
}

func stamp(t metav1.Time) string { return t.UTC().Format(time.RFC3339) }
