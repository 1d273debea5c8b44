package plan

import (
	"slices"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// Presence says whether a machine has enrolled, and whether it is connected.
type Presence string

// The states of a RemoteInstance.
const (
	MachineInvited Presence = "Invited"
	// MachineExpired has no key, and no invitation that could still be used.
	MachineExpired Presence = "InvitationExpired"
	MachineOnline  Presence = "Online"
	MachineOffline Presence = "Offline"
	// MachineDuplicated has several live agents, as after a VM was cloned.
	MachineDuplicated Presence = "Duplicated"
	// MachineUnknown is not listed by a replica that has more instances than it lists.
	MachineUnknown Presence = "Unknown"
)

// Machine is a RemoteInstance, and what the replicas say of it.
type Machine struct {
	Name  string   `json:"name"`
	State Presence `json:"state"`
	// Agents are the IDs of the instances that hold its key, and are not shutting down.
	Agents   []string  `json:"agents,omitempty"`
	Enrolled time.Time `json:"enrolled,omitzero"`
	// LastSeen is now for one that is connected.
	LastSeen time.Time `json:"lastSeen,omitzero"`
	// InvitationExpires is set until it has enrolled.
	InvitationExpires time.Time `json:"invitationExpires,omitzero"`
}

// Machines describes the RemoteInstances in a list that belong to a workload, given the entries of the running replicas.
func Machines(list []v1alpha1.RemoteInstance, workload discovery.Key, gateways []v1alpha1.GatewayStatus, now time.Time) (machines []Machine) {
	instances, unlisted := Instances(gateways), slices.ContainsFunc(gateways, leavesInstancesOut)
	now = now.UTC().Truncate(time.Second)
	for i := range list {
		stored := discovery.TrimMachine(&list[i])
		if stored.Workload != workload || stored.Deleting {
			continue
		}
		m := Machine{Name: stored.Name}
		if stored.Spec.Key == nil {
			m.invited(stored.Spec.Invitation, now)
		} else {
			m.enrolled(stored, instances, now)
		}
		if m.State == MachineOffline && unlisted {
			m.State = MachineUnknown
		}
		machines = append(machines, m)
	}
	return machines
}

func (m *Machine) invited(invitation *v1alpha1.Invitation, now time.Time) {
	if invitation != nil {
		m.InvitationExpires = invitation.Expires.UTC()
	}
	m.State = MachineExpired
	if m.InvitationExpires.After(now) {
		m.State = MachineInvited
	}
}

func (m *Machine) enrolled(stored *discovery.Machine, instances []Instance, now time.Time) {
	m.State, m.Enrolled = MachineOffline, stored.Spec.Key.Enrolled.UTC()
	m.LastSeen = m.Enrolled
	if seen := stored.Status.LastSeen; seen != nil && seen.After(m.Enrolled) { // an earlier time is that of the machine which it replaced
		m.LastSeen = seen.UTC()
	}
	for _, in := range instances {
		if in.Machine != m.Name {
			continue
		}
		m.State, m.LastSeen = MachineOnline, now
		if in.Reason != ReasonDraining { // an agent that is being replaced overlaps with the next
			m.Agents = append(m.Agents, in.ID)
		}
	}
	if len(m.Agents) > 1 {
		m.State = MachineDuplicated
	}
}

// leavesInstancesOut reports whether a replica counts more ready instances than it lists.
func leavesInstancesOut(g v1alpha1.GatewayStatus) bool {
	var listed int32
	for _, in := range g.Instances {
		if in.Ready {
			listed++
		}
	}
	return g.ReadyInstances > listed
}

// StartAgent says, for a message, how to start an agent of a workload.
func StartAgent(w *discovery.Workload) string {
	if w.AdmitsOnlyMachines() {
		return "meshcon-agent --state-dir DIR on an enrolled machine, or invite one with `meshcon invite " + w.String() + " --instance NAME`"
	}
	return "meshcon-agent --workload " + w.String()
}
