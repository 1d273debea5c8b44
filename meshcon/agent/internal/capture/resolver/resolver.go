// Package resolver is the DNS server of a capture. It answers cluster names with
// made-up addresses, and passes every other query on unchanged.
package resolver

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	dns "golang.org/x/net/dns/dnsmessage"

	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/names"
	"github.com/meshcon/meshcon/meshcon/agent/internal/dial"
	"github.com/meshcon/meshcon/meshcon/internal/direct"
	"github.com/meshcon/meshcon/meshcon/internal/once"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

const (
	// Port is where DNS is served.
	Port = 53
	// SearchDomain stands first in the search path, so that a name of one label is tried in the cluster first.
	// It serves no longer name: under a pod's search path, a Service named com would take github.com.
	SearchDomain = "meshcon.internal"
	// testName is that of no Service.
	testName = "capture.test." + SearchDomain

	// ttl is how long a client, and then the agent, may go on using an answer.
	ttl = 5 * time.Second
	// maxPending bounds the queries that wait for the gateway, and apart from them those that wait for
	// a nameserver, so that neither outage stops the other's names. It also bounds the TCP clients.
	maxPending = 256
)

// A Result is what became of a query.
type Result string

// The results, which are fit to be a metric's label.
const (
	Answered  Result = "answered"
	NotFound  Result = "not_found"
	Failed    Result = "failed"
	Forwarded Result = "forwarded"
	Malformed Result = "malformed"
	Dropped   Result = "dropped"
)

// Cluster tells which names are the cluster's, and which of those the workload may call.
type Cluster interface {
	KnownProfile() (profile tunnel.Profile, known bool)
	Lookup(ctx context.Context, name string) error
}

// Config describes a [Server].
type Config struct {
	Cluster Cluster
	// Namespace is the workload's own, and Earlier those that it has called in earlier runs.
	Namespace string
	Earlier   []string
	Exempt    dial.Exemptions
	Ranges    names.Ranges
	Book      *names.Book
	// Nameservers returns the machine's own, which get the outside queries that were sent to the agent's address.
	Nameservers func() []netip.AddrPort
	Count       func(Result)
	Log         *slog.Logger
}

// A Server is safe for concurrent use.
type Server struct {
	cfg                        Config
	lookups, forwards, clients slots
	pending                    sync.WaitGroup
	logged                     *once.Limited
	reached                    atomic.Bool // a query for testName has come
}

// New returns a server, which listens nowhere by itself.
func New(cfg Config) *Server {
	return &Server{
		cfg: cfg, logged: once.NewLimited(20),
		lookups: make(slots, maxPending), forwards: make(slots, maxPending), clients: make(slots, maxPending),
	}
}

// Profile returns what is known of the workload. Before the first tunnel that is only some namespaces.
func (s *Server) Profile() tunnel.Profile {
	profile, known := s.cfg.Cluster.KnownProfile()
	if !known {
		return tunnel.Profile{ClusterDomain: "cluster.local", Namespaces: append([]string{s.cfg.Namespace}, s.cfg.Earlier...)}
	}
	return profile
}

// Reached looks a name up as a program on this machine would, and reports whether that query came here.
func (s *Server) Reached(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, forwardTimeout)
	defer cancel()
	_, _ = net.DefaultResolver.LookupHost(ctx, testName+".") // it has no address
	return s.reached.Load()
}

// A job makes the reply to a query. It needs one of the slots if it may wait.
type job struct {
	slots slots
	reply func(context.Context) ([]byte, Result)
}

// plan decides how to answer a message that a client sent to server. It never waits.
func (s *Server) plan(message []byte, server netip.AddrPort, network string) job {
	q, err := parse(message)
	if err != nil {
		return job{reply: func(context.Context) ([]byte, Result) { return q.malformed(), Malformed }}
	}
	now := func(code dns.RCode, result Result, answers ...dns.ResourceBody) job {
		return job{reply: func(context.Context) ([]byte, Result) { return q.reply(code, answers...), result }}
	}
	if q.name == testName {
		s.reached.Store(true)
	}
	profile := s.Profile()
	if addr, ok := reversed(q.name); ok && q.standard() && s.cfg.Ranges.Contains(addr) {
		name, ok := s.cfg.Book.Name(addr)
		full, err := dns.NewName(name + ".svc." + profile.ClusterDomain + ".")
		if !ok || err != nil {
			return now(dns.RCodeNameError, NotFound)
		}
		return now(dns.RCodeSuccess, Answered, &dns.PTRResource{PTR: full})
	}
	name, inside := s.serviceName(q, profile)
	switch {
	case !inside:
		return job{s.forwards, func(ctx context.Context) ([]byte, Result) { return s.forward(ctx, q, server, network) }}
	case name == "":
		return now(dns.RCodeNameError, NotFound)
	}
	if addrs, confirmed := s.cfg.Book.Confirmed(name); time.Since(confirmed) < ttl {
		return now(dns.RCodeSuccess, Answered, records(addrs)...)
	}
	return job{s.lookups, func(ctx context.Context) ([]byte, Result) { return s.lookUp(ctx, q, name) }}
}

// serviceName reports whether a query must stay inside. If it names a Service, it returns [HOST.]SERVICE.NAMESPACE.
func (s *Server) serviceName(q query, profile tunnel.Profile) (name string, inside bool) {
	name, searched := strings.CutSuffix(q.name, "."+SearchDomain)
	single := !strings.Contains(name, ".")
	wanted := profile.InCluster(name) && !s.cfg.Exempt.Has(name) && !direct.IsOwn(name)
	switch {
	case q.name == SearchDomain || searched && (!single || !wanted):
		return "", true // the client goes on to the name as it was typed
	case !wanted || !q.standard() || !searched && single && q.aboutZones():
		return "", false
	}
	service, refused := tunnel.Target{Name: name}.Service(s.cfg.Namespace, profile.ClusterDomain)
	if refused != nil {
		return "", true
	}
	return strings.TrimPrefix(service.Host+"."+service.Service+"."+service.Namespace, "."), true
}

// lookUp asks the gateway.
func (s *Server) lookUp(ctx context.Context, q query, name string) ([]byte, Result) {
	var addrs []netip.Addr
	err := s.cfg.Cluster.Lookup(ctx, name)
	_, external := dial.ExternalName(err)
	switch refused := refusal.As(err); {
	case err == nil || external: // the dialer leads a call to an ExternalName outside
		addrs, err = s.cfg.Book.Confirm(name)
	case refused != nil:
		s.cfg.Book.Deny(name)
		// Every short name of the machine's own network is tried here first, and is no news.
		if short := !strings.Contains(strings.TrimSuffix(q.name, "."+SearchDomain), "."); !short || refused.Reason != refusal.NoService {
			s.warn("a name does not resolve", name, err)
		}
		return q.reply(dns.RCodeNameError), NotFound
	default:
		// A call waits for a tunnel, so a name that was good a moment ago need not fail.
		addrs, _ = s.cfg.Book.Confirmed(name)
	}
	if addrs == nil {
		s.warn("a name cannot be looked up", name, err)
		return q.reply(dns.RCodeServerFailure), Failed
	}
	s.logged.Forget(name)
	return q.reply(dns.RCodeSuccess, records(addrs)...), Answered
}

// warn logs each cause once, and only so many of a flood of names.
func (s *Server) warn(message, name string, err error) {
	if !errors.Is(err, context.Canceled) && s.logged.First(name, err) {
		s.cfg.Log.Warn(message, "name", safetext.Printable(name, maxName), "error", err)
	}
}
