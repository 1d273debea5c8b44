// Package shell runs the command lines that users give in flags.
package shell

import (
	"context"
	"os/exec"
	"strings"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/safetext"
)

// Command returns a command that runs line. The end of ctx, or a call of its Cancel, ends all that it has started.
func Command(ctx context.Context, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", line)
	endAsGroup(cmd)
	cmd.WaitDelay = time.Second // something that it started may hold the pipes open
	return cmd
}

// Excerpt returns the start of a command's output as one line, without what could be a secret.
func Excerpt(output []byte) string {
	return safetext.Printable(safetext.Redact(OneLine(output)), 400)
}

// OneLine puts one space in the place of each run of white space.
func OneLine(text []byte) string { return strings.Join(strings.Fields(string(text)), " ") }
