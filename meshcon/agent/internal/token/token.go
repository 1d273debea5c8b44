// Package token gets the bearer token that proves an agent's identity.
package token

import (
	"context"
	"fmt"

	"github.com/meshcon/meshcon/meshcon/internal/userfile"
)

// FromFile reads the token in a file.
func FromFile(ctx context.Context, path string) (string, error) {
	markStored(ctx)
	token, err := userfile.TokenFile(path)
	if err != nil {
		return "", fmt.Errorf("--token-file: %w", err)
	}
	return token, nil
}
