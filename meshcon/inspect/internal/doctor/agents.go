package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// checkPrincipals finds those that no token can match. Status cannot show this, since such a token is a stranger's.
func (d *Doctor) checkPrincipals(ctx context.Context, p *patient) []Finding {
	if len(p.Spec.Principals) == 0 {
		return []Finding{failure("spec.principals is empty, so nobody may connect").fix("add the agent's identity: %s", p.editCommand())}
	}
	var problems []Finding
	for _, principal := range p.Spec.Principals {
		if problem, found := d.principalProblem(ctx, p, principal); found {
			problems = append(problems, problem)
		}
	}
	if allWarnings(problems, len(p.Spec.Principals)) && len(p.instances) == 0 {
		for i := range problems {
			problems[i].Verdict = Failed
		}
	}
	return orElse(problems, ok("%s may connect", count(len(p.Spec.Principals), "principal")))
}

func (d *Doctor) principalProblem(ctx context.Context, p *patient, principal v1alpha1.Principal) (Finding, bool) {
	switch name := principal.ServiceAccount; {
	case principal.Enrolled:
	case name != "":
		_, err := d.client.CoreV1().ServiceAccounts(p.Namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return warning("there is no ServiceAccount %s", name).fix("kubectl -n %s create serviceaccount %s", p.Namespace, name), true
		} else if err != nil {
			return unread("ServiceAccounts in "+p.Namespace, err), true
		}
	case d.settings.setsAudience(principal):
	case d.audience == "":
		return skipped("without mesh-env, it is not known whether the gateway takes google and oidc principals"), true
	case d.audience == tunnel.DefaultAudience:
		return warning("google and oidc principals are refused while the gateway has the default audience").
			fix("set the chart's audience to a value of this cluster's own"), true
	case principal.OIDC != nil && d.settings == nil:
		return skipped("without the Deployment, it is not known whether the gateway trusts the issuer %s", principal.OIDC.Issuer), true
	case principal.OIDC != nil && !slices.Contains(d.settings.issuers, principal.OIDC.Issuer):
		return warning("the gateway does not trust the issuer %s", principal.OIDC.Issuer).fix("add it to the chart's oidc.issuers"), true
	}
	return Finding{}, false
}

func (d *Doctor) checkAgent(p *patient) Finding {
	switch {
	case len(p.instances) > 0:
		return ok("%s connected: %s", count(len(p.instances), "instance"), names(p.instances))
	case !p.accepted:
		return skipped("none is connected, but first it must be accepted")
	case p.readiness.Reason == v1alpha1.ReasonAgentLeft && plan.LastRefusal(p.Status.Gateways) == nil:
		return failure("no agent is connected; the last one was stopped cleanly").fix("if it should be there, run %s", plan.StartAgent(p.Workload))
	case plan.LastRefusal(p.Status.Gateways) != nil:
		return warning("no agent is connected").fix("see the refusal below, or else run %s", plan.StartAgent(p.Workload))
	case p.AdmitsOnlyMachines():
		return failure("no agent is connected").fix("run %s. If it runs, its log says what is in the way", plan.StartAgent(p.Workload))
	}
	return failure("no agent is connected").fix("run meshcon-agent --workload %s. If it runs, its log says what is in the way: "+
		"the address, the CA, or a token that the gateway cannot verify or that lacks the audience %s", p.Key, cmp.Or(d.audience, "in mesh-env"))
}

// checkTokens says nothing while no instance has a token.
func checkTokens(p *patient) []Finding {
	first := plan.FirstToExpire(p.instances)
	if first == nil {
		return nil
	}
	var problems []Finding
	for _, in := range p.instances {
		if in.TokenEnding && in.TokenExpires != nil && len(problems) < mostNames {
			problems = append(problems, warning("the token of instance %s expires %s, and nothing has renewed it", cmp.Or(in.Name, in.ID), in.Expiry()).
				fix("replace its --token-file, mend its --token-command, or enrol the machine: meshcon invite %s --instance NAME", p.Key))
		}
	}
	return orElse(problems, ok("none is overdue for renewal; the first expires %s", first.Expiry()))
}

func checkRefusals(p *patient) Finding {
	r := plan.LastRefusal(p.Status.Gateways)
	if r == nil && !p.accepted {
		return skipped("first it must be accepted")
	} else if r == nil {
		return ok("no identity that could be a principal was turned away in the past hour")
	}
	refused := failure("%s was turned away %s: %s", cmp.Or(r.Identity, "an agent"), ago(r.Time.Time), r.Message).unless(len(p.instances) > 0)
	switch refusal.Reason(r.Reason) {
	case refusal.NotPrincipal:
		if strings.HasPrefix(r.Identity, "machine ") {
			return refused.fix("to admit it, add {enrolled: true} to spec.principals: %s. Otherwise delete its RemoteInstance", p.editCommand())
		}
		if account, is := strings.CutPrefix(r.Identity, "system:serviceaccount:"); is && !strings.HasPrefix(account, p.Namespace+":") {
			// Only an older gateway records such a refusal.
			return refused.fix("if that is your agent, give it a token from namespace %s; an account of another can never be a principal", p.Namespace)
		}
		return refused.fix("if that is your agent, give it a principal's token, or add this identity to spec.principals: %s. "+
			"If you do not know it, leave it out", p.editCommand())
	case refusal.TokenExpired:
		return refused.fix("keep the agent's --token-file fresh, or use --token-command")
	default:
		return refused.fix("mend that; the agent keeps trying by itself")
	}
}

func checkProbe(p *patient) []Finding {
	if len(p.instances) == 0 {
		return []Finding{skipped("no agent is there to probe the app")}
	}
	ready := p.readyInstances()
	summary := count(len(ready), "instance") + " ready"
	var problems []Finding
	for _, in := range p.instances {
		if standby := p.Spec.InstanceServices && in.Machine != "" && len(ready) > 0; !in.Ready && standby {
			summary += fmt.Sprintf("; %s is reached only by its own name (%s)", in.Machine, in.Reason)
		} else if !in.Ready && len(problems) < mostNames {
			problems = append(problems, failure("instance %s is not ready: %s", cmp.Or(in.Name, in.ID), in.Reason).unless(len(ready) > 0).
				fix("start the app there, or correct the agent's --port or --probe"))
		}
	}
	return orElse(problems, ok("%s", summary))
}

func (p *patient) readyInstances() []plan.Instance {
	return slices.DeleteFunc(slices.Clone(p.instances), func(in plan.Instance) bool { return !in.Ready })
}

func names(instances []plan.Instance) string {
	var list []string
	for _, in := range instances {
		list = append(list, cmp.Or(in.Name, in.ID))
	}
	return some(list)
}
