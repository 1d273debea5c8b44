package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// checkEgress puts each rule of spec.egress to the gateway's own verdicts.
func (d *Doctor) checkEgress(ctx context.Context, p *patient) []Finding {
	byNamespace := map[string][]v1alpha1.EgressRule{}
	var namespaces []string
	for _, rule := range p.Spec.Egress {
		namespace := cmp.Or(rule.Namespace, p.Namespace)
		if byNamespace[namespace] == nil {
			namespaces = append(namespaces, namespace)
		}
		byNamespace[namespace] = append(byNamespace[namespace], rule)
	}
	var problems []Finding
	for _, namespace := range namespaces {
		problems = append(problems, d.egressProblems(ctx, p, namespace, byNamespace[namespace])...)
	}
	return orElse(problems, ok("each rule of spec.egress leads to a Service that takes its calls and has an endpoint"))
}

func (d *Doctor) egressProblems(ctx context.Context, p *patient, namespace string, rules []v1alpha1.EgressRule) (problems []Finding) {
	// Someone who may not get the namespace learns the same below, in other words.
	if _, err := d.client.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		return []Finding{warning("spec.egress names %s, and there is no such namespace", namespace).fix("create it, or correct the rule: %s", p.editCommand())}
	}
	if d.settings.leavesOut(namespace) {
		return []Finding{failure("the gateway does not watch %s, so it knows no Service there", namespace).fix("add it to the chart's watchNamespaces")}
	}
	services, err := d.client.CoreV1().Services(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return []Finding{unread("Services in "+namespace, err)}
	}
	there := &destination{caller: p, namespace: namespace, Resolver: route.Resolver{Mirror: discovery.New(), ClusterDomain: d.settings.domain()}}
	for i := range services.Items {
		service := discovery.TrimService(&services.Items[i])
		there.services = append(there.services, service)
		there.Mirror.SetService(service.Key, service)
	}
	if what, err := d.readBackends(ctx, there); err != nil {
		problems = append(problems, unread(what+" in "+namespace, err))
		there.backendsUnknown = true
	}
	for _, rule := range rules {
		if rule.Service == "*" {
			problems = append(problems, there.wildcardProblems(rule)...)
		} else if err := d.readAliases(ctx, there, rule.Service); err != nil {
			problems = append(problems, unread("the Service that "+namespace+"/"+rule.Service+" is an ExternalName for", err))
		} else {
			problems = append(problems, there.problems(rule)...)
		}
	}
	return problems
}

// A destination is a namespace that a workload calls into.
type destination struct {
	caller    *patient
	namespace string
	services  []*discovery.Service
	// Resolver has a mirror of those Services, their slices, and the Services that their aliases lead to.
	route.Resolver
	// members are its ready workloads in the mesh, which back a Service without a slice.
	members         []*discovery.Workload
	backendsUnknown bool
}

// readBackends says, with an error, what it could not read.
func (d *Doctor) readBackends(ctx context.Context, there *destination) (what string, err error) {
	list, err := d.client.DiscoveryV1().EndpointSlices(there.namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return "EndpointSlices", err
	}
	for i := range list.Items {
		s := discovery.TrimSlice(&list.Items[i])
		there.Mirror.SetSlice(s.Key, s)
	}
	workloads, err := d.client.RemoteWorkloads(there.namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return "RemoteWorkloads", err
	}
	for i := range workloads.Items {
		if w := discovery.TrimWorkload(&workloads.Items[i]); w.InMesh() && d.readiness(w).Ready {
			there.members = append(there.members, w)
		}
	}
	return "", nil
}

// readAliases adds the Services that an ExternalName leads to in other namespaces.
func (d *Doctor) readAliases(ctx context.Context, there *destination, name string) error {
	service := there.Mirror.Service(discovery.Key{Namespace: there.namespace, Name: name})
	for range route.MaxAliases {
		if service == nil {
			break
		}
		target, _ := there.AliasTarget(service)
		if target.Service == "" {
			break
		}
		object, err := d.client.CoreV1().Services(target.Namespace).Get(ctx, target.Service, metav1.GetOptions{})
		if err != nil {
			return kube.IgnoreNotFound(err)
		}
		service = discovery.TrimService(object)
		there.Mirror.SetService(service.Key, service)
	}
	return nil
}

// problems judges a rule that names a Service.
func (there *destination) problems(rule v1alpha1.EgressRule) []Finding {
	key, edit := discovery.Key{Namespace: there.namespace, Name: rule.Service}, there.caller.editCommand()
	service := there.Mirror.Service(key)
	if service == nil {
		return []Finding{warning("there is no Service %s", key).fix("create it, or correct the rule: %s", edit)}
	}
	ports := portsOf(rule, service)
	for _, port := range ports {
		if refused := there.refused(service, port); refused != nil {
			return []Finding{failure("%s", refused.Message).fix("kubectl -n %s edit service %s, or %s", key.Namespace, key.Name, edit)}
		}
	}
	for _, port := range ports {
		if !there.hasEndpoint(service, port) {
			return append(unhonoured(service, plan.UnhonouredOutbound(service)), warning("Service %s has no ready endpoint%s", key, forPort(port)).
				fix("start what should stand behind it: kubectl -n %s describe service %s", key.Namespace, key.Name))
		}
	}
	return unhonoured(service, plan.UnhonouredOutbound(service))
}

