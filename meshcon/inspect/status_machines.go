package inspect

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// listMachines returns the RemoteInstances of a namespace, if one of the workloads admits machines.
// Status goes on without them, since an older install has neither their CRD nor the right.
func (o Options) listMachines(ctx context.Context, namespace string, workloads ...*discovery.Workload) []v1alpha1.RemoteInstance {
	if !slices.ContainsFunc(workloads, (*discovery.Workload).AdmitsMachines) {
		return nil
	}
	client, err := o.client()
	var list *v1alpha1.RemoteInstanceList
	if err == nil {
		list, err = client.RemoteInstances(namespace).List(ctx, metav1.ListOptions{})
	}
	if err != nil {
		o.note("Machines are left out: listing RemoteInstances: %v", kube.Explain(err))
		return nil
	}
	return list.Items
}

// writeMachines writes a table of the workloads' machines, if they have any.
func writeMachines(w io.Writer, summaries ...workloadSummary) error {
	rows := [][]string{{}, {"MACHINE", "WORKLOAD", "STATE", "AGENTS", "LAST SEEN", "NOTE"}}
	for _, s := range summaries {
		for _, m := range s.Machines {
			rows = append(rows, []string{m.Name, s.Namespace + "/" + s.Name, string(m.State), strconv.Itoa(len(m.Agents)), lastSeen(m), machineNote(m)})
		}
	}
	if len(rows) == 2 {
		return nil
	}
	return writeTable(w, rows)
}

func lastSeen(m plan.Machine) string {
	switch {
	case m.LastSeen.IsZero():
		return "never"
	case m.State == plan.MachineOnline || m.State == plan.MachineDuplicated:
		return "now"
	}
	return age(m.LastSeen) + " ago"
}

func machineNote(m plan.Machine) string {
	switch m.State {
	case plan.MachineInvited:
		return "the invitation expires at " + m.InvitationExpires.Format(time.RFC3339)
	case plan.MachineDuplicated:
		return fmt.Sprintf("%d agents share its key: was it cloned?", len(m.Agents))
	default:
		return ""
	}
}
