package token

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/agent/internal/shell"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/meshcon/internal/userfile"
)

const (
	// maxKept is how much of each of a command's outputs is kept: more than any token needs.
	maxKept = 64 << 10
	// maxPrinted is where a command is taken to print without end.
	maxPrinted = 16 << 20
	// promptDelay tells a prompt from a warning: a command that warns has ended by then.
	promptDelay = 200 * time.Millisecond
)

var errEndless = errors.New("--token-command prints without end: have it print one token, and exit")

// FromCommand returns the token that a shell command prints. Its errors leave
// out the command line, which may hold a secret.
func FromCommand(ctx context.Context, command, audience string) (string, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stdout, stderr := &output{stop: stop}, &output{stop: stop, prompt: promptOf(ctx)}
	cmd := shell.Command(ctx, command)
	cmd.Env = append(os.Environ(), "MESHCON_AUDIENCE="+audience)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	err := cmd.Run()
	printed, complained := stdout.end(), stderr.end()
	switch {
	case cmd.ProcessState != nil && cmd.ProcessState.Success():
	case errors.Is(context.Cause(ctx), errEndless):
		return "", errEndless
	case ctx.Err() != nil:
		return "", fmt.Errorf("--token-command did not finish in time (%w), run it by hand to see what it waits for: %s", context.Cause(ctx), complaint(complained))
	default:
		return "", fmt.Errorf("--token-command failed (%w), run it by hand to see why: %s", err, complaint(complained))
	}
	token, err := userfile.Token(printed)
	if err != nil {
		return "", fmt.Errorf("the output of --token-command: %w", err)
	}
	return token, nil
}

func complaint(stderr []byte) string {
	return cmp.Or(shell.Excerpt(stderr), "it printed no error")
}

// An output keeps the start of what a command writes to one stream.
type output struct {
	stop context.CancelCauseFunc
	// prompt, if set, gets the text that a command writes before it waits.
	prompt func(string)

	mu           sync.Mutex
	kept         []byte
	total, shown int
	pending      *time.Timer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.kept = append(o.kept, p[:min(len(p), maxKept-len(o.kept))]...)
	if o.total += len(p); o.total > maxPrinted {
		o.stop(errEndless)
		return 0, errEndless
	}
	if o.prompt != nil && o.pending == nil {
		o.pending = time.AfterFunc(promptDelay, o.show)
	}
	return len(p), nil
}

func (o *output) show() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if text := shell.OneLine(o.kept[o.shown:]); text != "" {
		o.prompt(safetext.Printable(safetext.RedactPrompt(text), 4096))
	}
	o.shown, o.pending = len(o.kept), nil
}

// end returns what was kept, and shows no more of it.
func (o *output) end() []byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.shown = len(o.kept)
	return o.kept
}
