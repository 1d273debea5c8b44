package backend

import (
	"context"
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/route"
)

// onRoute tries the backends of a Service port: the ready ones, and then those that are leaving.
func (s *search) onRoute(r route.Route) (Backend, error) {
	var remotes []route.Remote
	var forbidden *refusal.Error
	for _, remote := range r.Remotes {
		if refused := route.MayReach(s.cfg.Mirror, remote.Workload.Key, remote.Port, s.call.Origin); refused != nil {
			forbidden = refused
		} else {
			remotes = append(remotes, remote)
		}
	}

	round := func(pods []netip.AddrPort, ready bool) {
		try := func(pods []netip.AddrPort, remotes []route.Remote) {
			s.inTurn(s.choice(chooseBackend, r.Endpoints(), r.Port.Name), pods, remotes, func(i int) {
				if i < len(pods) {
					s.tryPod(r, pods[i])
				} else {
					s.tryRemote(r, &remotes[i-len(pods)], ready)
				}
			})
		}
		first, rest := s.splitByFamily(r, pods)
		try(first, remotes)
		try(rest, nil)
	}
	round(r.Pods.Ready, true)
	if s.attempts == 0 {
		// As with kube-proxy, a terminating pod serves only while nothing is ready.
		round(r.Pods.Terminating, false)
	} else {
		round(nil, false)
	}
	if s.tunnelLost && s.unanswered() {
		// The agent may be redialling, to any replica.
		s.cfg.Waiting.Wait(s.ctx, s.call.holder(), tunnelWait, poll, func() bool {
			round(nil, true)
			round(nil, false)
			return !s.unanswered()
		})
	}

	return s.result(func() *refusal.Error {
		switch {
		case forbidden != nil:
			return forbidden
		case len(remotes) > 0:
			return noInstance(remotes[0].Workload.Key, remotes[0].Port)
		}
		return noEndpoint(r, s.call.Target)
	})
}

// splitByFamily puts off the endpoints that a pod would not send UDP to. An app may listen in only
// one address family, and a UDP dial does not fail there, so nothing would lead to the other.
func (s *search) splitByFamily(r route.Route, pods []netip.AddrPort) (first, rest []netip.AddrPort) {
	if s.call.Flows == nil {
		return pods, nil
	}
	for _, pod := range pods {
		if r.InFamily(pod.Addr()) {
			first = append(first, pod)
		} else {
			rest = append(rest, pod)
		}
	}
	return first, rest
}

func (s *search) tryPod(r route.Route, endpoint netip.AddrPort) {
	if refused := route.MayUse(s.cfg.Mirror, r.Endpoints(), endpoint.Addr()); refused != nil {
		s.skip(refused)
		return
	}
	hop, refused := s.hopToPod(r, endpoint)
	if refused != nil {
		s.skip(refused)
		return
	}
	secure, refused := s.handshakeFor(r, hop)
	if refused != nil {
		s.skip(refused)
		return
	}
	if s.call.Flows != nil {
		mirror, d := s.cfg.Mirror, r.Destination
		s.found.Current = func() bool { return route.StillOffers(mirror, d, endpoint) }
	}
	s.tryAddr(hop.Addr, secure)
}

// tryRemote tries a remote workload through this replica's own tunnels, and then through other replicas.
func (s *search) tryRemote(r route.Route, remote *route.Remote, ready bool) {
	secure, refused := s.handshakeFor(r, s.hopToRemote(r, *remote))
	if refused != nil {
		s.skip(refused)
		return
	}
	to := destination{workload: remote.Workload.Key, port: remote.Port, secure: secure}
	if ready {
		s.tryReadyInstances(to)
	} else {
		s.tryLastResorts(to)
	}
	if !s.over() {
		s.tryPeers(to, *remote, ready)
	}
	if s.found.Conn != nil {
		s.found.Remote = remote
	}
}

func noEndpoint(r route.Route, target string) *refusal.Error {
	switch svc := r.Endpoints(); {
	case r.Unlisted:
		return refusal.New(refusal.NoEndpoint,
			"%s leads to no ready endpoint: check its Pods, and list port %d in Service %s if they are on the host network or the port is Istio's", target, r.Port.Port, svc)
	case r.Host != "":
		return refusal.New(refusal.NoEndpoint, "Service %s has no ready endpoint with the host name %s: check the name, and its Pod", svc, r.Host)
	case r.Waypoint != nil:
		return refusal.New(refusal.NoEndpoint, "%s, the waypoint of Service %s, has no ready endpoint: check its Pods", svc, r.Service.Key)
	default:
		return refusal.New(refusal.NoEndpoint, "Service %s has no ready endpoint for port %d: check its selector and its Pods", svc, r.Port.Port)
	}
}

// poll tests a condition at intervals, since nothing tells of a change to another replica's tunnels.
func poll(ctx context.Context, holds func() bool) bool {
	const interval = 200 * time.Millisecond
	return wait.PollUntilContextCancel(ctx, interval, false, func(context.Context) (bool, error) { return holds(), nil }) == nil
}
