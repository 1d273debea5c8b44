package admission

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/identity"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// A credential is the token by which a tunnel was admitted, and its timers.
type credential struct {
	token string
	id    identity.Identity
	renew *time.Timer // to ask the agent for another
	check *time.Timer // to review it, or enforce its expiry
	// excused is set while the token has expired but is tolerated, because its verifier could not be reached.
	excused bool
}

func newCredential(token string, id identity.Identity, reviewed bool) *credential {
	c := &credential{token: token, id: id}
	c.renew, c.check = time.NewTimer(c.renewDelay()), time.NewTimer(c.checkDelay(reviewed))
	return c
}

func (c *credential) stop() {
	c.renew.Stop()
	c.check.Stop()
}

func (c *credential) renewDelay() time.Duration {
	left := time.Until(c.id.Expires())
	if left <= 0 {
		return reviewRetry
	}
	return min(max(left/2, minRenewDelay), maxRenewDelay)
}

// checkDelay is jittered, so that tunnels that came together are not reviewed together.
func (c *credential) checkDelay(reviewed bool) time.Duration {
	delay := reviewRetry + rand.N(reviewRetry/2)
	if reviewed {
		delay = reviewInterval - rand.N(reviewInterval/10)
	}
	if left := time.Until(c.id.Expires()); left > 0 || reviewed {
		return min(delay, left)
	}
	return delay
}

func (t *session) askForToken() error {
	t.credential.renew.Reset(t.credential.renewDelay())
	return t.control.Send(tunnel.Message{Renew: &tunnel.Signal{}})
}

// takeToken moves the tunnel to a new token. If that is no good, the old one stays until it expires.
func (t *session) takeToken(token string) error {
	if token == "" || token == t.credential.token {
		return nil
	}
	id, refused := t.server.Verifier.Verify(t.ctx, token)
	if refused == nil {
		refused = t.mayConnect(id)
	}
	var err error
	if refused == nil {
		if err = id.Review(t.ctx); err != nil && !errors.Is(err, identity.ErrUnreachable) {
			refused = identity.AsRefusal(err)
		}
	}
	if refused != nil {
		return t.control.Send(tunnel.Message{Warning: refusal.New(refused.Reason, "the renewed token is not accepted: %v", refused)})
	}
	t.credential.stop()
	t.credential = newCredential(token, id, err == nil)
	t.setIdentity(id)
	t.followIdentity()
	t.server.Roster.Renewed(t.workload, t.way, id.Expires())
	t.recheck() // a change during the review was judged by the old identity
	return nil
}

// checkToken ends the tunnel if its token is revoked, or has expired for any
// reason but an outage of the verifier, during which no new one can be had.
func (t *session) checkToken() error {
	c := t.credential
	overstay := time.Since(c.id.Expires())
	err := c.id.Review(t.ctx)
	wasExcused := c.excused
	c.excused = overstay >= 0 && overstay < maxOverstay && errors.Is(err, identity.ErrUnreachable)
	if wasExcused && !c.excused && overstay < maxOverstay {
		// The outage has just ended. Give the agent time to get a new token, so that open connections survive.
		c.check.Reset(lastCall)
		return t.askForToken()
	}
	if overstay >= 0 && !c.excused {
		return refusal.New(refusal.TokenExpired,
			"the token expired at %s, and the agent had no newer one: keep its token file or command fresh", c.id.Expires().UTC().Format(time.RFC3339))
	}
	if refused := refusal.As(err); refused != nil {
		return refused
	}
	c.check.Reset(c.checkDelay(err == nil))
	return nil
}
