package httproute

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/rules"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/xds"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// maxWeight bounds how many instances a remote workload counts for.
const maxWeight = 100

// A target is what a cluster stands for at one moment: the backends that a workload's requests may have, or why there are none.
type target struct {
	made time.Time
	from *xds.Endpoints

	// route has the Service and its port, unless the cluster names none.
	route route.Route
	// members has each backend as often as its weight.
	members []*member
	// refused is set if the workload can never go there, whatever endpoints there are.
	refused *refusal.Error
}

// A member is a pod or a remote workload, from the mirror.
type member struct {
	key memberKey
	// route leads to it alone.
	route route.Route
	// owner is zero if istiod does not list it.
	owner xds.Workload
}

// A memberKey says which connections lead to the same place.
type memberKey struct {
	service  discovery.Key
	port     uint16
	waypoint bool
	// One of these is set.
	addr   netip.AddrPort
	remote discovery.Key
}

// targetOf waits for istiod's endpoints, if they have yet to come. Only a subset cannot do without them.
func (c *caller) targetOf(ctx context.Context, cluster rules.Cluster) (*target, error) {
	endpoints, err := c.routes.Endpoints(ctx, cluster)
	if err != nil && cluster.Subset != "" {
		return nil, err
	}
	c.targetsMu.Lock()
	defer c.targetsMu.Unlock()
	t := c.targets[cluster]
	if t == nil || t.from != endpoints || time.Since(t.made) > targetLife {
		t = &target{made: time.Now(), from: endpoints}
		if t.route, t.refused = c.judge(cluster, endpoints); t.refused == nil {
			t.members, t.refused = c.membersOf(t.route, cluster.Subset != "", endpoints)
		}
		c.targets[cluster] = t
	}
	return t, nil
}

// judge holds a route's destination to the rules for a call that names it. The endpoints may be nil.
func (c *caller) judge(cluster rules.Cluster, endpoints *xds.Endpoints) (route.Route, *refusal.Error) {
	mirror, domain := c.cfg.Mirror, c.cfg.Mesh.Mesh().ClusterDomain
	w := mirror.Workload(c.key)
	if w == nil {
		return route.Route{}, refusal.New(refusal.Forbidden, "RemoteWorkload %s no longer exists", c.key)
	}
	named, refused := tunnel.Target{Name: cluster.Host, Port: cluster.Port}.Service(w.Namespace, domain)
	if refused != nil || named.Host != "" || !strings.HasSuffix(cluster.Host, ".svc."+domain) {
		return route.Route{}, refusal.New(refusal.NoService, "%s is no Service of this cluster, and the gateway dials nothing else: correct the route", cluster.Host)
	}
	permit, refused := route.Resolver{Mirror: mirror, ClusterDomain: domain}.ByName(w, named)
	if refused != nil {
		return route.Route{}, refused
	}
	r, refused := route.InMesh(mirror, permit.Destination)
	switch {
	case refused != nil || cluster.Subset == "":
	case r.Waypoint != nil:
		refused = refusal.New(refusal.NoService, "Service %s is called through its waypoint, which cannot be told of a subset: route to the Service itself", r.Service.Key)
	case endpoints != nil && endpoints.Missing:
		refused = refusal.New(refusal.NoService, "Service %s has no subset %q: add it to a DestinationRule", r.Service.Key, cluster.Subset)
	}
	return r, refused
}

// membersOf returns the ready backends of a route, or else those that are leaving. For a subset, it keeps those that istiod lists.
func (c *caller) membersOf(r route.Route, subset bool, endpoints *xds.Endpoints) (_ []*member, refused *refusal.Error) {
	mirror := c.cfg.Mirror
	var ready, leaving []*member
	admit := func(list *[]*member, m *member, weight int, addrs []netip.AddrPort) {
		var listed bool
		for _, addr := range addrs {
			if !listed && endpoints != nil {
				m.owner, listed = endpoints.Workloads[addr]
			}
		}
		if listed || !subset {
			*list = append(*list, slices.Repeat([]*member{m}, weight)...)
		}
	}
	newMember := func() *member {
		return &member{
			key:   memberKey{service: r.Service.Key, port: r.Port.Port, waypoint: r.Waypoint != nil},
			route: route.Route{Destination: r.Destination, Waypoint: r.Waypoint},
		}
	}
	addPods := func(list *[]*member, addrs []netip.AddrPort) {
		for _, own := range byPod(mirror, addrs) {
			m := newMember()
			m.key.addr, m.route.Pods.Ready = own[0], own
			admit(list, m, 1, own)
		}
	}

	addPods(&ready, r.Pods.Ready)
	for _, remote := range r.Remotes {
		if why := route.MayReach(mirror, remote.Workload.Key, remote.Port, route.Origin{Namespace: c.key.Namespace}); why != nil {
			refused = why
			continue
		}
		m, list := newMember(), &leaving
		m.key.remote, m.route.Remotes = remote.Workload.Key, []route.Remote{remote}
		addrs, isReady := addressesOf(mirror, remote)
		if isReady {
			list = &ready
		}
		admit(list, m, min(max(int(remote.Workload.Status.ReadyInstances), 1), maxWeight), addrs)
	}
	if len(ready) > 0 {
		return ready, nil
	}
	if addPods(&leaving, r.Pods.Terminating); len(leaving) > 0 {
		return leaving, nil
	}
	return nil, refused
}

// byPod groups the addresses of dual-stack pods.
func byPod(mirror *discovery.Mirror, addrs []netip.AddrPort) (groups [][]netip.AddrPort) {
	index := map[discovery.Key]int{}
	for _, addr := range addrs {
		pod := mirror.PodAt(addr.Addr())
		if pod == nil {
			groups = append(groups, []netip.AddrPort{addr})
			continue
		}
		if _, seen := index[pod.Key]; !seen {
			index[pod.Key], groups = len(groups), append(groups, nil)
		}
		groups[index[pod.Key]] = append(groups[index[pod.Key]], addr)
	}
	return groups
}

// addressesOf returns those by which istiod may know a remote workload's port: its entry's, or its listeners' on the replicas.
func addressesOf(mirror *discovery.Mirror, remote route.Remote) (addrs []netip.AddrPort, ready bool) {
	for _, s := range mirror.SlicesFor(remote.Workload.Key) {
		i := slices.IndexFunc(s.Ports, func(p discovery.SlicePort) bool { return p.Name == remote.Published })
		if i >= 0 && len(s.Endpoints) > 0 {
			addrs, ready = append(addrs, netip.AddrPortFrom(s.Endpoints[0].Addr, s.Ports[i].Port)), ready || s.Endpoints[0].Ready
		}
	}
	for _, entry := range mirror.EntryServicesOf(remote.Workload.Key) {
		for _, ip := range entry.ClusterIPs {
			for _, p := range entry.Ports {
				addrs = append(addrs, netip.AddrPortFrom(ip, p.Port))
			}
		}
	}
	return addrs, ready
}
