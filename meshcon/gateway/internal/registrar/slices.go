package registrar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/ports"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// A target is where a workload is to be published, and which of its ports.
type target struct {
	workload    *discovery.Workload
	services    []*discovery.Service
	binding     plan.Binding
	listeners   []tunnel.Port
	terminating bool
}

// target returns nil if this replica has nothing to publish of a workload.
func (r *Registrar) target(key discovery.Key) *target {
	w := r.Mirror.Workload(key)
	if w == nil || r.currentPhase() == Withdrawn {
		return nil
	}
	services, binding := plan.Published(r.Mirror, w)
	reach := r.Roster.View(key).Reach
	listeners := binding.Listeners(reach.Ports)
	if len(listeners) == 0 {
		return nil
	}
	return &target{workload: w, services: services, binding: binding, listeners: listeners, terminating: reach.Terminating}
}

// includes reports whether a slice is one of those that publish the target, which may be nil.
func (t *target) includes(self plan.Replica, s *discovery.Slice) bool {
	return t != nil && slices.ContainsFunc(t.services, func(svc *discovery.Service) bool { return plan.IsSliceOf(self, t.workload, svc, s.Key) })
}

func portOwner(workload discovery.Key, port tunnel.Port, service string, byEntry bool) ports.Owner {
	if byEntry {
		service = ""
	}
	return ports.Owner{Workload: workload, Port: port, Service: service}
}

// desired opens the listeners that a target needs, and returns the slices that
// point at them. With a problem, it still returns what can be published.
func (r *Registrar) desired(t *target) (want []*discoveryv1.EndpointSlice, open map[tunnel.Port]uint16, problem error) {
	if t == nil {
		return nil, nil, nil
	}
	open = map[tunnel.Port]uint16{}
	for _, port := range t.listeners {
		if number, err := r.Ports.Open(portOwner(t.workload.Key, port, t.services[0].Name, t.binding.ByEntry)); err != nil {
			problem = cmp.Or(problem, err)
		} else {
			open[port] = number
		}
	}
	offer := plan.Offer{Listeners: open, Terminating: t.terminating || r.handsOver(t), Home: r.Home, Owner: r.owner.Load()}
	for _, svc := range t.services {
		want = append(want, plan.Slices(r.Self, t.workload, svc, t.binding, offer)...)
	}
	switch svc := t.services[0]; {
	case len(open) > 0 && len(want) == 0:
		problem = fmt.Errorf("the Service %s is %v, and the gateway has no pod IP of that family: change its ipFamilies, or --pod-ip", svc.Key, svc.Families)
	case r.Self.Node == "" && (svc.Traffic.InternalLocal || svc.Traffic.ExternalLocal):
		problem = fmt.Errorf("the Service %s has a traffic policy of Local, and replica %s runs in no Pod, so it is on no node: make that policy Cluster", svc.Key, r.Self.Name)
	}
	return want, open, problem
}

// write applies the slices of a target. One that fails does not hold up the others.
func (r *Registrar) write(ctx context.Context, t *target, want []*discoveryv1.EndpointSlice) (wrote bool, err error) {
	if t == nil {
		return false, nil
	}
	if len(want) == 0 { // no port could be opened
		return r.deleteSlices(ctx, t.workload.Key, func(s *discovery.Slice) bool { return t.includes(r.Self, s) })
	}
	for _, s := range want {
		have := r.Mirror.Slice(discovery.Key{Namespace: s.Namespace, Name: s.Name})
		if plan.SliceInShape(have, s) {
			continue
		}
		errApply := r.apply(ctx, t.workload.Key, have, s)
		if kube.Rejected(errApply) && have != nil && *s.Endpoints[0].Conditions.Terminating {
			// It must not stay ready, and a delete may be allowed where a change is not.
			errApply = r.Client.DeleteSlice(ctx, have.Key, have.IfUnchanged())
		}
		wrote, err = wrote || errApply == nil, errors.Join(err, errApply)
	}
	return wrote, err
}

// apply first records a slice's ports, unless it already points at them.
func (r *Registrar) apply(ctx context.Context, workload discovery.Key, have *discovery.Slice, want *discoveryv1.EndpointSlice) error {
	if have == nil || !slices.Equal(have.Listeners(), discovery.TrimSlice(want).Listeners()) {
		if err := r.Ledger.Record(ctx, workload); err != nil {
			return err
		}
	}
	return r.Client.ApplySlice(ctx, want)
}

// withdraw deletes this replica's slices that a workload no longer needs.
func (r *Registrar) withdraw(ctx context.Context, key discovery.Key) error {
	t := r.target(key)
	since, changed := r.changes.take(key, t == nil)
	wrote, err := r.deleteSlices(ctx, key, func(s *discovery.Slice) bool { return !t.includes(r.Self, s) })
	r.Reporter.setProblem(key, withdrawing, rejection(err))
	r.measure(key, since, changed, wrote, err)
	return err
}

func (r *Registrar) deleteSlices(ctx context.Context, key discovery.Key, unwanted func(*discovery.Slice) bool) (wrote bool, err error) {
	for _, s := range r.Mirror.SlicesFor(key) {
		if r.owns(s) && unwanted(s) {
			wrote, err = true, errors.Join(err, r.Client.DeleteSlice(ctx, s.Key, s.IfUnchanged()))
		}
	}
	return wrote, err
}

// rejection returns err if someone must act on it, and otherwise nil.
func rejection(err error) error {
	if kube.Rejected(err) {
		return err
	}
	return nil
}

// portsHere returns the ports of this replica's addresses that a slice of ours points at.
func (r *Registrar) portsHere(s *discovery.Slice) []discovery.SlicePort {
	if !s.Ours || len(s.Endpoints) == 0 || !slices.Contains(r.Self.Addrs, s.Endpoints[0].Addr) {
		return nil
	}
	return s.Ports
}
