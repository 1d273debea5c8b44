package agent

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel/resume"
)

// registerMetrics returns the function that counts a tunnel's failure.
func (a *Agent) registerMetrics() (failed func(reason string)) {
	if a.cfg.HealthAddr != "" {
		a.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	}
	with := promauto.With(a.registry)
	gauge := func(name, help string, value func() float64) {
		with.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
	}
	gauge("meshcon_agent_tunnels", "Admitted tunnels.", func() float64 {
		return float64(a.tunnels.Status().Tunnels)
	})
	gauge("meshcon_agent_tunnel_rtt_seconds", "The longest round-trip time among the tunnels.", func() float64 {
		return a.tunnels.Status().RTT.Seconds()
	})
	gauge("meshcon_agent_ready", "1 while /readyz answers 200.", func() float64 {
		if a.unready() != "" {
			return 0
		}
		return 1
	})
	gauge("meshcon_agent_certificate_expiry_timestamp_seconds", "When the Istio certificate ends, in Unix time; 0 without one.", func() float64 {
		return float64(a.mesh.Expires().Unix())
	})
	gauge("meshcon_agent_credential_expiry_timestamp_seconds", "When the latest token ends, in Unix time; 0 without one, as on an enrolled machine.", func() float64 {
		return float64(a.tokens.Expires().Unix())
	})
	gauge("meshcon_agent_credential_ending", "1 while that token is near its end, and nothing has renewed it.", func() float64 {
		if a.currentState().TokenEnding {
			return 1
		}
		return 0
	})
	if lossy, ok := cmp.Or(a.cfg.Logger, slog.Default()).Handler().(interface{ Dropped() uint64 }); ok {
		with.NewCounterFunc(prometheus.CounterOpts{
			Name: "meshcon_agent_log_lines_dropped_total", Help: "Log lines that were dropped because standard error was not being read.",
		}, func() float64 { return float64(lossy.Dropped()) })
	}
	failures := with.NewCounterVec(prometheus.CounterOpts{
		Name: "meshcon_agent_tunnel_failures_total", Help: "Dials that failed, and tunnels that were lost or revoked.",
	}, []string{"reason"})
	return func(reason string) { failures.WithLabelValues(reason).Inc() }
}

func (a *Agent) registerHolds(keeper *resume.Keeper) {
	with := promauto.With(a.registry)
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "meshcon_agent_unconfirmed_bytes", Help: "Memory that holds sent bytes until a replica confirms them."}, keeper.Kept)
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "meshcon_agent_held_connections", Help: "Connections whose tunnel was cut, and that wait for another."}, keeper.Held)
	with.NewCounterFunc(prometheus.CounterOpts{Name: "meshcon_agent_resumed_connections_total", Help: "Held connections that went on in another tunnel."}, keeper.Resumed)
	with.NewCounterFunc(prometheus.CounterOpts{Name: "meshcon_agent_lost_connections_total", Help: "Held connections that no tunnel took over."}, keeper.Lost)
}

func (a *Agent) healthBound(addr net.Addr) {
	a.log.Info("serving health and metrics", "addr", addr.String())
}

func (a *Agent) serveHealth(ctx context.Context, l net.Listener) {
	ok := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(a.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", ok)
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if why := a.unready(); why != "" {
			http.Error(w, why, http.StatusServiceUnavailable)
			return
		}
		ok(w, r)
	})
	server := &http.Server{
		Handler:        mux,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   10 * time.Second,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       slog.NewLogLogger(a.log.Handler(), slog.LevelWarn),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(l); ctx.Err() == nil {
		a.log.Error("no longer serving health and metrics", "error", err)
	}
}
