package httproute

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/rules"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/xds"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// gravity orders the reasons, the gravest first.
var gravity = []string{v1alpha1.ReasonNoRoutes, v1alpha1.ReasonRouteRefused, v1alpha1.ReasonRouteNotApplied}

type problems []v1alpha1.RoutingProblem

func (p *problems) add(reason, format string, args ...any) {
	*p = append(*p, v1alpha1.RoutingProblem{Reason: reason, Message: safetext.Printable(fmt.Sprintf(format, args...), refusal.MaxText)})
}

// findProblems returns where the workload's calls differ from a sidecar's, the gravest first.
func (c *caller) findProblems(w *discovery.Workload) (found problems) {
	if err := c.routes.Failure(); err != nil {
		found.add(v1alpha1.ReasonNoRoutes, "%v, so the last routes stay in force, and a Service that has had none answers 503: check that istiod runs", err)
	}
	c.suspects, c.strangers = c.strangers, map[netip.Addr]bool{}
	for dialled, table := range c.routes.Tables() {
		if table != nil {
			c.checkTable(w, dialled, table, &found)
		}
	}
	slices.SortFunc(found, func(a, b v1alpha1.RoutingProblem) int {
		return cmp.Or(slices.Index(gravity, a.Reason)-slices.Index(gravity, b.Reason), strings.Compare(a.Message, b.Message))
	})
	return slices.Compact(found)
}

// report logs each problem that is new, and tells status of any change.
func (c *caller) report(found problems) {
	if slices.Equal(found, c.reported) {
		return
	}
	for _, p := range found {
		if !slices.Contains(c.reported, p) {
			c.cfg.Log.Warn("a workload's calls differ from Istio's routes", "workload", c.key.String(), "reason", p.Reason, "problem", p.Message)
		}
	}
	c.reported = found
	c.cfg.Report(c.key, summary(found))
}

func summary(found problems) *v1alpha1.RoutingProblem {
	if len(found) == 0 {
		return nil
	}
	var messages []string
	for _, p := range found[:min(len(found), maxProblems)] {
		messages = append(messages, p.Message)
	}
	if more := len(found) - maxProblems; more > 0 {
		messages = append(messages, fmt.Sprintf("and %d more, which the gateway logs", more))
	}
	return &v1alpha1.RoutingProblem{Reason: found[0].Reason, Message: strings.Join(messages, "; ")}
}

func (c *caller) checkTable(w *discovery.Workload, dialled rules.Cluster, table *rules.Table, found *problems) {
	called, refused := c.judge(dialled, nil)
	sources := strings.Join(table.Sources, ", ")
	switch {
	case refused != nil || !route.ByIstio(c.cfg.Mirror, w, called.Destination):
		return // it can no longer be called this way, and its subscription will end
	case !route.ProtocolOf(called.Port).IsHTTP():
		if sources != "" {
			found.add(v1alpha1.ReasonRouteNotApplied, "%s is not applied to %s, which does not say that it is HTTP: give the port an appProtocol of http, http2 or grpc", sources, dialled)
		}
		return
	case table.Hidden:
		found.add(v1alpha1.ReasonRouteNotApplied,
			"istiod has no routes for %s, so requests go straight to its endpoints: check its exportTo, the namespace's Sidecar, and istiod's discovery selectors", dialled)
	}
	for _, text := range table.Unapplied {
		found.add(v1alpha1.ReasonRouteNotApplied, "%s", text)
	}
	for cluster, source := range table.Clusters {
		endpoints := c.routes.Known(cluster)
		to, refused := c.judge(cluster, endpoints)
		if refused != nil {
			found.add(v1alpha1.ReasonRouteRefused, "%s leads to %s, but %v", source, cluster, refused)
			continue
		}
		if endpoints != nil {
			c.checkEndpoints(cluster, endpoints, found)
		}
		c.checkPolicies(w, to.Service.Key, cluster.Subset, found)
	}
}

// checkEndpoints names one that the mirror lacks only at the second look, since istiod hears of a Pod's end a moment later.
func (c *caller) checkEndpoints(cluster rules.Cluster, endpoints *xds.Endpoints, found *problems) {
	if len(endpoints.Unapplied) > 0 {
		found.add(v1alpha1.ReasonRouteNotApplied, "istiod's cluster for %s: the gateway does not apply %s", cluster, strings.Join(endpoints.Unapplied, ", "))
	}
	var lasting bool
	for endpoint := range endpoints.Workloads {
		if addr := endpoint.Addr(); len(c.cfg.Mirror.SlicesWith(addr)) == 0 && c.cfg.Mirror.ServiceAt(addr) == nil && c.cfg.Mirror.ReplicaAt(addr) == nil {
			c.strangers[addr], lasting = true, lasting || c.suspects[addr]
		}
	}
	if lasting && c.routes.Failure() == nil {
		found.add(v1alpha1.ReasonRouteNotApplied,
			"istiod has endpoints for %s that are in no EndpointSlice, such as another cluster's or a WorkloadEntry's, and they get no requests", cluster)
	}
}

// checkPolicies reads DestinationRules themselves, since istiod sends a client like this one only a few of their settings.
func (c *caller) checkPolicies(w *discovery.Workload, service discovery.Key, subset string, found *problems) {
	for name, policies := range c.cfg.Mesh.TrafficPolicies(w, service, subset) {
		for _, policy := range policies {
			if fields := rules.Unapplied(policy); len(fields) > 0 {
				found.add(v1alpha1.ReasonRouteNotApplied, "DestinationRule %s: the gateway does not apply its trafficPolicy's %s", name, strings.Join(fields, ", "))
			}
		}
	}
}
