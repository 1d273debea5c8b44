package doctor

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// A patient is the workload being examined.
type patient struct {
	*discovery.Workload

	readiness plan.Readiness
	instances []plan.Instance
	accepted  bool
}

func (p *patient) editCommand() string {
	return fmt.Sprintf("kubectl -n %s edit remoteworkload %s", p.Namespace, p.Name)
}

// CheckWorkload walks the path to a workload, and then the one from it.
func (d *Doctor) CheckWorkload(ctx context.Context, key discovery.Key) {
	record := func(check string, findings ...Finding) bool {
		return d.record("Workload "+key.String(), check, findings...)
	}
	object, err := d.client.RemoteWorkloads(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		record("accepted", failure("there is no such RemoteWorkload").fix("check the name with `meshcon status -A`, or apply one"))
		return
	} else if err != nil {
		record("accepted", failure("reading it: %v", err).fix("ask for the right to get RemoteWorkloads in %s", key.Namespace))
		return
	}
	p := &patient{Workload: discovery.TrimWorkload(object)}
	p.readiness = d.readiness(p.Workload)
	p.Status.Gateways = p.readiness.Gateways // what a stopped replica wrote is no longer so
	p.instances = plan.Instances(p.Status.Gateways)

	p.accepted = record("accepted", d.checkAccepted(p))
	served := record("identity", d.checkIdentity(p)...) || !p.InMesh()
	switch {
	case p.Spec.CloudRun == nil:
		served = record("principals", d.checkPrincipals(ctx, p)...) && served
		if p.AdmitsMachines() {
			served = record("machines", d.checkMachines(ctx, p)...) && served
		}
		served = record("agent", d.checkAgent(p)) && served
		record("token", checkTokens(p)...)
		served = record("refusals", checkRefusals(p)) && served
		served = record("probe", checkProbe(p)...) && served
	case len(p.Spec.Principals) > 0:
		// Its URL is its one instance. An agent only calls out, and comes and goes with the requests.
		record("principals", d.checkPrincipals(ctx, p)...)
		record("refusals", checkRefusals(p))
	}
	if len(p.Spec.Ports) > 0 {
		served = record("service", d.checkService(ctx, p)...) && served
		served = record("endpoint", d.checkEndpoint(ctx, p, served)...) && served
		record("callers", d.checkCallers(ctx, p)...)
	}
	record("istio", d.checkIstio(ctx, p, served && p.accepted)...)
	if p.InMesh() {
		record("policy", d.checkPolicy(ctx, p))
	}
	if p.Spec.CloudRun != nil {
		record("cloud-run", checkCloudRun(p))
	}
	if len(p.Spec.Egress) > 0 {
		record("egress", d.checkEgress(ctx, p)...)
	}
}

func (d *Doctor) checkAccepted(p *patient) Finding {
	c := meta.FindStatusCondition(p.Status.Conditions, v1alpha1.ConditionAccepted)
	switch {
	case p.Deleting:
		return failure("it is being deleted, and waits for a finalizer").fix("let it go, and apply it again")
	case d.settings.leavesOut(p.Namespace):
		return failure("the gateway watches only %s", strings.Join(d.settings.namespaces, ", ")).fix("add %s to the chart's watchNamespaces", p.Namespace)
	case p.readiness.Reason == plan.ReasonNoGateway || p.readiness.Reason == plan.ReasonStale && d.replicas == nil:
		return failure("its status is out of date: %s", p.readiness.Message).fix("have whoever runs the gateway see: %s", d.logsCommand())
	case c == nil || p.Status.ObservedGeneration != p.Generation:
		return failure("no gateway has looked at this version of it").fix("if it was not changed just now, see: %s", d.logsCommand())
	case c.Status == metav1.ConditionTrue:
		return ok("%s", c.Message)
	}
	refused := failure("%s: %s", c.Reason, c.Message)
	switch c.Reason {
	case v1alpha1.ReasonServiceConflict, v1alpha1.ReasonPortMismatch:
		return refused.fix("kubectl -n %s edit service %s, or %s", p.Namespace, p.Service().Name, p.editCommand())
	case v1alpha1.ReasonServiceMissing:
		return refused.fix("have its owner apply Service %s again, or delete and apply the RemoteWorkload to have meshcon make one", p.Service())
	case v1alpha1.ReasonIstioDisabled:
		return refused.fix("set the chart's istio.enabled and istio.identities, or %s", p.editCommand())
	case v1alpha1.ReasonIstioUnavailable:
		return refused.fix("install Istio, and apply the chart with istio.enabled")
	case v1alpha1.ReasonURLNotAllowed:
		return refused.fix("add the host to the chart's cloudRun.allow, or %s", p.editCommand())
	}
	return refused.fix("%s", p.editCommand())
}

func checkCloudRun(p *patient) Finding {
	switch a := plan.LastCloudRunAnswer(p.Status.Gateways); {
	case a == nil:
		return skipped("nobody has called %s yet, and nothing polls it", p.Spec.CloudRun.URL)
	case a.Class == v1alpha1.CloudRunOK:
		return ok("%s answered the last call", p.Spec.CloudRun.URL)
	default:
		return failure("calls end as %s, first %s: %s", a.Class, ago(a.Time.Time), a.Message).
			fix("mend that, and call the Service again: only a call renews this answer")
	}
}
