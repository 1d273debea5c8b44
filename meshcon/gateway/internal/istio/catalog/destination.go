package catalog

import (
	"cmp"
	"slices"
	"strings"
	"time"

	networkingapi "istio.io/api/networking/v1"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
)

// A destination is a DestinationRule.
type destination struct {
	name    string
	created time.Time
	// host is in full, and may begin with a wildcard.
	host string
	// private rules are only for callers in their own namespace.
	private bool
	spec    *networkingapi.DestinationRule
}

func (c *Catalog) trimDestination(in *networkingv1.DestinationRule) (destination, bool) {
	d := destination{name: in.Namespace + "/" + in.Name, created: in.CreationTimestamp.Time, host: in.Spec.GetHost(), spec: &in.Spec}
	if !strings.ContainsAny(d.host, ".*") {
		d.host = plan.ServiceHost(discovery.Key{Namespace: in.Namespace, Name: d.host}, c.cfg.ClusterDomain)
	}
	d.private = in.Spec.GetWorkloadSelector() != nil || slices.Equal(in.Spec.GetExportTo(), []string{"."})
	return d, true
}

// rulesIn returns a namespace's rules for the most specific host that matches a
// Service, oldest first. Istio merges those.
func (c *Catalog) rulesIn(namespace string, service discovery.Key) []destination {
	host := plan.ServiceHost(service, c.cfg.ClusterDomain)
	rules := slices.DeleteFunc(c.destinations.in(namespace), func(d destination) bool {
		suffix, wild := strings.CutPrefix(d.host, "*")
		return d.host != host && (!wild || !strings.HasSuffix(host, suffix))
	})
	fixed := func(d destination) int { return len(strings.TrimPrefix(d.host, "*")) }
	slices.SortStableFunc(rules, func(a, b destination) int { return cmp.Or(fixed(b)-fixed(a), a.created.Compare(b.created)) })
	if i := slices.IndexFunc(rules, func(d destination) bool { return d.host != rules[0].host }); i >= 0 {
		return rules[:i]
	}
	return rules
}

// sharedRules returns those for callers with none of their own: the Service's namespace's, or else the root's.
func (c *Catalog) sharedRules(service discovery.Key) []destination {
	for _, ns := range []string{service.Namespace, c.cfg.Root} {
		if rules := slices.DeleteFunc(c.rulesIn(ns, service), func(d destination) bool { return d.private }); len(rules) > 0 {
			return rules
		}
	}
	return nil
}

// Subset returns the labels of a subset of a Service.
func (c *Catalog) Subset(service discovery.Key, name string) (labels.Set, bool) {
	for _, d := range c.sharedRules(service) {
		for _, subset := range d.spec.GetSubsets() {
			if subset.GetName() == name {
				return subset.GetLabels(), true
			}
		}
	}
	return nil, false
}

// TrafficPolicies returns those that a sidecar with these labels would use for a Service or its subset, by the names of their rules.
func (c *Catalog) TrafficPolicies(namespace string, caller labels.Set, service discovery.Key, subset string) map[string][]*networkingapi.TrafficPolicy {
	rules := slices.DeleteFunc(c.rulesIn(namespace, service), func(d destination) bool {
		return !labels.SelectorFromValidatedSet(d.spec.GetWorkloadSelector().GetMatchLabels()).Matches(caller)
	})
	if len(rules) == 0 {
		rules = c.sharedRules(service)
	}
	policies := map[string][]*networkingapi.TrafficPolicy{}
	for _, d := range rules {
		policies[d.name] = append(policies[d.name], d.spec.GetTrafficPolicy())
		for _, s := range d.spec.GetSubsets() {
			if s.GetName() == subset {
				policies[d.name] = append(policies[d.name], s.GetTrafficPolicy())
			}
		}
	}
	return policies
}

// ForcedTLS names a DestinationRule that makes some sidecars call a Service port
// in one of these modes, whatever the endpoint speaks.
func (c *Catalog) ForcedTLS(service discovery.Key, port uint16, workload labels.Set, modes ...networkingapi.ClientTLSSettings_TLSmode) string {
	return c.ruleThat(service, port, workload, func(s settings) bool { return s.GetTls() != nil && slices.Contains(modes, s.GetTls().GetMode()) })
}

// UpgradesToH2 names a DestinationRule that makes some sidecars turn HTTP/1.1 requests for a Service port into HTTP/2.
func (c *Catalog) UpgradesToH2(service discovery.Key, port uint16, workload labels.Set) string {
	return c.ruleThat(service, port, workload, func(s settings) bool {
		http := s.GetConnectionPool().GetHttp()
		return http.GetH2UpgradePolicy() == networkingapi.ConnectionPoolSettings_HTTPSettings_UPGRADE && !http.GetUseClientProtocol()
	})
}

// ruleThat names a DestinationRule whose settings for a Service port pass a test.
// The subsets that count are those that select a workload.
func (c *Catalog) ruleThat(service discovery.Key, port uint16, workload labels.Set, test func(settings) bool) string {
	groups := [][]destination{c.sharedRules(service)}
	for _, ns := range c.destinations.namespaces() {
		if ns != c.cfg.Root {
			groups = append(groups, c.rulesIn(ns, service))
		}
	}
	for _, rules := range groups {
		first := slices.IndexFunc(rules, func(d destination) bool { return d.spec.GetTrafficPolicy() != nil })
		if first >= 0 && test(settingsFor(rules[first].spec.GetTrafficPolicy(), port)) {
			return rules[first].name
		}
		for _, d := range rules {
			for _, subset := range d.spec.GetSubsets() {
				if labels.SelectorFromValidatedSet(subset.GetLabels()).Matches(workload) && test(settingsFor(subset.GetTrafficPolicy(), port)) {
					return d.name
				}
			}
		}
	}
	return ""
}

// settings are a traffic policy's, or one port's. Each is nil where Istio chooses for itself.
type settings interface {
	GetTls() *networkingapi.ClientTLSSettings
	GetConnectionPool() *networkingapi.ConnectionPoolSettings
}

// settingsFor returns those that hold for a port. A port's own replace all the others.
func settingsFor(p *networkingapi.TrafficPolicy, port uint16) settings {
	for _, own := range p.GetPortLevelSettings() {
		if own.GetPort().GetNumber() == uint32(port) {
			return own
		}
	}
	return p
}
