package inspect

import (
	"cmp"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// lookupResult is the output of Lookup.
type lookupResult struct {
	// ClusterIPOf is the Service whose address was asked for. Matches are then what stands behind it.
	ClusterIPOf string  `json:"clusterIPOf,omitempty"`
	Matches     []match `json:"matches"`
}

// match is a Pod, a RemoteWorkload, a RemoteInstance that has a Service, or an Address that is an endpoint and no Pod's.
type match struct {
	Kind      string    `json:"kind"`
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid,omitempty"`
	// Addresses of a remote workload are its listeners on the gateway's replicas.
	Addresses []string `json:"addresses"`
	Ready     bool     `json:"ready"`
	// Detail says more of its state, such as why it is not ready.
	Detail   string                  `json:"detail,omitempty"`
	Services []v1alpha1.ServiceRoute `json:"services"`

	// workload is set on a RemoteWorkload, whose Ready and Detail wait until the running replicas are known.
	workload *discovery.Workload
}

func lookupName(m *discovery.Mirror, key discovery.Key) lookupResult {
	var matches []match
	if p := m.Pod(key); p != nil {
		matches = append(matches, matchPod(m, p))
	}
	if w := m.Workload(key); w != nil {
		matches = append(matches, matchWorkload(m, w))
	}
	if machine := m.Machine(key); machine != nil {
		if w := m.InstanceOf(machine.Workload, machine.Name); w != nil {
			matches = append(matches, matchWorkload(m, w))
		}
	}
	return lookupResult{Matches: tidyMatches(matches)}
}

func lookupAddr(m *discovery.Mirror, at netip.AddrPort) lookupResult {
	addr := at.Addr()
	if svc := m.ServiceAt(addr); svc != nil {
		return lookupResult{ClusterIPOf: svc.String(), Matches: tidyMatches(matchBackends(m, svc))}
	}
	holder := m.PodAt(addr)
	matches := matchCarried(m, at, holder)
	if len(matches) > 0 && at.Port() != 0 {
		return lookupResult{Matches: tidyMatches(matches)}
	}
	if holder != nil {
		return lookupResult{Matches: tidyMatches(append(matches, matchPod(m, holder)))}
	}
	for _, p := range m.Pods() {
		if p.HostNetwork && slices.Contains(p.Addrs, addr) {
			matches = append(matches, matchPod(m, p))
		}
	}
	if bare := matchAddr(m, addr); len(bare.Services) > 0 {
		matches = append(matches, bare)
	}
	return lookupResult{Matches: tidyMatches(matches)}
}

// matchCarried finds the workloads that a gateway replica serves at an address,
// unless that has since passed to another Pod.
func matchCarried(m *discovery.Mirror, at netip.AddrPort, holder *discovery.Pod) []match {
	var matches []match
	for _, w := range m.WorkloadsAndInstances() {
		if slices.ContainsFunc(m.SlicesFor(w.Key), func(s *discovery.Slice) bool {
			return (holder == nil || holder.Name == s.Gateway) && slices.ContainsFunc(s.Listeners(), func(l netip.AddrPort) bool {
				return l == at || l.Addr() == at.Addr() && at.Port() == 0
			})
		}) {
			matches = append(matches, matchWorkload(m, w))
		}
	}
	return matches
}

func matchBackends(m *discovery.Mirror, svc *discovery.Service) []match {
	if w := m.Workload(svc.EntryFor); w != nil {
		return []match{matchWorkload(m, w)}
	}
	var matches []match
	for _, s := range m.SlicesOf(svc.Key) {
		if s.Ours {
			continue
		}
		for _, e := range s.Endpoints {
			if p := plan.PodOf(m, s, e); p != nil {
				matches = append(matches, matchPod(m, p))
			} else {
				matches = append(matches, matchAddr(m, e.Addr))
			}
		}
	}
	for _, w := range slices.Concat(m.WorkloadsOf(svc.Key), m.SelectedBy(svc)) {
		matches = append(matches, matchWorkload(m, w))
	}
	return slices.DeleteFunc(matches, func(found match) bool {
		return !slices.ContainsFunc(found.Services, func(r v1alpha1.ServiceRoute) bool { return r.Namespace == svc.Namespace && r.Name == svc.Name })
	})
}

func matchPod(m *discovery.Mirror, p *discovery.Pod) match {
	found := match{
		Kind: "Pod", Namespace: p.Namespace, Name: p.Name, UID: p.UID,
		Addresses: stringsOf(p.Addrs), Ready: p.Ready, Services: plan.RoutesToPod(m, p),
	}
	switch {
	case p.Deleting:
		found.Detail = "Terminating"
	case p.Finished() || len(p.Addrs) == 0:
		found.Detail = string(p.Phase)
	case p.HostNetwork:
		found.Detail = "on the host network"
	}
	return found
}

func matchAddr(m *discovery.Mirror, addr netip.Addr) match {
	routes := plan.RoutesToAddr(m, addr)
	return match{
		Kind: "Address", Name: addr.String(), Addresses: []string{addr.String()}, Detail: "no Pod's", Services: routes,
		Ready: slices.ContainsFunc(routes, func(r v1alpha1.ServiceRoute) bool { return r.Ready }),
	}
}

func matchWorkload(m *discovery.Mirror, w *discovery.Workload) match {
	found := match{Kind: "RemoteWorkload", Namespace: w.Namespace, Name: w.Name, UID: w.UID, workload: w}
	var listeners []netip.AddrPort
	for _, s := range m.SlicesFor(w.Key) {
		listeners = append(listeners, s.Listeners()...)
	}
	slices.SortFunc(listeners, netip.AddrPort.Compare)
	found.Addresses = stringsOf(slices.Compact(listeners))
	found.Services = plan.RoutesToWorkload(m, w)
	if w.IsInstance() {
		found.Kind, found.Name, found.workload = "RemoteInstance", w.Instance.Machine, nil
		found.Ready, found.Detail = len(listeners) > 0, "a machine of "+w.Declared().String()
	}
	return found
}

// tidyMatches sorts, drops repeats, and leaves no list that JSON would give as null.
func tidyMatches(matches []match) []match {
	order := func(a, b match) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}
	slices.SortFunc(matches, order)
	tidy := []match{}
	for _, found := range slices.CompactFunc(matches, func(a, b match) bool { return order(a, b) == 0 }) {
		if found.Services == nil {
			found.Services = []v1alpha1.ServiceRoute{}
		}
		tidy = append(tidy, found)
	}
	return tidy
}

func stringsOf[T interface{ String() string }](values []T) []string {
	texts := make([]string, len(values))
	for i, v := range values {
		texts[i] = v.String()
	}
	return texts
}
