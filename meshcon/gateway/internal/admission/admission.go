// Package admission accepts tunnels, keeps their tokens current, and revokes them.
package admission

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/identity"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/network"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/congestion"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/resume"
	"github.com/meshcon/meshcon/meshcon/internal/wake"
	"github.com/meshcon/meshcon/pkg/hbone"
)

var errStopped = errors.New("the replica has stopped")

// Config is what a Server needs.
type Config struct {
	// Replica is this replica's name.
	Replica       string
	ClusterDomain string
	Certificate   func() *tls.Certificate
	// Secure, if set, takes the place of the TLS handshake, which would be half the cost of a simulation.
	Secure   func(context.Context, net.Conn) (net.Conn, error)
	Verifier identity.Verifier
	Machines Machines
	Mirror   *discovery.Mirror
	Roster   *roster.Roster
	// Mesh is nil without Istio.
	Mesh MeshAuthority
	// BBR asks for that congestion control on each connection.
	BBR bool
	// Budget bounds the bytes that tunnels hold for slow readers.
	Budget *hbone.Budget
	// Keeper bounds the bytes that streams keep in order to outlive their tunnels. Without it they do not.
	Keeper *resume.Keeper
	// Dial connects to another replica, and counts the socket against owner.
	Dial func(ctx context.Context, owner string, to netip.AddrPort) (net.Conn, error)
	// Call carries a stream that an admitted agent has opened.
	Call func(workload discovery.Key, from *roster.Way, s tunnel.Stream)
	// Refused is told of each refusal of an identity that could be one of the workload's principals.
	Refused   func(workload discovery.Key, identity string, r *refusal.Error)
	Telemetry *telemetry.Telemetry
	Log       *slog.Logger
}

// Server is the gateway's end of all tunnels.
type Server struct {
	Config
	tls     *tls.Config
	gate    network.Gate
	left    wake.Signal
	spliced atomic.Int64 // connections that are being passed on to other replicas

	// life ends with Close.
	life context.Context
	stop context.CancelCauseFunc

	mu       sync.Mutex
	sessions map[discovery.Key]map[*session]struct{}
	bundles  map[discovery.Key]map[secretHash]*bundle
	admitted int
	serving  int // connections, admitted or not
	replicas int // with a Lease, this one among them
	draining bool
}

// New returns a Server that follows the mirror.
func New(cfg Config) *Server {
	s := &Server{Config: cfg, sessions: map[discovery.Key]map[*session]struct{}{}, bundles: map[discovery.Key]map[secretHash]*bundle{}}
	s.life, s.stop = context.WithCancelCause(context.Background())
	s.tls = &tls.Config{
		MinVersion:             tls.VersionTLS13,
		NextProtos:             []string{tunnel.ALPN},
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return cfg.Certificate(), nil },
		SessionTicketsDisabled: true, // agents check the certificate on every dial
	}
	cfg.Mirror.Subscribe(discovery.Handlers{Workload: func(before, after *discovery.Workload) {
		for _, w := range []*discovery.Workload{before, after} {
			if w.IsInstance() {
				s.MeshChanged(w.Declared()) // which also has each session look for its machine's Service
			}
		}
		if before != nil && (!before.SameSpec(after) || plan.ObstacleChanged(before, after)) {
			for _, t := range s.sessionsOf(before.Key) {
				t.recheck()
			}
			s.recheckBundles(before.Key)
		}
	}, Machine: s.machineChanged, Replica: s.countReplica})

	t := cfg.Telemetry
	t.Gauge("meshcon_gateway_tunnels", "Admitted tunnels.", func() float64 {
		s.mu.Lock()
		defer s.mu.Unlock()
		return float64(s.admitted)
	})
	t.Gauge("meshcon_gateway_spliced_tunnels", "Tunnels that this replica passes on to the one that their agent asked for.", func() float64 {
		return float64(s.spliced.Load())
	})
	t.Gauge("meshcon_gateway_handshakes", "Connections that wait to be admitted.", func() float64 { return float64(s.gate.Size()) })
	return s
}

