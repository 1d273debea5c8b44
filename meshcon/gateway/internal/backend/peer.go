package backend

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/peer"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/pkg/relay"
)

// tryPeers forwards a call to other replicas that publish the workload.
//
// A peer port answers each call, so after its refusal the next replica can be tried. A replica of an
// older version has none. Its listener for the workload gives no answer, so that is tried last.
func (s *search) tryPeers(to destination, remote route.Remote, ready bool) {
	endpoints := route.PeerEndpoints(s.cfg.Mirror, remote, s.cfg.Replica)
	addrs := endpoints.Terminating
	if ready {
		addrs = endpoints.Ready
	}
	mirror, self := s.cfg.Mirror, s.cfg.Replica
	keepTo := func(endpoint netip.AddrPort) {
		s.found.Current = func() bool { return route.PeerEndpoints(mirror, remote, self).Offers(endpoint) }
	}
	var refusers []string // a replica has an address in each family, and is asked once
	var listeners []netip.AddrPort
	choice := s.choice(choosePeer, to.workload, to.port.String())
	s.inTurn(choice, addrs, nil, func(i int) {
		switch replica := s.cfg.Mirror.ReplicaAt(addrs[i].Addr()); {
		case replica == nil || slices.Contains(refusers, replica.Gateway):
		case replica.PeerPort == 0:
			listeners = append(listeners, addrs[i])
		default:
			keepTo(addrs[i])
			answer := s.forward(netip.AddrPortFrom(addrs[i].Addr(), replica.PeerPort), to)
			if answer.Stranger {
				listeners = append(listeners, addrs[i])
			} else if answer.Refusal != nil {
				refusers = append(refusers, replica.Gateway)
			}
		}
	})
	s.inTurn(choice, listeners, nil, func(i int) {
		keepTo(listeners[i])
		s.tryAddr(listeners[i], to.secure)
	})
}

// forward tries a peer port, and returns its answer if there was one.
func (s *search) forward(addr netip.AddrPort, to destination) peer.Answer {
	conn := s.dial(addr, nil) // a UDP flow goes there as capsules, like any bytes
	if conn == nil {
		return peer.Answer{}
	}
	pending := &peer.Pending{Conn: conn}
	err := peer.Write(conn, peer.Request{
		Namespace: to.workload.Namespace, Workload: to.workload.Name, Port: to.port, Affinity: s.call.Affinity, Caller: s.call.From,
	})
	if err == nil {
		err = s.await(pending, to.secure)
	} else {
		relay.Reset(conn)
	}

	switch refused := refusal.As(err); {
	case err == nil:
		s.take(conn, to.secure)
	case s.spent:
		s.failure = fmt.Errorf("no answer from the replica at %s: %w", addr, err)
	case refused == nil:
		s.failure = refusal.New(refusal.DialFailed, "no answer from the replica at %s (%v): check its log", addr, err)
	case pending.Answer.NoTunnel || pending.Answer.Stranger:
		s.attempts-- // no backend was tried
		s.tunnelLost = s.tunnelLost || pending.Answer.NoTunnel
		s.skip(refused)
	default:
		s.failure, s.answered = refused, true
	}
	return pending.Answer
}
