package agentcmd

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshcon/meshcon/cmd/internal/cli"
)

// startupGrace is how long a wrapped app may take to pass its probe before that is worth a warning.
const startupGrace = 10 * time.Second

// The agent's messages about its probe.
const (
	appNotReady = "the app is not ready, and gets no traffic"
	appReady    = "the app is ready"
)

// loopbackAdvice begins the agent's warning about its default source address. That is
// no fault, and would land in the middle of a command's output at every run.
const loopbackAdvice = "the app sees callers from the cluster as local"

// logQuietly keeps the agent's log out of a wrapped command's output while nothing is wrong.
func logQuietly(cmd *cobra.Command) *wrappedApp {
	least := slog.LevelWarn
	if cloudRunName() != "" {
		least = slog.LevelInfo // the output goes to Cloud Logging, where the agent's lines are its only record
	}
	app := new(wrappedApp)
	cli.DefaultLog(cmd, least, func(h slog.Handler) slog.Handler { return appFilter{h, app} })
	return app
}

// A wrappedApp knows when the probe is expected to fail: while the command starts, and once it is told to stop.
type wrappedApp struct {
	mu    sync.Mutex
	phase appPhase
	held  func() // logs the latest warning of the start
	// warned is true while the last that the user has read is that the app is not ready.
	warned bool
}

type appPhase int

const (
	appStarting appPhase = iota
	appRunning
	appStopping
)

// starting begins the grace, after which a warning that still holds is logged.
func (a *wrappedApp) starting() {
	time.AfterFunc(startupGrace, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.phase != appStarting {
			return
		}
		if a.phase = appRunning; a.held != nil {
			a.held()
			a.warned = true
		}
	})
}

func (a *wrappedApp) stopping() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.phase = appStopping
}

// admit reports whether to log a record now, and keeps write if that is for later.
// wanted says whether the record's level is logged.
func (a *wrappedApp) admit(message string, wanted bool, write func()) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case message == appReady:
		wanted = wanted || a.warned
		a.phase, a.warned = max(a.phase, appRunning), false
	case message == appNotReady && a.phase == appRunning:
		a.warned = true
	case message == appNotReady:
		a.held = write
		return false
	}
	return wanted
}

// An appFilter is a log handler that asks a wrappedApp about each record.
type appFilter struct {
	next slog.Handler
	app  *wrappedApp
}

func (appFilter) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (f appFilter) Handle(ctx context.Context, r slog.Record) error {
	if r = r.Clone(); strings.HasPrefix(r.Message, loopbackAdvice) {
		r.Level = slog.LevelInfo
	}
	if !f.app.admit(r.Message, f.next.Enabled(ctx, r.Level), func() { _ = f.next.Handle(ctx, r) }) {
		return nil
	}
	return f.next.Handle(ctx, r)
}

func (f appFilter) WithAttrs(attrs []slog.Attr) slog.Handler {
	return appFilter{f.next.WithAttrs(attrs), f.app}
}

func (f appFilter) WithGroup(name string) slog.Handler {
	return appFilter{f.next.WithGroup(name), f.app}
}
