// Package cloudrun reaches workloads that are Cloud Run services. On default
// billing those run only during a request, so the gateway must come to them: it
// enters each one's URL in the roster, and sends a request only for a caller.
package cloudrun

import (
	"context"
	"crypto/x509"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/duplex"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// instanceID is the same on every replica, so that a URL counts as one instance.
const instanceID = "cloud-run"

// flushPoll is how often a replica that is leaving looks for requests that are still open.
const flushPoll = 20 * time.Millisecond

// Config is what Services needs.
type Config struct {
	Allowed Allowed
	// Roots vouch for the front end. Nil means the system's.
	Roots       *x509.CertPool
	IdleTimeout time.Duration
	// MaxBuffered bounds the bytes that are held for callers who have stopped reading.
	MaxBuffered int64
	Mirror      *discovery.Mirror
	Roster      *roster.Roster
	// Note changes this replica's entry in a workload's status.
	Note      func(discovery.Key, func(*v1alpha1.GatewayStatus))
	Telemetry *telemetry.Telemetry
	Log       *slog.Logger
}

// Services keeps a way in the roster for each workload whose spec.cloudRun is allowed.
type Services struct {
	Config
	requests *prometheus.CounterVec
	stalls   *stalls

	mu      sync.Mutex
	entries map[discovery.Key]*entry
}

// An entry lasts as long as its workload's spec.cloudRun is unchanged.
type entry struct {
	spec    v1alpha1.CloudRun
	service *service
	link    roster.Link
	journal *journal
	since   time.Time
}

// New returns Services that follow the mirror.
func New(cfg Config) *Services {
	s := &Services{Config: cfg, stalls: newStalls(cfg.MaxBuffered), entries: map[discovery.Key]*entry{}}
	s.requests = cfg.Telemetry.Counter("meshcon_gateway_cloud_run_requests_total", "Requests to Cloud Run services, by how they ended.", "class")
	cfg.Mirror.Subscribe(discovery.Handlers{Workload: func(before, after *discovery.Workload) {
		if !before.SameSpec(after) && (onCloudRun(before) || onCloudRun(after)) {
			s.update(discovery.Either(before, after).Key, after)
		}
	}})
	return s
}

func onCloudRun(w *discovery.Workload) bool { return w != nil && w.Spec.CloudRun != nil }

// update follows a change of a workload, which is nil once it is deleted.
func (s *Services) update(key discovery.Key, w *discovery.Workload) {
	s.mu.Lock()
	defer s.mu.Unlock()
	usable := onCloudRun(w) && s.Allowed.Check(w) == nil
	e := s.entries[key]
	if e != nil && (!usable || e.spec != *w.Spec.CloudRun) {
		e.journal.close()
		defer e.service.close() // once the roster has let go of it
		e = nil
		delete(s.entries, key)
	}
	if !usable {
		s.Roster.SetURL(key, onCloudRun(w), nil)
		return
	}
	if e == nil {
		e = s.newEntry(key, *w.Spec.CloudRun)
		s.entries[key] = e
	}
	way := &roster.Way{Link: e.link, URL: true, Instance: instanceID, Name: e.service.host, Since: e.since}
	for _, port := range w.Spec.Ports {
		way.Ports = append(way.Ports, tunnel.Port{Name: port.Name}) // the schema allows only TCP here
	}
	s.Roster.SetURL(key, true, way)
}

func (s *Services) newEntry(key discovery.Key, spec v1alpha1.CloudRun) *entry {
	log := s.Log.With("workload", key.String())
	e := &entry{spec: spec, since: time.Now()}
	e.journal = newJournal(func(answer *v1alpha1.CloudRunAnswer) {
		s.Note(key, func(g *v1alpha1.GatewayStatus) { g.CloudRun = answer })
		if answer != nil && answer.Class != v1alpha1.CloudRunOK {
			log.Warn("a call to Cloud Run failed", "class", answer.Class, "error", answer.Message)
		}
	})
	host := hostOf(spec.URL)
	e.service = newService(serviceConfig{
		host: host, roots: s.Roots, token: googleTokens(duplex.Audience(host), http.DefaultTransport), idle: s.IdleTimeout, stalls: s.stalls,
		note: func(o *outcome) {
			s.requests.WithLabelValues(string(o.class)).Inc()
			e.journal.note(o)
		},
	})
	if spec.Protocol == v1alpha1.CloudRunTunnel {
		e.link = tunnelLink{e.service}
	} else {
		e.link = newProxyLink(e.service, log)
	}
	return e
}

// Drain closes the connections of HTTP callers as soon as each is between requests.
func (s *Services) Drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		if proxy, ok := e.link.(*proxyLink); ok {
			go func() { _ = proxy.server.Shutdown(e.service.life) }() // Close ends the rest
		}
	}
}

// Flush waits until every request has ended, or ctx has. A request outlives its caller's
// connection until the agent has taken the last bytes, and closing it sooner would lose them.
func (s *Services) Flush(ctx context.Context) {
	_ = wait.PollUntilContextCancel(ctx, flushPoll, true, func(context.Context) (bool, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, e := range s.entries {
			if e.service.pool.busy() {
				return false, nil
			}
		}
		return true, nil
	}) // its only error is the end of ctx
}

// Close ends every request and connection. The mirror must have stopped.
func (s *Services) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		e.journal.close()
		e.service.close()
	}
}
