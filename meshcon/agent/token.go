package agent

import (
	"context"

	"github.com/meshcon/meshcon/meshcon/agent/internal/token"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// DefaultAudience is what a gateway wants in tokens, unless its operator chose otherwise.
const DefaultAudience = tunnel.DefaultAudience

// TokenFile reads the token from a file that something else keeps fresh.
func TokenFile(path string) TokenSource {
	return func(ctx context.Context) (string, error) { return token.FromFile(ctx, path) }
}

// TokenCommand runs a shell command that prints the token. The command finds
// audience in $MESHCON_AUDIENCE.
func TokenCommand(command, audience string) TokenSource {
	return func(ctx context.Context) (string, error) { return token.FromCommand(ctx, command, audience) }
}

// TokenGoogle asks the metadata server of Cloud Run, Compute Engine or GKE for
// the ID token of the attached service account. It honours GCE_METADATA_HOST.
func TokenGoogle(audience string) TokenSource {
	return func(ctx context.Context) (string, error) { return token.FromGoogle(ctx, audience) }
}

// TokenGitHub asks GitHub Actions for the ID token of the running job, which
// needs the permission "id-token: write".
func TokenGitHub(audience string) TokenSource {
	return func(ctx context.Context) (string, error) { return token.FromGitHub(ctx, audience) }
}
