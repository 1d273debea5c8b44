package cli

import (
	"errors"
	"io"
	"log/slog"
	"math"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// Logger returns the logger of a command that Execute is running, and makes it
// slog's default. It writes to standard error: text on a terminal, and otherwise
// JSON with the keys that Cloud Logging reads. It never waits for the reader.
func Logger(cmd *cobra.Command) *slog.Logger {
	inv := invocationOf(cmd)
	if inv.log == nil {
		// Go would end the program when the reader leaves. Unlike Ignore, this is not inherited by commands.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		handler := newHandler(inv.stderr, isTerminal(inv.stderr.out), slog.Level(inv.level))
		if inv.filter != nil {
			handler = inv.filter(handler)
		}
		inv.log = slog.New(lossyHandler{handler, inv.stderr})
		slog.SetDefault(inv.log)
		StopWithin(cmd, math.MaxInt64) // a server knows how long it drains
	}
	return inv.log
}

// DefaultLog says what a command logs unless the user has set --log-level: the records that pass
// filter, which may be nil, and are at least of level least. It must be called before [Logger].
func DefaultLog(cmd *cobra.Command, least slog.Level, filter func(slog.Handler) slog.Handler) {
	if inv := invocationOf(cmd); !cmd.Flag("log-level").Changed {
		inv.level, inv.filter = level(least), filter
	}
}

// A lossyHandler lets the programs export a count of the lines that were lost.
type lossyHandler struct {
	slog.Handler
	queue *lineQueue
}

func (h lossyHandler) Dropped() uint64 { return h.queue.dropped.Load() }

func newHandler(w io.Writer, terminal bool, least slog.Level) slog.Handler {
	if terminal {
		return slog.NewTextHandler(w, &slog.HandlerOptions{Level: least, ReplaceAttr: forPeople})
	}
	return slog.NewJSONHandler(w, &slog.HandlerOptions{Level: least, ReplaceAttr: forCloudLogging})
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

func forPeople(groups []string, a slog.Attr) slog.Attr {
	if len(groups) == 0 && a.Key == slog.TimeKey && a.Value.Kind() == slog.KindTime {
		return slog.String(a.Key, a.Value.Time().Format(time.TimeOnly))
	}
	return a
}

func forCloudLogging(groups []string, a slog.Attr) slog.Attr {
	if a.Value.Kind() == slog.KindDuration {
		return slog.String(a.Key, a.Value.Duration().String()) // not bare nanoseconds
	}
	if len(groups) > 0 {
		return a
	}
	switch a.Key {
	case slog.MessageKey:
		a.Key = "message"
	case slog.LevelKey:
		if l, ok := a.Value.Any().(slog.Level); ok {
			return slog.String("severity", severity(l))
		}
	}
	return a
}

func severity(l slog.Level) string {
	switch {
	case l >= slog.LevelError:
		return "ERROR"
	case l >= slog.LevelWarn:
		return "WARNING"
	case l >= slog.LevelInfo:
		return "INFO"
	}
	return "DEBUG"
}

// level is the value of --log-level.
type level slog.Level

func (l *level) String() string { return strings.ToLower(slog.Level(*l).String()) }
func (*level) Type() string     { return "level" }

func (l *level) Set(s string) error {
	if strings.EqualFold(s, "warning") {
		s = "warn"
	}
	if (*slog.Level)(l).UnmarshalText([]byte(s)) != nil {
		return errors.New("use debug, info, warn or error")
	}
	return nil
}
