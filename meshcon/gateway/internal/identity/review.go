package identity

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"
	"k8s.io/utils/lru"

	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
)

const (
	// reviewTimeout is short, because an agent waits this long to be admitted during an outage.
	reviewTimeout = 2 * time.Second
	// maxInFlight lets a slow API server set the pace. With only a limit on their rate, a crowd's reviews would
	// pile up there, time out and be repeated, and starve the writes that publish the crowd.
	maxInFlight = 16
	// maxSlotWait comes before reviewTimeout.
	maxSlotWait = time.Second
	// reviewLife is how long an answer is reused.
	reviewLife = 10 * time.Second
	// maxAnswers bounds the answers that are remembered.
	maxAnswers = 10_000
)

// A reviewer makes TokenReviews, at most one at a time and one in reviewLife for each token.
type reviewer struct {
	client   authenticationclient.TokenReviewInterface
	audience string
	writable func() bool
	merged   singleflight.Group
	answers  *lru.Cache // an answer, by the token's hash
	inFlight chan struct{}
}

type answer struct {
	refused *refusal.Error
	until   time.Time
}

func newReviewer(client authenticationclient.TokenReviewInterface, audience string, writable func() bool) *reviewer {
	return &reviewer{client: client, audience: audience, writable: writable, answers: lru.New(maxAnswers), inFlight: make(chan struct{}, maxInFlight)}
}

// remembers reports whether a review of this token would cost no request.
func (r *reviewer) remembers(id *serviceAccount) bool {
	cached, _ := r.answers.Get(sha256.Sum256([]byte(id.token)))
	last, _ := cached.(answer)
	return time.Now().Before(last.until)
}

func (r *reviewer) review(ctx context.Context, id *serviceAccount) error {
	hash := sha256.Sum256([]byte(id.token))
	_, err, _ := r.merged.Do(string(hash[:]), func() (any, error) {
		cached, _ := r.answers.Get(hash)
		last, _ := cached.(answer)
		// Once the token has expired, the question is whether the API server is there now.
		if now := time.Now(); now.After(last.until) || now.After(id.expires) {
			refused, err := r.ask(context.WithoutCancel(ctx), id)
			if err == nil {
				last = answer{refused: refused, until: time.Now().Add(reviewLife)}
				r.answers.Add(hash, last)
			} else if last.refused == nil { // an outage does not undo a refusal
				return nil, err
			}
		}
		if last.refused != nil {
			return nil, last.refused
		}
		return nil, nil
	})
	return err
}

func (r *reviewer) ask(ctx context.Context, id *serviceAccount) (*refusal.Error, error) {
	// With etcd down, the API server reviews tokens from its caches, but can issue none.
	if time.Now().After(id.expires) && !r.writable() {
		return nil, fmt.Errorf("%w: the API server takes no writes", ErrUnreachable)
	}
	select {
	case r.inFlight <- struct{}{}:
		defer func() { <-r.inFlight }()
	case <-time.After(maxSlotWait):
		return nil, fmt.Errorf("%w: the API server has yet to answer %d other TokenReviews", ErrUnreachable, maxInFlight)
	}
	// The wait for a slot is not taken from this, or with a slow server no review in a queue would ever finish.
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	review, err := r.client.Create(ctx, &authenticationv1.TokenReview{
		Spec: authenticationv1.TokenReviewSpec{Token: id.token, Audiences: []string{r.audience}},
	}, metav1.CreateOptions{})
	switch {
	case apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err):
		return nil, fmt.Errorf("it may not create TokenReviews: %w", kube.Explain(err))
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}

	status := review.Status
	switch {
	case status.Authenticated && status.User.Username == id.subject && slices.Contains(status.Audiences, r.audience):
		return nil, nil
	case storageFailed(status.Error):
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, errors.New(status.Error))
	case !id.signed:
		// The token's claims may be made up, so this says nothing of the account that they name.
		return refusal.New(refusal.BadToken,
			"the token's signature is not this cluster's, or the cluster has revoked the token: check that it is from the cluster of this gateway, and make a new one"), nil
	}
	return refusal.New(refusal.BadToken,
		"the cluster no longer accepts this token of ServiceAccount %s/%s: check that the account, and any Pod or Secret that the token is bound to, still exist, and make a new token",
		id.namespace, id.name), nil
}

// storageFailed recognises a review that failed because the API server could not
// look the account up. No object's name can hold one of these texts.
func storageFailed(message string) bool {
	return slices.ContainsFunc([]string{"etcdserver: ", "rpc error: ", "deadline exceeded", "connection refused", "unable to return a response"},
		func(text string) bool { return strings.Contains(message, text) })
}
