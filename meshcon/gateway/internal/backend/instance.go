package backend

import (
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// A destination is a port of a remote workload, and the handshake that the call needs there, if any.
type destination struct {
	workload discovery.Key
	port     tunnel.Port
	secure   *handshake
}

// tryInstances tries all of this replica's ways to a destination, the best first.
func (s *search) tryInstances(to destination) {
	s.tryReadyInstances(to)
	s.tryLastResorts(to)
}

func (s *search) tryReadyInstances(to destination) {
	ready := s.cfg.Roster.View(to.workload).Ready(to.port)
	if s.call.Affinity.Timeout == 0 {
		s.tryWays(ready, to)
		return
	}
	ways, c := slices.Collect(ready), s.choice(chooseInstance, to.workload, to.port.String())
	names := make([]string, len(ways))
	for i, way := range ways {
		names[i] = way.Instance
	}
	for _, i := range s.rank(c, names) {
		s.tryWay(ways[i], to)
		if s.found.Conn != nil {
			s.remember(c, names[i])
			return
		}
	}
}

// tryLastResorts tries the instances that are draining, and the tunnels that seem to be dead.
func (s *search) tryLastResorts(to destination) {
	if !s.over() {
		s.tryWays(s.cfg.Roster.View(to.workload).LastResort(to.port), to)
	}
}

func (s *search) tryWays(ways iter.Seq[*roster.Way], to destination) {
	for way := range ways {
		s.tryWay(way, to)
		if s.over() {
			return
		}
	}
}

// tryWay does nothing if the way has been tried, or the search is over.
func (s *search) tryWay(way *roster.Way, to destination) {
	if s.over() || slices.Contains(s.tried, way) {
		return
	}
	s.attempts++
	s.tried = append(s.tried, way)
	s.found.Name = way.Name
	if to.port.Protocol == tunnel.UDP || s.call.Pooled {
		s.found.Current = isCurrent(s.cfg.Roster, way, to)
	}
	stream, err := way.Open(s.ctx, tunnel.Inbound{Port: to.port, Caller: s.call.From})
	if err == nil {
		err = s.await(stream, to.secure)
	}

	switch refused := refusal.As(err); {
	case err == nil:
		s.take(stream, to.secure)
		s.found.Identity = way.Identity
	case s.spent:
		s.failure = fmt.Errorf("no answer from instance %s: %w", way.Name, err)
	case refused != nil:
		s.failure, s.answered = refused, true
	case errors.Is(err, tunnel.ErrStreamLimit):
		s.failure, s.answered = refusal.New(refusal.Limit,
			"the tunnel of instance %s holds its limit of %d connections: run more instances", way.Name, tunnel.MaxStreams), true
	default:
		s.failure = refusal.New(refusal.DialFailed, "no answer from instance %s (%v): check its network", way.Name, err)
	}
}

// isCurrent is [Backend.Current] for a way. One that was taken as a last resort serves until there is a better.
func isCurrent(ways *roster.Roster, way *roster.Way, to destination) func() bool {
	lastResort := !ways.View(to.workload).IsReady(way)
	return func() bool {
		now := ways.View(to.workload)
		return now.IsReady(way) || lastResort && !now.HasReady(to.port)
	}
}
