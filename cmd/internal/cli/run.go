// Package cli is what both programs share on the command line: signals, flags
// from the environment, exit statuses, logging and the version.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

// defaultGrace is how long a command has to end after a signal, unless it calls [StopWithin].
const defaultGrace = 3 * time.Second

// Main runs the command that os.Args names under root, and exits.
//
// SIGINT or SIGTERM ends the command's context. A second one ends the process,
// unless the command has asked for that signal itself.
func Main(root *cobra.Command) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	inv := newInvocation(root)
	context.AfterFunc(ctx, func() {
		stop()
		inv.outwait()
		os.Exit(1)
	})
	os.Exit(inv.execute(ctx, root))
}

// StopWithin says how long the running command may take to end after a signal. Past that it
// is taken to be stuck, as on a pipe that nobody reads, and the program exits with status 1.
func StopWithin(cmd *cobra.Command, grace time.Duration) { invocationOf(cmd).grace.Store(int64(grace)) }

// invocation is the state of one Execute, carried in the command's context.
type invocation struct {
	level   level
	filter  func(slog.Handler) slog.Handler // nil unless [DefaultLog] set one
	stderr  *lineQueue
	grace   atomic.Int64 // a time.Duration
	stray   error        // an argument that was given with --help or --version
	started bool         // RunE was reached, so the command line was well formed
	log     *slog.Logger // set once the command has asked for it
}

type invocationKey struct{}

func invocationOf(cmd *cobra.Command) *invocation {
	return cmd.Context().Value(invocationKey{}).(*invocation)
}

func newInvocation(root *cobra.Command) *invocation {
	out := root.ErrOrStderr()
	direct := slog.New(newHandler(out, isTerminal(out), slog.LevelWarn))
	inv := &invocation{stderr: &lineQueue{out: out, recovered: func(lost uint64) {
		direct.Warn("log lines were dropped, because standard error was not being read", "lines", lost)
	}}}
	inv.grace.Store(int64(defaultGrace))
	return inv
}

// outwait returns once the command's time to stop is up.
func (inv *invocation) outwait() {
	began := time.Now()
	for time.Since(began) < time.Duration(inv.grace.Load()) {
		time.Sleep(defaultGrace / 10) // the command may yet ask for longer
	}
	slog.New(newHandler(inv.stderr, isTerminal(inv.stderr.out), slog.LevelError)).
		Error("exiting without a clean stop: check for a file, pipe or command that does not answer", "waited", time.Since(began).Round(time.Second))
	inv.stderr.flush()
}

// Execute adds --log-level, --version and the version command to root, runs it,
// reports its error and returns the exit status. Commands must use RunE.
func Execute(ctx context.Context, root *cobra.Command) int {
	return newInvocation(root).execute(ctx, root)
}

func (inv *invocation) execute(ctx context.Context, root *cobra.Command) int {
	defer inv.stderr.flush()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentFlags().Var(&inv.level, "log-level", "least severe messages to log: debug, info, warn or error")
	root.AddCommand(versionCommand())
	inv.addHelp(root)
	inv.prepare(root)

	cmd, err := root.ExecuteContextC(context.WithValue(ctx, invocationKey{}, inv))
	if err = cmp.Or(err, inv.stray); err == nil {
		return 0
	}
	return inv.report(cmd, err)
}

// prepare makes every command under cmd read the environment before it runs.
func (inv *invocation) prepare(cmd *cobra.Command) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			if err := applyEnv(cmd.Flags()); err != nil {
				return err
			}
			inv.started = true
			return run(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		inv.prepare(sub)
	}
}

func (inv *invocation) report(cmd *cobra.Command, err error) int {
	if status, ok := errors.AsType[exitError](err); ok {
		return int(status)
	}
	stderr, name := inv.stderr, cmd.Root().Name()
	if _, usage := errors.AsType[usageError](err); usage || !inv.started {
		_, _ = fmt.Fprintf(stderr, "%s: %v\nSee '%s --help'.\n", name, err, cmd.CommandPath())
		return 2
	}
	if inv.log != nil && !isTerminal(stderr.out) {
		// Whatever collects this program's logs must get its last words too.
		inv.log.Error(err.Error())
	} else {
		_, _ = fmt.Fprintf(stderr, "%s: %v\n", name, err)
	}
	if failure, ok := errors.AsType[statusError](err); ok {
		return failure.status
	}
	return 1
}
