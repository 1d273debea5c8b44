package identity

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/idtoken"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// IDTokenConfig says which issuers outside the cluster may vouch for an agent.
type IDTokenConfig struct {
	// Audience is the gateway's own.
	Audience string
	// Google vouches for google principals.
	Google string
	// Issuers vouch for oidc principals. Each has the audience that its tokens must carry.
	Issuers map[string]string
	Client  *http.Client
	Mirror  *discovery.Mirror
}

// NewIDTokens returns the verifiers of google and oidc principals, by iss claim.
func NewIDTokens(cfg IDTokenConfig) map[string]Verifier {
	verifiers := map[string]Verifier{}
	google := &idTokens{issuer: idtoken.NewIssuer(cfg.Google, cfg.Client), audience: cfg.Audience, google: true}
	for url, audience := range cfg.Issuers {
		v := google
		if url != cfg.Google {
			v = &idTokens{issuer: idtoken.NewIssuer(url, cfg.Client)}
		}
		v.listed, v.audience, v.ownAudience = true, audience, audience != cfg.Audience
		verifiers[url] = v
	}
	verifiers[cfg.Google], verifiers[strings.TrimPrefix(cfg.Google, "https://")] = google, google
	cfg.Mirror.Subscribe(discovery.Handlers{Workload: func(before, after *discovery.Workload) {
		google.users.Add(countGoogle(after) - countGoogle(before))
	}})
	return verifiers
}

func countGoogle(w *discovery.Workload) (n int64) {
	for _, p := range principalsOf(w) {
		if p.Google != "" {
			n++
		}
	}
	return n
}

// idTokens verifies the tokens of one issuer.
type idTokens struct {
	issuer   *idtoken.Issuer
	audience string
	// ownAudience says that audience is not the one in mesh-env.
	ownAudience bool
	// google and listed say which kinds of principal it vouches for: google and oidc.
	google, listed bool
	// users counts the google principals in the mirror.
	users atomic.Int64
}

// Verify implements [Verifier]. Anyone can have a token from a public issuer, so
// one for another audience proves no identity here, and is not told the right audience.
func (v *idTokens) Verify(ctx context.Context, raw string) (Identity, *refusal.Error) {
	token, refused := v.issuer.Read(raw)
	if refused == nil {
		fix := "give the agent --audience with the AUDIENCE of the gateway's mesh-env ConfigMap"
		if v.ownAudience {
			fix = "ask for the one that the gateway's --oidc-audience sets for this issuer"
		}
		refused = token.For(fix, v.audience)
	}
	if refused != nil {
		return nil, refused
	}
	id := &bearer{verifier: v, token: token, raw: raw}
	if v.google {
		if id.email, refused = token.Email(); refused != nil && !v.listed {
			return nil, refused
		}
	}
	// Where nobody uses Google, a stranger cannot make the gateway contact it.
	if !v.listed && v.users.Load() == 0 {
		return nil, id.notPrincipal()
	}
	if _, refused := v.issuer.Verify(ctx, raw); refused != nil {
		return nil, refused
	}
	if v.audience == tunnel.DefaultAudience {
		return id, refusal.New(refusal.BadToken,
			"any cluster could replay a token whose aud claim is the default, %q: start the gateway with an --audience of this cluster's own", v.audience)
	}
	return id, nil
}

// A bearer is the identity in an ID token.
type bearer struct {
	verifier *idTokens
	token    *idtoken.Token
	raw      string
	email    string // of a Google account
}

func (b *bearer) String() string {
	if b.email != "" {
		return safetext.Printable(b.email, maxClaimText)
	}
	return safetext.Printable(b.token.Subject, maxClaimText) + " at " + b.verifier.issuer.URL()
}

func (b *bearer) Expires() time.Time { return b.token.Expiry }

// Review checks the signature again. An issuer revokes tokens only by withdrawing their key.
func (b *bearer) Review(ctx context.Context) error {
	switch _, refused := b.verifier.issuer.Verify(ctx, b.raw); {
	case refused == nil:
		return nil
	case refused.Reason == refusal.Unverifiable:
		return fmt.Errorf("%w: %s", ErrUnreachable, refused.Message)
	default:
		return refused
	}
}
