// Package traffic accounts for an agent's connections, in metrics and in the log.
package traffic

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/meshcon/meshcon/meshcon/internal/datagram"
	"github.com/meshcon/meshcon/meshcon/internal/once"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/pkg/relay"
)

// A Ledger accounts for the connections of one path: inbound, outbound or external. A UDP flow counts as a connection.
type Ledger struct {
	// Flows bounds the path's UDP flows, and has its drops counted.
	Flows *datagram.Table

	log      *slog.Logger
	logged   *once.Limited // a captured port scan fails with a new target each time
	meter    relay.Meter
	open     atomic.Int64
	total    prometheus.Counter
	failures *prometheus.CounterVec
}

// NewLedger registers the metrics of a path, with the names and labels of the gateway's.
func NewLedger(path string, registry prometheus.Registerer, log *slog.Logger) *Ledger {
	l := &Ledger{log: log.With("path", path), logged: once.NewLimited(100)}
	with := promauto.With(prometheus.WrapRegistererWith(prometheus.Labels{"path": path}, registry))
	l.total = with.NewCounter(prometheus.CounterOpts{
		Name: "meshcon_agent_connections_total", Help: "Connections that reached their target.",
	})
	l.failures = with.NewCounterVec(prometheus.CounterOpts{
		Name: "meshcon_agent_connection_failures_total", Help: "Connections that did not reach their target.",
	}, []string{"reason"})
	drops := with.NewCounterVec(prometheus.CounterOpts{
		Name: "meshcon_agent_datagrams_dropped_total", Help: "UDP datagrams that were dropped.",
	}, []string{"reason"})
	l.Flows = datagram.NewTable(func(why datagram.Drop) { drops.WithLabelValues(string(why)).Inc() })
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "meshcon_agent_connections_open", Help: "Connections open now.",
	}, func() float64 { return float64(l.Open()) })
	for direction, count := range map[string]*atomic.Int64{"sent": &l.meter.Sent, "received": &l.meter.Received} {
		with.NewCounterFunc(prometheus.CounterOpts{
			Name: "meshcon_agent_bytes_total", Help: "Bytes carried: sent by callers, or received by them.", ConstLabels: prometheus.Labels{"direction": direction},
		}, func() float64 { return float64(count.Load()) })
	}
	return l
}

// Open returns the number of open connections.
func (l *Ledger) Open() int64 { return l.open.Load() }

// Carry accounts for a connection to target, with the meter that it returns, until done is called.
func (l *Ledger) Carry(target string) (_ *relay.Meter, done func(relay.Result)) {
	start := l.begin(target)
	return &l.meter, func(r relay.Result) { l.end(target, start, r) }
}

func (l *Ledger) begin(target string) time.Time {
	l.total.Inc()
	l.open.Add(1)
	l.logged.Forget(target)
	return time.Now()
}

func (l *Ledger) end(target string, start time.Time, r relay.Result) {
	l.open.Add(-1)
	if l.log.Enabled(context.Background(), slog.LevelDebug) {
		l.log.Debug("connection ended", "target", target, "sent", r.Sent, "received", r.Received, "duration", time.Since(start), "error", r.Err)
	}
}

// Count accounts for a failed connection whose caller is told why.
func (l *Ledger) Count(err error) {
	reason := refusal.Reason("unreachable")
	if refused := refusal.As(err); refused != nil {
		reason = refused.Reason.Known()
	}
	l.failures.WithLabelValues(string(reason)).Inc()
}

// Failed is Count that also logs each cause, once until a connection to target succeeds.
func (l *Ledger) Failed(target string, err error) {
	l.Count(err)
	level := slog.LevelDebug
	if l.logged.First(target, err) {
		level = slog.LevelWarn
	}
	l.log.Log(context.Background(), level, "connection failed", "target", safetext.Printable(target, 300), "error", err)
}
