package mesh

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/retry"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

const (
	// The delay after a failure doubles between these bounds. The upper one is
	// under holdTimeout, so that a held caller sees at least one attempt.
	minRetryDelay = 250 * time.Millisecond
	maxRetryDelay = 8 * time.Second
	// maxSleep bounds a timer, which does not count the time that a laptop sleeps.
	maxSleep = 30 * time.Second
	// signTimeout is longer than the gateway's own, so that its refusal says why.
	signTimeout = 15 * time.Second
)

// Run keeps the certificate current until ctx ends.
func (m *Member) Run(ctx context.Context) {
	var failure error
	var nextTry time.Time
	backoff := retry.Backoff{First: minRetryDelay, Max: maxRetryDelay}
	for ctx.Err() == nil {
		latest, credential := m.current()
		due := latest != nil && credential.Due(latest.Identity, latest.trust)
		if !due {
			failure, nextTry = nil, time.Time{}
			backoff.Reset()
		}
		m.cfg.State(stateOf(latest, credential, failure))
		if due && !time.Now().Before(nextTry) {
			// Status gets each new cause, so one that differs only in a port or a time is held back.
			if err := m.renew(ctx, latest); m.isNews(ctx, err) || failure == nil {
				failure = err
			}
			nextTry = time.Now().Add(backoff.Next())
			continue
		}
		moments := []time.Time{nextTry}
		if credential != nil {
			moments = append(moments, credential.Renew, credential.Expires)
		}
		select {
		case <-ctx.Done():
		case <-m.review:
		case <-time.After(untilNext(moments)):
		}
	}
}

func untilNext(moments []time.Time) time.Duration {
	sleep := maxSleep
	for _, moment := range moments {
		// One that has only just passed may have been missed.
		if d := time.Until(moment); d > -minRetryDelay {
			sleep = min(sleep, max(d, minRetryDelay/5))
		}
	}
	return sleep
}

func stateOf(latest *source, credential *mtls.Credential, failure error) tunnel.MeshState {
	switch {
	case latest == nil && credential != nil && credential.Valid(credential.Identity),
		latest != nil && credential.Valid(latest.Identity):
		return tunnel.MeshState{Identity: credential.Identity}
	case latest == nil:
		return tunnel.MeshState{}
	case failure == nil:
		return tunnel.MeshState{Problem: "it is waiting for its Istio certificate"}
	}
	return tunnel.MeshState{Problem: "it has no Istio certificate: " + failure.Error()}
}

// isNews logs the result of an attempt, unless it is a failure that was seen before.
func (m *Member) isNews(ctx context.Context, failure error) bool {
	const message = "cannot get an Istio certificate, retrying"
	if failure == nil {
		m.logged.Forget(message)
		return true
	}
	news := ctx.Err() == nil && m.logged.First(message, failure)
	if news {
		m.cfg.Log.Warn(message, "error", failure)
	}
	return news
}

// renew gets a certificate for a new key. Open connections keep the old one.
func (m *Member) renew(ctx context.Context, latest *source) error {
	signer := m.anySource(latest)
	var named mtls.Identity
	if signer.NamedCSR {
		named = signer.Identity
	}
	request, err := mtls.NewRequest(named)
	if err != nil {
		return err
	}
	chain, err := signer.sign(ctx, request.CSR)
	if err != nil {
		return err
	}
	credential, err := request.Complete(chain, latest.Identity, latest.trust)
	if err != nil {
		return err
	}
	m.mu.Lock()
	level := slog.LevelInfo
	if m.credential.Valid(credential.Identity) {
		level = slog.LevelDebug
	}
	m.credential = credential
	m.mu.Unlock()
	m.changed.Notify()
	m.cfg.Log.Log(ctx, level, "got an Istio certificate", "identity", credential.Identity.String(), "expires", credential.Expires)
	return nil
}

// anySource spreads the attempts, since one replica may be cut off from istiod.
func (m *Member) anySource(fallback *source) *source {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.sources) == 0 {
		return fallback
	}
	return m.sources[rand.N(len(m.sources))]
}

func (s *source) sign(ctx context.Context, csr string) (chain string, err error) {
	select {
	case <-s.answers: // to a request that was given up
	default:
	}
	if err := s.control.Send(tunnel.Message{Sign: &tunnel.Sign{CSR: csr}}); err != nil {
		return "", err
	}
	select {
	case answer, ok := <-s.answers:
		if !ok {
			return "", errors.New("the tunnel ended before the gateway answered")
		} else if answer.Refusal != nil {
			return "", answer.Refusal
		}
		return answer.Chain, nil
	case <-time.After(signTimeout):
		return "", errors.New("the gateway did not answer")
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
