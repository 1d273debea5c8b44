package plan

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

func TestEachMachineIsDescribedByItsKeyAndItsAgents(t *testing.T) {
	at := func(hour int) time.Time { return time.Date(2030, 1, 1, hour, 0, 0, 0, time.UTC) }
	now := at(12)
	machine := func(name, workload string, expires, enrolled, seen int) (m v1alpha1.RemoteInstance) {
		m.Namespace, m.Name, m.Spec.Workload = "shop", name, workload
		m.Spec.Invitation, m.Status.LastSeen = &v1alpha1.Invitation{Expires: metav1.NewTime(at(expires))}, new(metav1.NewTime(at(seen)))
		if enrolled > 0 {
			m.Spec.Key = &v1alpha1.MachineKey{Enrolled: metav1.NewTime(at(enrolled))}
		}
		return m
	}
	list := []v1alpha1.RemoteInstance{
		machine("invited", "db", 13, 0, 5), machine("late", "db", 11, 0, 0), machine("elsewhere", "web", 1, 1, 1),
		machine("off", "db", 1, 1, 5), machine("replaced", "db", 8, 7, 5), machine("restarting", "db", 1, 1, 5), machine("cloned", "db", 1, 1, 5),
	}
	gateways := []v1alpha1.GatewayStatus{
		{Name: "a", Instances: []v1alpha1.Instance{{ID: "1", Machine: "restarting", Reason: ReasonDraining}, {ID: "2", Machine: "restarting"}, {ID: "3", Machine: "cloned"}}},
		{Name: "b", Instances: []v1alpha1.Instance{{ID: "2", Machine: "restarting"}, {ID: "4", Machine: "cloned"}, {ID: "5", Name: "off"}}},
	}
	db := discovery.Key{Namespace: "shop", Name: "db"}
	want := []Machine{
		{Name: "invited", State: MachineInvited, InvitationExpires: at(13)},
		{Name: "late", State: MachineExpired, InvitationExpires: at(11)},
		{Name: "off", State: MachineOffline, Enrolled: at(1), LastSeen: at(5)},
		{Name: "replaced", State: MachineOffline, Enrolled: at(7), LastSeen: at(7)},
		{Name: "restarting", State: MachineOnline, Agents: []string{"2"}, Enrolled: at(1), LastSeen: now},
		{Name: "cloned", State: MachineDuplicated, Agents: []string{"3", "4"}, Enrolled: at(1), LastSeen: now},
	}
	if diff := cmp.Diff(want, Machines(list, db, gateways, now)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	gateways[0].ReadyInstances = 101
	if got := Machines(list, db, gateways, now)[2].State; got != MachineUnknown {
		t.Errorf("a machine that a full list leaves out is %s", got)
	}
}
