package doctor

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// checkService follows each declared port from the Service to an agent.
func (d *Doctor) checkService(ctx context.Context, p *patient) []Finding {
	if !p.accepted {
		return []Finding{skipped("first it must be accepted")}
	}
	key := p.Service()
	object, err := d.client.CoreV1().Services(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return []Finding{failure("Service %s does not exist", key).fix("see why the gateway has not made it: %s", d.logsCommand())}
	} else if err != nil {
		return []Finding{unread("Service "+key.String(), err)}
	}
	service := discovery.TrimService(object)
	binding, problem := plan.Bind(p.Workload, service)
	if problem != nil {
		return []Finding{failure("%s", problem.Message).fix("kubectl -n %s edit service %s", key.Namespace, key.Name)}
	}

	var problems []Finding
	for _, name := range binding.Unmatched {
		problems = append(problems, failure("Service %s has no port for the declared port %s", key, name).
			fix("give it a port of that name or number, with the same protocol, or take that port out of spec.ports"))
	}
	if ready := p.readyInstances(); len(ready) > 0 {
		for _, port := range p.Spec.Ports {
			if !slices.ContainsFunc(ready, func(in plan.Instance) bool { return slices.Contains(in.Ports, port.Name) }) {
				problems = append(problems, failure("no ready instance serves the declared port %s", port.Name).
					fix("start the agent with %s, where PORT is the app's", plan.PortFlag(port)))
			}
		}
	}
	problems = append(problems, unhonoured(service, plan.UnhonouredInbound(p.Workload, service, d.addrs))...)
	if binding.ByEntry {
		return orElse(problems, ok("Service %s selects it, for callers in the mesh only", key))
	}
	var ports []string
	for _, port := range service.Ports {
		if declared, found := binding.Declared(port.Name); found {
			ports = append(ports, fmt.Sprintf("%s.%s:%d leads to port %s", key.Name, key.Namespace, port.Port, declared))
		}
	}
	return orElse(problems, ok("%s", strings.Join(ports, ", ")))
}

func (d *Doctor) checkEndpoint(ctx context.Context, p *patient, served bool) []Finding {
	var problems []Finding
	for _, g := range p.Status.Gateways {
		if g.Problem != "" {
			problems = append(problems, failure("replica %s cannot publish it: %s", g.Name, g.Problem).fix("%s", publishingFix(g.Problem)))
		}
	}
	if len(problems) > 0 || !served || !p.accepted {
		return orElse(problems, skipped("there is nothing to publish until the above is mended"))
	}
	namespace, ours := p.Namespace, metav1.ListOptions{LabelSelector: labels.Set{v1alpha1.LabelWorkload: p.Name, discoveryv1.LabelManagedBy: v1alpha1.ManagedBy}.String()}
	list, err := d.client.DiscoveryV1().EndpointSlices(namespace).List(ctx, ours)
	if err == nil && len(list.Items) == 0 && p.InMesh() {
		namespace = d.home // where older replicas keep its entry Service
		list, err = d.client.DiscoveryV1().EndpointSlices(namespace).List(ctx, ours)
	}
	if err != nil {
		return []Finding{unread("EndpointSlices in "+namespace, err)}
	}
	var publishers []string
	var ready bool
	for i := range list.Items {
		s := discovery.TrimSlice(&list.Items[i])
		if s.Workload == p.Key && plan.Backs(p.Workload, s) && len(s.Endpoints) > 0 && s.Endpoints[0].Serving {
			publishers, ready = append(publishers, s.Gateway), ready || s.Endpoints[0].Ready
		}
	}
	slices.Sort(publishers)
	publishers = slices.Compact(publishers)
	if len(publishers) == 0 {
		return []Finding{failure("no replica has published an endpoint").fix("see why: %s", d.logsCommand())}
	}
	for _, name := range publishers {
		if d.replicas != nil && !slices.Contains(d.replicas, name) {
			problems = append(problems, failure("an endpoint leads to replica %s, which is gone, so its share of connections fails", name).
				fix("a running replica removes it within 30 s"))
		}
	}
	if !ready {
		problems = append(problems, warning("it is published only by %s, which is draining", strings.Join(publishers, ", ")).
			fix("its agents move to another replica by themselves, if one runs"))
	}
	return orElse(problems, ok("published by %s", strings.Join(publishers, ", ")))
}

// openShiftRefusal is how OpenShift refuses a slice with a Pod's address. It does not name the right that is missing.
var openShiftRefusal = regexp.MustCompile(`endpoint address \S+ is not allowed`)

func publishingFix(problem string) string {
	if openShiftRefusal.MatchString(problem) {
		return "on OpenShift the gateway needs create on endpointslices/restricted: apply the chart or the base again, which grant it"
	}
	return "mend that; the replica keeps trying by itself"
}

func (d *Doctor) checkCallers(ctx context.Context, p *patient) []Finding {
	switch {
	case route.OpenToAll(p.Workload):
		return []Finding{ok("spec.allowFrom admits any caller")}
	case len(p.Spec.AllowFrom) == 0:
		return []Finding{failure("spec.allowFrom is empty, so every caller is refused").fix("add the callers' namespaces: %s", p.editCommand())}
	}
	var problems []Finding
	for _, namespace := range p.Spec.AllowFrom {
		if _, err := d.client.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			problems = append(problems, warning("spec.allowFrom names %s, and there is no such namespace", namespace).fix("%s", p.editCommand()))
		} else if d.settings.leavesOut(namespace) {
			problems = append(problems, warning("the gateway does not watch %s, so it cannot recognise callers from there", namespace).
				fix("add it to the chart's watchNamespaces"))
		} else if err != nil {
			problems = append(problems, unread("the callers' namespace "+namespace, err))
		}
	}
	if allWarnings(problems, len(p.Spec.AllowFrom)) {
		problems[0].Verdict = Failed
	}
	return orElse(problems, ok("spec.allowFrom admits only callers in %s", strings.Join(p.Spec.AllowFrom, ", ")))
}

// unhonoured warns of the settings of a Service that hold for pods and not for the workload.
func unhonoured(service *discovery.Service, settings []plan.Unhonoured) (problems []Finding) {
	for _, setting := range settings {
		problems = append(problems, warning("Service %s sets what is not honoured: %s", service.Key, setting).
			fix("if that matters: kubectl -n %s edit service %s", service.Namespace, service.Name))
	}
	return problems
}
