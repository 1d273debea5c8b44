// Package child runs the command that the agent wraps.
//
// The command stays in this process's group, so the terminal and the shell treat both as one
// job. The command may itself be a program that calls [Run].
package child

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/meshcon/meshcon/cmd/internal/cli"
)

// Find checks that a command can be run, so that a typing mistake shows at once.
// Its error ends the program with a shell's status for that mistake.
func Find(name string) error {
	_, err := exec.LookPath(name)
	if errors.Is(err, exec.ErrNotFound) && !strings.Contains(name, "/") {
		for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
			if info, statErr := os.Stat(filepath.Join(dir, name)); statErr == nil && !info.IsDir() {
				return cannotRun(filepath.Join(dir, name), fs.ErrPermission)
			}
		}
	}
	if failed, ok := errors.AsType[*exec.Error](err); ok && !errors.Is(err, exec.ErrDot) {
		return cannotRun(name, failed.Err)
	}
	return nil
}

func cannotRun(name string, cause error) error {
	const notRunnable, notFound = 126, 127
	status, advice := notRunnable, "check that it is a program for this machine, and that you may execute it"
	if errors.Is(cause, exec.ErrNotFound) || errors.Is(cause, fs.ErrNotExist) {
		status, advice = notFound, "check its name and PATH, and the #! line of a script"
	}
	return cli.WithStatus(status, fmt.Errorf("cannot run %q, %s: %w", name, advice, cause))
}

// Hooks let the caller take part in a command's life. Either may be nil.
type Hooks struct {
	// Start takes the place of the command's own Start. It may add to its SysProcAttr, or run it through
	// another program. ExtraFiles holds the descriptors that this process inherited, so append to it.
	//
	// Start is called on a thread of its own, which lasts as long as the command and runs nothing else.
	Start func(*exec.Cmd) error
	// Terminating is called before a SIGTERM is passed on.
	Terminating func()
}

// Run runs argv with this process's descriptors, passes signals on, and returns its exit status as a shell would.
// If this process is killed meanwhile, so are the command and its descendants.
//
// Process 1 also reaps orphans, for which it must call Run on the main goroutine.
func Run(argv, env []string, hooks Hooks) (int, error) {
	signals := catchSignals()
	defer signal.Stop(signals)

	cmd := exec.Command(argv[0], argv[1:]...)
	if errors.Is(cmd.Err, exec.ErrDot) {
		cmd.Err = nil // the user put a relative folder on PATH, as shells allow
	}
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{}

	started, ended := make(chan *watchdog), make(chan error)
	go func() {
		// Linux sends a parent-death signal when the thread that started the child ends.
		runtime.LockOSThread()
		ended <- supervise(cmd, hooks.Start, started)
	}()
	var dog *watchdog
	select {
	case dog = <-started:
	case err := <-ended:
		return 0, err
	}
	for {
		reapOrphans()
		select {
		case err := <-ended:
			return exitStatus(err)
		case sig := <-signals:
			if sig == syscall.SIGTERM && hooks.Terminating != nil {
				hooks.Terminating()
			}
			if sig != syscall.SIGCHLD && !dog.reachedCommand(sig, cmd.Process.Pid) {
				_ = cmd.Process.Signal(sig) // fails only if it has just ended
			}
		}
	}
}

// supervise starts cmd under a watchdog, sends that on started, and waits for cmd to end.
func supervise(cmd *exec.Cmd, start func(*exec.Cmd) error, started chan<- *watchdog) error {
	dog := startWatchdog()
	defer dog.dismiss()
	if dog == nil {
		dieWithParent(cmd.SysProcAttr)
	}
	if start == nil {
		start = (*exec.Cmd).Start
	}
	inherited := inheritedFiles()
	cmd.ExtraFiles = inherited
	err := start(cmd)
	for _, f := range inherited {
		_ = f.Close()
	}
	if failed, ok := err.(*fs.PathError); ok { //nolint:errorlint // a hook that wraps the error has explained it
		return cannotRun(failed.Path, failed.Err)
	}
	if err != nil {
		return fmt.Errorf("starting the command: %w", err)
	}
	dog.watch(cmd.Process.Pid)
	started <- dog
	return cmd.Wait()
}

func exitStatus(err error) (int, error) {
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return 0, err
	}
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return exit.ExitCode(), nil
}