// wildcardProblems judges a rule for every Service, which is sound if a call to any would get through.
func (there *destination) wildcardProblems(rule v1alpha1.EgressRule) []Finding {
	var consents, hasPort bool
	for _, service := range there.services {
		for _, port := range portsOf(rule, service) {
			consents = consents || route.MayCall(there.caller.Workload, targetOf(service, port), service) == nil
			if there.refused(service, port) != nil {
				continue
			}
			if hasPort = true; there.hasEndpoint(service, port) {
				return there.unhonoured(rule)
			}
		}
	}
	switch edit := there.caller.editCommand(); {
	case len(there.services) == 0:
		return []Finding{warning("there is no Service in %s", there.namespace).fix("create one, or correct the rule: %s", edit)}
	case !consents:
		return []Finding{warning("no Service in %s takes calls from %s", there.namespace, there.caller.Namespace).
			fix("kubectl -n %s annotate service NAME %s=%s", there.namespace, v1alpha1.AnnotationRemoteCallers, there.caller.Namespace)}
	case !hasPort:
		return []Finding{warning("no Service in %s that takes its calls has a port that the rule allows", there.namespace).fix("%s", edit)}
	}
	return []Finding{warning("no Service in %s that takes its calls has a ready endpoint", there.namespace).fix("kubectl -n %s get endpointslices", there.namespace)}
}

// unhonoured names the first few settings that do not hold, among the Services that a wildcard lets the workload call.
func (there *destination) unhonoured(rule v1alpha1.EgressRule) (problems []Finding) {
	for _, service := range there.services {
		if route.MayCall(there.caller.Workload, targetOf(service, portsOf(rule, service)[0]), service) == nil {
			problems = append(problems, unhonoured(service, plan.UnhonouredOutbound(service))...)
		}
	}
	return problems[:min(len(problems), mostNames)]
}

// resolve judges a call by TCP, or by UDP if only that has the port. A rule names no protocol.
func (there *destination) resolve(service *discovery.Service, port uint16) (route.Permit, *refusal.Error) {
	target := targetOf(service, port)
	permit, refused := there.ByName(there.caller.Workload, target)
	target.Protocol = tunnel.UDP
	if byUDP, refusedUDP := there.ByName(there.caller.Workload, target); refusedUDP == nil && (refused != nil || permit.Unlisted) {
		return byUDP, nil
	}
	return permit, refused
}

// refused is nil for an ExternalName that points outside, which the agent dials itself.
func (there *destination) refused(service *discovery.Service, port uint16) *refusal.Error {
	_, refused := there.resolve(service, port)
	if service.ExternalName != "" && port == 0 {
		refused = there.Lookup(there.caller.Workload, service.Name+"."+service.Namespace)
	}
	if refused != nil && refused.ExternalName != "" {
		return nil
	}
	return refused
}

// hasEndpoint gives the benefit of the doubt, which has been reported already.
// The endpoints behind an alias are judged with the rule for its target.
func (there *destination) hasEndpoint(service *discovery.Service, number uint16) bool {
	permit, _ := there.resolve(service, number)
	return there.backendsUnknown || service.ExternalName != "" || slices.ContainsFunc(there.members, service.Selects) ||
		slices.ContainsFunc(there.Mirror.SlicesOf(service.Key), func(s *discovery.Slice) bool {
			return (permit.Unlisted || slices.ContainsFunc(s.Ports, func(p discovery.SlicePort) bool { return p.Name == permit.Port.Name })) &&
				slices.ContainsFunc(s.Endpoints, func(e discovery.Endpoint) bool { return e.Ready })
		})
}

func forPort(port uint16) string {
	if port == 0 {
		return ""
	}
	return fmt.Sprintf(" for port %d", port)
}

func targetOf(service *discovery.Service, port uint16) tunnel.ServicePort {
	return tunnel.ServicePort{Namespace: service.Namespace, Service: service.Name, Port: port}
}

// portsOf returns the ports that a rule allows on a Service. If there is none it
// returns port 0, which the gateway judges as whichever port is allowed.
func portsOf(rule v1alpha1.EgressRule, service *discovery.Service) (ports []uint16) {
	for _, port := range rule.Ports {
		ports = append(ports, uint16(port))
	}
	for _, port := range service.Ports {
		if len(rule.Ports) == 0 && port.Protocol != corev1.ProtocolSCTP && service.ExternalName == "" {
			ports = append(ports, port.Port)
		}
	}
	if len(ports) == 0 {
		return []uint16{0}
	}
	return ports
}
