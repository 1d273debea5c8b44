package doctor

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
)

// checkMachines looks at a workload's RemoteInstances. A machine's fault is only a warning, since others may serve.
func (d *Doctor) checkMachines(ctx context.Context, p *patient) []Finding {
	list, err := d.client.RemoteInstances(p.Namespace).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return []Finding{failure("the cluster does not serve RemoteInstances").unless(len(p.instances) > 0).fix("%s", discovery.ApplyCRDs)}
	} else if err != nil {
		return []Finding{unread("RemoteInstances in "+p.Namespace, err)}
	}
	machines := plan.Machines(list.Items, p.Key, p.Status.Gateways, time.Now())
	if len(machines) == 0 {
		return []Finding{warning("no machine has been invited").fix("meshcon invite %s --instance NAME", p.Key)}
	}
	var problems []Finding
	shown := map[plan.Presence]int{}
	for _, m := range machines {
		if problem, found := machineProblem(p.Key, m); found && shown[m.State] < mostNames {
			shown[m.State]++
			problems = append(problems, problem)
		}
	}
	return orElse(problems, ok("%s enrolled", count(len(machines), "machine")))
}

func machineProblem(workload discovery.Key, m plan.Machine) (Finding, bool) {
	evict := fmt.Sprintf("kubectl -n %s delete remoteinstance %s", workload.Namespace, m.Name)
	invite := fmt.Sprintf("meshcon invite %s --instance %s", workload, m.Name)
	switch m.State {
	case plan.MachineInvited:
		return warning("machine %s has not used its invitation, which expires at %s", m.Name, m.InvitationExpires.Format(time.RFC3339)).
			fix("run meshcon-agent there with --state-dir and --join-file. If it runs, its log says what is in the way"), true
	case plan.MachineExpired:
		return warning("machine %s did not enrol before its invitation expired", m.Name).fix("%s, or else %s", invite, evict), true
	case plan.MachineOffline:
		return warning("machine %s is offline, and was last seen %s", m.Name, ago(m.LastSeen)).
			fix("start its agent, or see that agent's log. If the machine is gone for good: %s", evict), true
	case plan.MachineDuplicated:
		return warning("%d agents share the key of machine %s, and all are admitted: %s", len(m.Agents), m.Name, some(m.Agents)).
			fix("if the machine was cloned, give the copy an invitation under another name. If the key was stolen: %s --replace", invite), true
	default:
		return Finding{}, false
	}
}

// surveyMachines names the machines whose key is in use twice, which leaves their workloads ready.
func (d *Doctor) surveyMachines(ctx context.Context, subject, namespace string, workloads []*discovery.Workload) {
	if !slices.ContainsFunc(workloads, (*discovery.Workload).AdmitsMachines) {
		return
	}
	list, err := d.client.RemoteInstances(namespace).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return // CheckInstall has reported the CRD
	} else if err != nil {
		d.record(subject, "machines", unread("RemoteInstances", err))
		return
	}
	for _, w := range workloads {
		for _, m := range plan.Machines(list.Items, w.Key, d.readiness(w).Gateways, time.Now()) {
			if problem, _ := machineProblem(w.Key, m); m.State == plan.MachineDuplicated {
				d.record(subject, "machines", problem)
			}
		}
	}
}
