package controller

import (
	"context"
	"errors"
	"slices"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// sweepReplica queues all that a dead replica wrote. No garbage collector
// can do this, since a Pod cannot own objects in other namespaces.
func (c *controller) sweepReplica(ctx context.Context, replica discovery.Key) error {
	for _, s := range c.Mirror.Slices() {
		if s.Gateway == replica.Name {
			c.sliceChanged(s)
		}
	}
	for _, w := range slices.Concat(c.Mirror.Workloads(), c.Mirror.DeletingWorkloads()) {
		if slices.ContainsFunc(w.Status.Gateways, func(g v1alpha1.GatewayStatus) bool { return g.Name == replica.Name }) {
			c.Reporter.Changed(w.Key)
		}
	}
	return c.Fleet.Bury(ctx, replica.Name)
}

// sweepSlices deletes dead replicas' slices for a workload.
func (c *controller) sweepSlices(ctx context.Context, key discovery.Key) (err error) {
	for _, s := range c.Mirror.SlicesFor(key) {
		if c.withdrawn(s) {
			err = errors.Join(err, c.Client.DeleteSlice(ctx, s.Key, s.IfUnchanged()))
		}
	}
	return err
}

func (c *controller) liveSlices(key discovery.Key) []*discovery.Slice {
	return slices.DeleteFunc(slices.Clone(c.Mirror.SlicesFor(key)), c.withdrawn)
}

// withdrawn reports whether a slice of ours is to be deleted because of its replica.
func (c *controller) withdrawn(s *discovery.Slice) bool {
	return c.Fleet.Dead(s.Gateway) && !c.lastPath(s)
}

// lastPath reports whether a slice leads to a replica that is cut off, for a port of a Service that has no other ready endpoint.
// Such a slice may be out of date, but without it every call would certainly fail.
func (c *controller) lastPath(s *discovery.Slice) bool {
	if w := c.Mirror.Workload(s.Workload); w == nil || !plan.Backs(w, s) || !c.Fleet.CutOff(s.Gateway) {
		return false
	}
	others := false
	uncovered := slices.Clone(s.Ports)
	for _, other := range c.Mirror.SlicesOf(discovery.Key{Namespace: s.Namespace, Name: s.Service}) {
		if slices.ContainsFunc(other.Endpoints, func(e discovery.Endpoint) bool { return e.Ready }) && (!other.Ours || !c.Fleet.Dead(other.Gateway)) {
			others = true
			for _, served := range other.Ports {
				uncovered = slices.DeleteFunc(uncovered, func(p discovery.SlicePort) bool { return p.Name == served.Name })
			}
		}
	}
	return !others || len(uncovered) > 0
}
