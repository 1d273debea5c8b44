// Package capture leads the calls of ordinary programs into the cluster, with no proxy setting.
//
// One engine reads a TUN device, answers DNS, and dials for each connection and flow. Package host routes a
// whole machine to that device, and package namespace gives it to one command as its only network.
package capture

import (
	"log/slog"
	"net/netip"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/meshcon/meshcon/meshcon/agent/internal/app"
	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/resolver"
	"github.com/meshcon/meshcon/meshcon/agent/internal/dial"
)

// Config describes a [Capture].
type Config struct {
	// Routes are called by address, and Range is where made-up addresses come from. It may be zero.
	Routes []netip.Prefix
	Range  netip.Prefix

	// Namespace is the workload's own.
	Namespace string
	Cluster   resolver.Cluster
	Dialer    *dial.Dialer
	// App is told when the app's loopback has moved.
	App      *app.Dialer
	Registry prometheus.Registerer
	Log      *slog.Logger
}

// New returns a capture, which does nothing before it is started.
func New(cfg Config) *Capture {
	queries := promauto.With(cfg.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "meshcon_agent_dns_queries_total", Help: "DNS queries that a capture has taken.",
	}, []string{"result"})
	return &Capture{cfg: cfg, count: func(r resolver.Result) { queries.WithLabelValues(string(r)).Inc() }}
}
