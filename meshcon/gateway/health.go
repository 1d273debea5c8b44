package gateway

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/fleet"
	"github.com/meshcon/meshcon/meshcon/internal/listen"
)

// A state is how far a replica is in its life. Once it serves, no probe depends on the API server.
type state int32

const (
	starting state = iota
	serving
	draining
)

func serveHealth(b *base, members *fleet.Fleet) error {
	if b.cfg.HealthPort == 0 {
		return nil
	}
	port, err := b.listen("--health-port", b.cfg.HealthPort)
	if err != nil {
		return err
	}
	port.Guard.Kind = listen.Queries
	ok := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", buffered(promhttp.HandlerFor(b.telemetry.Registry, promhttp.HandlerOpts{})))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, req *http.Request) {
		members.Identify(w.Header())
		ok(w, req)
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, req *http.Request) {
		switch state(b.state.Load()) {
		case starting:
			http.Error(w, "waiting for the API server: see the log", http.StatusServiceUnavailable)
		case draining:
			http.Error(w, "draining", http.StatusServiceUnavailable)
		case serving:
			ok(w, req)
		}
	})
	b.early = append(b.early, infallible(func(ctx context.Context) { port.ServeHTTP(ctx, b.log, &http.Server{Handler: mux}) }))
	return nil
}

// buffered makes a costly answer in memory, two at a time, and only then sends it.
// So a client that does not read holds nothing but those bytes.
func buffered(h http.Handler) http.Handler {
	turns := make(chan struct{}, 2)
	return http.TimeoutHandler(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		select {
		case turns <- struct{}{}:
			defer func() { <-turns }()
			h.ServeHTTP(w, req)
		case <-req.Context().Done():
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}), 10*time.Second, "too many scrapes at once\n")
}
