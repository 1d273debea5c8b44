package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/fleet"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/identity"
	"github.com/meshcon/meshcon/meshcon/internal/idtoken"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// OIDCConfig names the only issuers that the gateway contacts, beside the cluster's own.
type OIDCConfig struct {
	// Issuers vouch for oidc principals.
	Issuers []string
	// Audiences are ISSUER=AUDIENCE, for those of Issuers whose tokens must carry another audience than the gateway's.
	Audiences []string
	// Google vouches for google principals, and is contacted only while there is one.
	Google string
	// CAFile holds roots to trust for them all, beside the system's.
	CAFile string
}

func defaultOIDC() OIDCConfig { return OIDCConfig{Google: idtoken.Google} }

func (c Config) checkOIDC() error {
	for _, issuer := range c.OIDC.Issuers {
		if err := idtoken.CheckURL(issuer); err != nil {
			return fmt.Errorf("--oidc-issuer: %w", err)
		}
	}
	if err := idtoken.CheckURL(c.OIDC.Google); err != nil {
		return fmt.Errorf("--google-issuer: %w", err)
	}
	issuers, err := c.issuerAudiences()
	if err == nil && slices.Contains(slices.Collect(maps.Values(issuers)), tunnel.DefaultAudience) {
		return errors.New("--oidc-issuer needs an --audience of this cluster's own, or an --oidc-audience: with the default, any other cluster could replay its agents' tokens here")
	}
	return err
}

// issuerAudiences returns the audience of each listed issuer.
func (c Config) issuerAudiences() (map[string]string, error) {
	audiences := map[string]string{}
	for _, pair := range c.OIDC.Audiences {
		issuer, audience, _ := strings.Cut(pair, "=")
		issuer, audience = strings.TrimSpace(issuer), strings.TrimSpace(audience)
		switch {
		case audience == "":
			return nil, fmt.Errorf("--oidc-audience %q names no audience: write ISSUER=AUDIENCE", pair)
		case !slices.Contains(c.OIDC.Issuers, issuer):
			return nil, fmt.Errorf("--oidc-audience names the issuer %q, which no --oidc-issuer does: write it the same in both, to the last slash", issuer)
		case audiences[issuer] != "":
			return nil, fmt.Errorf("--oidc-audience is given twice for %s: keep one", issuer)
		}
		audiences[issuer] = audience
	}
	for _, issuer := range c.OIDC.Issuers {
		audiences[issuer] = cmp.Or(audiences[issuer], c.Audience)
	}
	return audiences, nil
}

func newVerifier(b *base, members *fleet.Fleet) (identity.Verifier, error) {
	cluster, err := kube.NewClient(b.cfg.Kubernetes, reviewQPS)
	if err != nil {
		return nil, err
	}
	issuers, err := idtoken.NewClient(b.cfg.OIDC.CAFile)
	if err != nil {
		return nil, err
	}
	listed, _ := b.cfg.issuerAudiences() // validated
	accounts := identity.NewServiceAccounts(cluster, issuers, b.cfg.Audience, members.Connected, b.log)
	b.steps = append(b.steps, infallible(accounts.Prepare))
	return identity.Verifiers{Cluster: accounts, ByIssuer: identity.NewIDTokens(identity.IDTokenConfig{
		Audience: b.cfg.Audience, Google: b.cfg.OIDC.Google, Issuers: listed, Client: issuers, Mirror: b.mirror,
	})}, nil
}
