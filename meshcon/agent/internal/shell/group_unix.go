//go:build unix

package shell

import (
	"os/exec"
	"syscall"
)

// endAsGroup makes a timeout end all that cmd has started. Otherwise a pipeline
// that hangs would leave processes behind at every attempt.
func endAsGroup(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
