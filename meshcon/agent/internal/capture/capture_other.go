//go:build !linux

package capture

import (
	"context"
	"errors"
	"os/exec"

	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/resolver"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// CheckSystem fails on any system but Linux.
func CheckSystem() error {
	return errors.New("--capture works only on Linux: leave it out to run a command with the proxy, or use --forward")
}

// A Capture cannot start on this system.
type Capture struct {
	cfg   Config
	count func(resolver.Result)
}

func (*Capture) StartHost(context.Context) error               { return CheckSystem() }
func (*Capture) StartCommand(context.Context, *exec.Cmd) error { return CheckSystem() }
func (*Capture) Follow(tunnel.Profile)                         {}
func (*Capture) Busy() bool                                    { return false }
func (*Capture) Wait()                                         {}
