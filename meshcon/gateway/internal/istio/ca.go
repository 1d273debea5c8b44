package istio

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	securityapi "istio.io/api/security/v1alpha1"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/internal/mtls"
)

const (
	// tokenAudience is the one that istiod accepts.
	tokenAudience = "istio-ca"
	// tokenLife is the shortest that the API server grants.
	tokenLife = 10 * time.Minute
	// rootsWait lets the roots arrive, when a replica has just started.
	rootsWait = 3 * time.Second
)

// A tokenError is the API server's refusal of a ServiceAccount's token, which waits for a person.
type tokenError struct{ error }

// sign has istiod certify a key as an identity, and returns the chain. The
// ServiceAccount's token is the proof, and goes to istiod alone.
func (i *Istio) sign(ctx context.Context, id mtls.Identity, csr string) (chain string, trust *mtls.Trust, err error) {
	defer func() { i.countSigning(err) }()
	token, err := i.token(ctx, id)
	if err != nil {
		return "", nil, err
	}
	if trust, err = i.awaitTrust(ctx); err != nil {
		return "", nil, err
	}
	// A connection for each request has no backoff to sit out after an outage, and no stale roots.
	conn, err := newClient(i.cfg.Istiod, &tls.Config{RootCAs: trust.Pool(), ServerName: i.cfg.ServerName, MinVersion: tls.VersionTLS12})
	if err != nil {
		return "", nil, fmt.Errorf("calling istiod at %s: %w", i.cfg.Istiod, err)
	}
	defer conn.Close()
	reply, err := securityapi.NewIstioCertificateServiceClient(conn).CreateCertificate(
		metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token),
		&securityapi.IstioCertificateRequest{Csr: csr, ValidityDuration: int64(i.cfg.CertificateLife.Seconds())})
	if err != nil {
		return "", nil, fmt.Errorf("istiod at %s gave no certificate for %s (%s): check that it runs, and --istiod and --istiod-server-name",
			i.cfg.Istiod, id, status.Convert(err).Message())
	}
	return strings.Join(reply.GetCertChain(), "\n"), trust, nil
}

// newClient never goes through a proxy that the environment names.
func newClient(addr string, secure *tls.Config, opts ...grpc.DialOption) (*grpc.ClientConn, error) {
	dial := func(ctx context.Context, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", addr)
	}
	return grpc.NewClient("passthrough:///"+addr, append(opts, grpc.WithContextDialer(dial), grpc.WithTransportCredentials(credentials.NewTLS(secure)))...)
}

func (i *Istio) token(ctx context.Context, id mtls.Identity) (string, error) {
	request, err := i.tokens.CoreV1().ServiceAccounts(id.Namespace).CreateToken(ctx, id.ServiceAccount, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{Audiences: []string{tokenAudience}, ExpirationSeconds: new(int64(tokenLife.Seconds()))},
	}, metav1.CreateOptions{})
	account := id.Namespace + "/" + id.ServiceAccount
	switch {
	case err == nil:
		return request.Status.Token, nil
	case apierrors.IsForbidden(err):
		return "", tokenError{fmt.Errorf("the gateway has no right to a token of ServiceAccount %s: add it to the chart's istio.identities, which grants create on serviceaccounts/token", account)}
	case apierrors.IsNotFound(err):
		return "", tokenError{fmt.Errorf("there is no ServiceAccount %s: create it, or correct spec.serviceAccountName", account)}
	}
	return "", fmt.Errorf("getting a token of ServiceAccount %s: %w", account, err)
}

func (i *Istio) countSigning(err error) {
	result := "issued"
	if _, refused := errors.AsType[tokenError](err); refused {
		result = "no_token"
	} else if err != nil {
		result = "failed"
	}
	i.signings.WithLabelValues(result).Inc()
}
