package plan

import (
	"slices"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// instanceConflict keeps a machine's Service apart: it joins no other, and no workload joins it, whatever the annotations say.
func instanceConflict(w *discovery.Workload, svc *discovery.Service) *Problem {
	switch {
	case svc == nil || owns(w, svc) || len(w.Spec.Ports) == 0:
		return nil
	case w.IsInstance():
		return nameTaken(w)
	case svc.Owner.Machine != "":
		return problemf(v1alpha1.ReasonServiceConflict, "Service %s leads to the RemoteInstance of that name alone: choose another spec.serviceName", svc.Key)
	}
	return nil
}

// owns also compares kinds, since a RemoteWorkload can have the name of an instance workload.
func owns(w *discovery.Workload, svc *discovery.Service) bool {
	return svc.Owner.Name == w.Name && svc.Owner.Machine == w.Instance.Machine
}

func nameTaken(w *discovery.Workload) *Problem {
	return problemf(v1alpha1.ReasonServiceConflict,
		"RemoteInstance %s gets no Service, since another Service has its name: delete that, or invite the machine under another name", w.Service())
}

// InstanceProblem says why an instance workload gets no Service, or returns nil. A RemoteWorkload has the first claim to a name.
func InstanceProblem(m *discovery.Mirror, w *discovery.Workload) *Problem {
	svc := m.Service(w.Service())
	if svc == nil && slices.ContainsFunc(m.WorkloadsOf(w.Service()), func(other *discovery.Workload) bool {
		return !other.IsInstance() && len(other.Spec.Ports) > 0
	}) {
		return nameTaken(w)
	}
	return instanceConflict(w, svc)
}

// MachineState is [InstanceState] for a machine's own Service, which leads to it whatever its probe says.
func MachineState(w *discovery.Workload, said tunnel.State) tunnel.State {
	said.Ready, said.Reason = true, ""
	return InstanceState(w, said)
}
