package admission

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/identity"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/resume"
)

// A bundle is one agent's tunnels to this replica, and the streams that outlive them. A tunnel may join it
// only if it was admitted as the same workload, identity and instance, and has shown the secret that the first was given.
type bundle struct {
	*resume.Bundle
	workload discovery.Key
	key      secretHash
	instance string
	// identity is the one that its tunnels proved last. The server's lock guards it.
	identity identity.Identity
}

// Bundles are looked up by a hash, so that the time that it takes says nothing of a secret.
type secretHash [sha256.Size]byte

// bundleFor returns the bundle that a session may join, or nil. It needs the lock.
func (s *Server) bundleFor(t *session) *bundle {
	b := s.bundles[t.workload][sha256.Sum256([]byte(t.secret))]
	if b == nil || b.instance != t.way.Instance || b.identity.String() != t.identity().String() {
		return nil
	}
	return b
}

// joinBundle adds an admitted tunnel to its agent's bundle, or to a new one, if both ends can resume streams.
func (t *session) joinBundle(hello *tunnel.Hello) (err error) {
	s := t.server
	if s.Keeper == nil || !slices.Contains(hello.Features, tunnel.FeatureResume) {
		t.secret = ""
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.bundleFor(t)
	if b == nil {
		t.secret = rand.Text()
		b = &bundle{workload: t.workload, key: sha256.Sum256([]byte(t.secret)), instance: t.way.Instance}
		b.Bundle = resume.New(resume.Config{Keeper: s.Keeper, Owner: t.workload.String(), Idle: func() { s.dropIfIdle(b) }})
		if s.bundles[t.workload] == nil {
			s.bundles[t.workload] = map[secretHash]*bundle{}
		}
		s.bundles[t.workload][b.key] = b
	}
	b.identity, t.bundle = t.identity(), b
	t.link.bundled, err = b.Add(t.link.Session)
	return err
}

// followIdentity lets the bundle be joined as the identity of a renewed token.
func (t *session) followIdentity() {
	if t.bundle != nil {
		t.server.mu.Lock()
		defer t.server.mu.Unlock()
		t.bundle.identity = t.identity()
	}
}

// abandonIfFinal keeps the streams of a tunnel that this replica is ending on purpose from being held.
func (t *session) abandonIfFinal(cause error) {
	refused := refusal.As(cause)
	switch {
	case t.link.bundled == nil:
	case refused != nil && refused.Reason == refusal.TokenExpired && t.link.Session.Overdue():
		// No renewal could get through. The agent needs a fresh token to resume.
	case refused != nil || errors.Is(cause, errStopped):
		t.link.bundled.Abandon()
	}
}

func (s *Server) dropIfIdle(b *bundle) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b.Idle() {
		s.drop(b, nil)
	}
}

// drop needs the lock.
func (s *Server) drop(b *bundle, cause error) {
	if s.bundles[b.workload][b.key] != b {
		return
	}
	if delete(s.bundles[b.workload], b.key); len(s.bundles[b.workload]) == 0 {
		delete(s.bundles, b.workload)
	}
	b.Close(cause)
}

// recheckBundles resets the held streams of agents that may no longer connect. They have no session to notice it.
func (s *Server) recheckBundles(workload discovery.Key) {
	s.mu.Lock()
	identities := map[*bundle]identity.Identity{}
	for _, b := range s.bundles[workload] {
		identities[b] = b.identity
	}
	s.mu.Unlock()
	for b, id := range identities {
		if refused := id.MayConnect(workload, s.Mirror.Workload(workload)); refused != nil {
			s.mu.Lock()
			s.drop(b, refused)
			s.mu.Unlock()
		}
	}
}

// allBundles needs the lock.
func (s *Server) allBundles() (all []*bundle) {
	for _, bundles := range s.bundles {
		all = slices.AppendSeq(all, maps.Values(bundles))
	}
	return all
}

// awaitUnsettled waits for the streams that are between tunnels. One that the router has finished with may still have bytes to deliver.
func (s *Server) awaitUnsettled(ctx context.Context) {
	_ = wait.PollUntilContextCancel(ctx, resume.ReviewInterval, true, func(context.Context) (bool, error) {
		s.mu.Lock()
		all := s.allBundles()
		s.mu.Unlock()
		return !slices.ContainsFunc(all, func(b *bundle) bool { return b.Unsettled() > 0 }), nil
	}) // its only error is the end of the wait
}
