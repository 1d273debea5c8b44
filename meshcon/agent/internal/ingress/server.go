// Package ingress makes the agent the ingress container of a Cloud Run service.
// Listed callers open connections to the served ports, each as one POST. Any
// other request goes to the app.
package ingress

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshcon/meshcon/meshcon/agent/internal/inbound"
	"github.com/meshcon/meshcon/meshcon/agent/internal/probe"
	"github.com/meshcon/meshcon/meshcon/internal/duplex"
	"github.com/meshcon/meshcon/meshcon/internal/idtoken"
	"github.com/meshcon/meshcon/meshcon/internal/once"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/reverse"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

const (
	// maxStreams is Cloud Run's highest concurrency. A connection's window covers
	// all its streams', so that one which is not read holds up no other.
	maxStreams   = 1000
	streamWindow = 256 << 10

	headerTimeout = 10 * time.Second
	// idleTimeout outlasts the front end's, so that it never reuses a connection as we close it.
	idleTimeout = 15 * time.Minute
)

// Config is what a Server needs.
type Config struct {
	// Callers are the Google accounts that may open connections, and Issuer vouches for them.
	Callers []string
	Issuer  *idtoken.Issuer
	// Hosts are the names by which the service is called. With none, each request's Host is believed.
	Hosts []string
	// Deliver is [inbound.Ports.Deliver].
	Deliver func(context.Context, inbound.Call) *refusal.Error
	// Ports are the addresses of the served ports, by name.
	Ports map[string]string
	// Listens reports whether a port has no address because this process serves it.
	Listens func(port string) bool
	// Dial connects to one of those addresses.
	Dial func(ctx context.Context, addr string, caller tunnel.Caller) (net.Conn, error)
	// Probe returns the check that says when the app at an address has started.
	Probe func(addr string) probe.Check
	// Refused is told of each caller that is turned away.
	Refused func(error)
	Log     *slog.Logger
}

// Server serves one listener.
type Server struct {
	cfg     Config
	app     *app
	startup startup
	logged  once.Causes
	open    atomic.Int64
}

// New returns a Server.
func New(cfg Config) *Server {
	s := &Server{cfg: cfg, startup: newStartup(cfg.Ports)}
	s.app = newApp(cfg, s.startup, func(err error) { s.warn("a request did not reach the app", err) })
	return s
}

// Open returns the number of requests that are being served.
func (s *Server) Open() int64 { return s.open.Load() }

// Serve speaks h2c and HTTP/1.1 on l. The end of ctx resets what is still open.
func (s *Server) Serve(ctx context.Context, l net.Listener) {
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s.open.Add(1)
			defer s.open.Add(-1)
			if authority, ok := duplex.Authority(r.URL.Path); ok {
				s.serveTunnel(ctx, w, r, authority)
			} else {
				s.app.ServeHTTP(w, r)
			}
		}),
		Protocols: new(http.Protocols),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReceiveBufferPerStream: streamWindow, MaxReceiveBufferPerConnection: maxStreams * streamWindow,
		},
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(s.cfg.Log.Handler(), slog.LevelWarn),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	var watching sync.WaitGroup
	defer watching.Wait()
	s.startup.watch(ctx, &watching, s.cfg.Probe)
	defer s.app.close()
	if err := reverse.Serve(ctx, server, l); err != nil {
		s.cfg.Log.Error("no longer serving --serve-addr", "error", err)
	}
}

func (s *Server) warn(message string, err error) {
	if s.logged.First(message, err) {
		s.cfg.Log.Warn(message, "error", err)
	}
}