// Handle runs a connection to the tunnel port, until it ends.
func (s *Server) Handle(conn net.Conn) {
	if p := s.enter(conn, network.Source(conn), tunnel.BusyAlert); p != nil {
		s.serve(conn, p, "")
	}
}

// enter takes a connection in, or answers that it is busy, closes it and returns nil.
func (s *Server) enter(conn net.Conn, source netip.AddrPort, busy string) *network.Pass {
	p, turnedAway := s.gate.Enter(conn, source)
	if p == nil {
		_, _ = io.WriteString(conn, busy) // a new socket takes this much without waiting
	} else if s.BBR {
		congestion.PreferBBR(conn)
	}
	if turnedAway != nil {
		_ = turnedAway.Conn.Close()
		s.Telemetry.RefuseTunnel(turnedAway.Source, discovery.Key{}, "",
			refusal.New(refusal.Limit, "%d connections wait to be admitted, and this source has the most of them", network.MaxPending))
	}
	return p
}

// Drain asks every agent to move to another replica, and admits no more.
func (s *Server) Drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining = true
	s.updateAll()
}

// countReplica follows the Leases, so that agents know whether there is another replica to look for.
func (s *Server) countReplica(before, after *discovery.Replica) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case before == nil:
		s.replicas++
	case after == nil:
		s.replicas--
	default:
		return
	}
	s.updateAll()
}

func (s *Server) replicaCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.replicas
}

// updateAll has every session tell its agent what has changed. It needs the lock.
func (s *Server) updateAll() {
	for _, sessions := range s.sessions {
		for t := range sessions {
			wake.Nudge(t.changed)
		}
	}
}

// Flush waits until every agent has read what was sent to it. Without that, on a
// slow link, closing a tunnel could lose the end of a connection that has finished.
func (s *Server) Flush(ctx context.Context) {
	s.awaitUnsettled(ctx)
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	var wg sync.WaitGroup
	defer wg.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sessions := range s.sessions {
		for t := range sessions {
			wg.Go(func() {
				if !t.link.Overdue() {
					_ = t.link.Ping(ctx) // a failure leaves nothing to wait for
				}
			})
		}
	}
}

// Close ends every tunnel, now and later, and waits for that.
func (s *Server) Close() {
	s.stop(errStopped)
	s.left.Await(context.Background(), func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.serving == 0
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.allBundles() {
		s.drop(b, errStopped)
	}
}

func (s *Server) count(connections int) {
	s.mu.Lock()
	s.serving += connections
	s.mu.Unlock()
	s.left.Notify()
}

func (s *Server) isDraining() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.draining
}

func (s *Server) sessionsOf(workload discovery.Key) []*session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.sessions[workload]))
}

// register adds a session to those that are told when their workload changes.
func (s *Server) register(t *session) *refusal.Error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch b := s.bundleFor(t); {
	case s.draining && (b == nil || !b.Busy()):
		return s.refuseDraining()
	case t.extra && b != nil && !t.resuming && (b.Size() >= maxBundled || len(s.sessions[t.workload]) >= maxTunnelsForExtras):
		return refusal.New(refusal.Limit, "%s has too many tunnels on replica %s to add more for its load", t.workload, s.Replica)
	case len(s.sessions[t.workload]) >= maxTunnels:
		return refusal.New(refusal.Limit,
			"%s has its limit of %d tunnels on replica %s: stop some agents, or split them over several RemoteWorkloads", t.workload, maxTunnels, s.Replica)
	case s.sessions[t.workload] == nil:
		s.sessions[t.workload] = map[*session]struct{}{}
	}
	s.sessions[t.workload][t] = struct{}{}
	s.admitted++
	return nil
}

func (s *Server) unregister(t *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.sessions[t.workload], t); len(s.sessions[t.workload]) == 0 {
		delete(s.sessions, t.workload)
	}
	s.admitted--
}

func (s *Server) refuseDraining() *refusal.Error {
	return refusal.New(refusal.Draining, "replica %s is draining: another will take the tunnel", s.Replica)
}
