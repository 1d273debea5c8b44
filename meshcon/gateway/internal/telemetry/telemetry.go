// Package telemetry is what a replica tells people about itself: metrics, the
// access log, live traffic and recent refusals.
package telemetry

import (
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
)

// Telemetry is safe for concurrent use. No metric's label takes a value that a peer can choose.
type Telemetry struct {
	Registry *prometheus.Registry
	// Admitted counts tunnels as they are admitted.
	Admitted prometheus.Counter
	// RegistrationDelay runs from a change in the roster to the write that publishes it.
	RegistrationDelay prometheus.Observer

	log       *slog.Logger
	accessLog bool
	mirror    *discovery.Mirror
	refused   *prometheus.CounterVec
	failed    *prometheus.CounterVec
	dropped   *prometheus.CounterVec

	trafficMu sync.RWMutex
	traffic   map[Flow]*Traffic

	refusalsMu sync.Mutex
	refusals   []Refusal // oldest first
	refusalLog *rate.Limiter
}

// New returns a Telemetry with a registry of its own.
func New(log *slog.Logger, accessLog bool) *Telemetry {
	t := &Telemetry{
		Registry: prometheus.NewRegistry(), log: log, accessLog: accessLog,
		traffic: map[Flow]*Traffic{}, refusalLog: rate.NewLimiter(refusalLogRate, refusalLogBurst),
	}
	t.Registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), trafficCollector{t})
	t.Admitted = t.Counter("meshcon_gateway_tunnels_admitted_total", "Tunnels that were admitted.").WithLabelValues()
	t.refused = t.Counter("meshcon_gateway_tunnel_refusals_total", "Tunnels that were refused or revoked.", "reason")
	t.failed = t.Counter("meshcon_gateway_connection_failures_total", "Connections that reached no backend, or were closed by a change of policy.", "path", "reason")
	t.dropped = t.Counter("meshcon_gateway_datagrams_dropped_total", "UDP datagrams that were dropped.", "path", "reason")
	t.RegistrationDelay = promauto.With(t.Registry).NewHistogram(prometheus.HistogramOpts{
		Name: "meshcon_gateway_registration_delay_seconds", Help: "Time from a change in a workload's readiness to the write that publishes it.",
		Buckets: prometheus.ExponentialBuckets(0.005, 2, 14),
	})
	if lossy, ok := log.Handler().(interface{ Dropped() uint64 }); ok {
		promauto.With(t.Registry).NewCounterFunc(prometheus.CounterOpts{
			Name: "meshcon_gateway_log_lines_dropped_total", Help: "Log lines that were dropped because standard error was not being read.",
		}, func() float64 { return float64(lossy.Dropped()) })
	}
	return t
}

// Counter registers a counter.
func (t *Telemetry) Counter(name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.With(t.Registry).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
}

// Gauge registers a gauge that is read at each scrape.
func (t *Telemetry) Gauge(name, help string, value func() float64) {
	t.gauge(name, help, nil, value)
}

// Flag registers a gauge that is 1 while something holds.
func (t *Telemetry) Flag(name, help string, holds func() bool) {
	t.Gauge(name, help, func() float64 {
		if holds() {
			return 1
		}
		return 0
	})
}

// Queue reports the depth of a queue, until forget is called.
func (t *Telemetry) Queue(q *kube.Queue) (forget func()) {
	g := t.gauge("meshcon_gateway_queue_depth", "Objects that wait to be reconciled.", prometheus.Labels{"queue": q.Name()},
		func() float64 { return float64(q.Len()) })
	return func() { t.Registry.Unregister(g) }
}

// Certificate reports when a certificate ends.
func (t *Telemetry) Certificate(name string, notAfter func() time.Time) {
	t.gauge("meshcon_gateway_certificate_expiry_timestamp_seconds", "When a certificate in use ends, in Unix time.", prometheus.Labels{"certificate": name},
		func() float64 { return float64(notAfter().Unix()) })
}

func (t *Telemetry) gauge(name, help string, labels prometheus.Labels, value func() float64) prometheus.Collector {
	return promauto.With(t.Registry).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: labels}, value)
}

// Follow drops the series of each workload that leaves the mirror, and names
// callers from it. Call it before any connection.
func (t *Telemetry) Follow(m *discovery.Mirror) {
	t.mirror = m
	m.Subscribe(discovery.Handlers{Workload: func(before, after *discovery.Workload) {
		if after == nil {
			t.forget(before.Key)
		}
	}})
}
