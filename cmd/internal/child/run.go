// Package child runs the command that the agent wraps.
package child

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

var passedOn = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2}

// Find checks that a command can be run, so that a typing mistake shows at once.
func Find(name string) error {
	if _, err := exec.LookPath(name); err != nil {
		return fmt.Errorf("cannot run the command after --, check its name and PATH: %w", err)
	}
	return nil
}

// Hooks let the caller take part in a command's life. Either may be nil.
type Hooks struct {
	// Start takes the place of the command's own Start. It may add to its attributes, or run it through another program.
	Start func(*exec.Cmd) error
	// Terminating is called before a SIGTERM is passed on.
	Terminating func()
}

// Run runs argv on this process's standard streams, passes signals on, and returns its exit status as a shell would.
func Run(argv, env []string, hooks Hooks) (int, error) {
	signals := make(chan os.Signal, len(passedOn))
	for _, sig := range passedOn {
		// One that is ignored, as under nohup, must stay so for the command.
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	defer signal.Stop(signals)

	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, os.Stdin, os.Stdout, os.Stderr
	if hooks.Start == nil {
		hooks.Start = (*exec.Cmd).Start
	}
	if err := hooks.Start(cmd); err != nil {
		return 0, fmt.Errorf("starting the command: %w", err)
	}
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	for {
		select {
		case err := <-done:
			return exitStatus(err)
		case sig := <-signals:
			if sig == syscall.SIGTERM && hooks.Terminating != nil {
				hooks.Terminating()
			}
			if !fromKeyboard(sig) {
				_ = cmd.Process.Signal(sig) // fails only if it has just ended
			}
		}
	}
}

// fromKeyboard reports whether the terminal has sent sig to the command already.
// Many programs take a second Ctrl-C as an order to skip their clean-up.
func fromKeyboard(sig os.Signal) bool {
	if sig != syscall.SIGINT && sig != syscall.SIGQUIT {
		return false
	}
	foreground, err := unix.IoctlGetInt(syscall.Stdin, unix.TIOCGPGRP)
	return err == nil && foreground == syscall.Getpgrp()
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
