package probe

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/meshcon/meshcon/meshcon/agent/internal/shell"
	"github.com/meshcon/meshcon/meshcon/agent/internal/shortage"
)

// maxOutput is how much of a command's output is kept.
const maxOutput = 4 << 10

// commandCheck passes if a shell command exits with 0. The reason for a failure goes
// to the cluster, so it leaves out the command line, which may hold a password.
func commandCheck(line string) Check {
	return func(ctx context.Context) error {
		var output head
		cmd := shell.Command(ctx, line)
		cmd.Stdout, cmd.Stderr = &output, &output
		err := cmd.Start()
		if err != nil {
			if err = fmt.Errorf("the probe's command cannot start: %w", err); errors.Is(err, syscall.EMFILE) {
				return shortage.Explain(err) // callers hold the descriptors, which says nothing of the app
			}
			return err
		}
		err = cmd.Wait()
		_ = cmd.Cancel() // or what it left in the background would pile up, once a second
		switch {
		case cmd.ProcessState != nil && cmd.ProcessState.Success():
			return nil
		case ctx.Err() != nil:
			err = fmt.Errorf("the probe's command did not finish in %v", timeout)
		default:
			err = fmt.Errorf("the probe's command failed (%w)", err)
		}
		if said := shell.Excerpt(output); said != "" {
			return fmt.Errorf("%w: %s", err, said)
		}
		return err
	}
}

// A head keeps the start of what is written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), maxOutput-len(*h))]...)
	return len(p), nil
}
