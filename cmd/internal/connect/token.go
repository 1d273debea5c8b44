package connect

import (
	"context"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// tokenLife is the least that the API server allows. It is how long a tunnel can outlast the user's right to make tokens.
	tokenLife = 10 * time.Minute
	// firstTokenUse is how long the token that Open made serves, so that the first tunnels wait for no request.
	firstTokenUse = 2 * time.Second
)

// token is the agent's source. The agent asks it at every dial and renewal, and backs
// off when that fails, so this is also where a temporary workload that has gone comes back.
func (s *Session) token(ctx context.Context) (string, error) {
	if time.Since(s.firstTime) < firstTokenUse {
		return s.first, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	defer s.api.hangUp()
	token, err := s.makeToken(ctx)
	return token, s.explain(ctx, err)
}

func (s *Session) makeToken(ctx context.Context) (string, error) {
	if s.temporary != nil {
		if err := s.temporary.ensure(ctx); err != nil {
			return "", err
		}
	}
	namespace := s.opts.Workload.Namespace
	made, err := s.api.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, s.account, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{Audiences: []string{s.Audience()}, ExpirationSeconds: new(int64(tokenLife.Seconds()))},
	}, metav1.CreateOptions{})
	switch {
	case apierrors.IsNotFound(err) && s.temporary == nil:
		return "", fmt.Errorf("%s admits the ServiceAccount %s, which does not exist: kubectl -n %s create serviceaccount %[2]s", s.opts.Workload, s.account, namespace)
	case err != nil:
		return "", fmt.Errorf("making a token for ServiceAccount %s/%s: %w", namespace, s.account, err)
	}
	return made.Status.Token, nil
}
