package plan

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/discovery/fixture"
)

// withMachine returns a mirror with a workload that has instance Services, and one machine of it.
func withMachine(w *discovery.Workload, machine string) *discovery.Mirror {
	m := discovery.New()
	w.Spec.InstanceServices = true
	m.SetMachine(fixture.Key("shop/"+machine), &discovery.Machine{Meta: fixture.Meta("shop/" + machine), Workload: w.Key})
	m.SetWorkload(w.Key, w)
	return m
}

func TestAMachinesServiceInheritsItsWorkloadsRulesButNotItsLabels(t *testing.T) {
	db := fixture.Member("shop/db", fixture.Declared("pg", 5432))
	db.Spec.AllowFrom, db.Spec.Labels, db.Consent.RemoteCallers = []string{"pay"}, map[string]string{"role": "primary"}, "ci"
	machine := "db-" + strings.Repeat("0", 60)
	m := withMachine(db, machine)
	own := m.InstanceOf(db.Key, machine)
	if problems := validation.IsValidLabelValue(own.Name); len(problems) > 0 {
		t.Errorf("%s: %v", own.Name, problems)
	}

	ownSvc := discovery.TrimService(NewService(own, fixture.Addrs("10.0.0.1")))
	sharedSvc := discovery.TrimService(NewService(db, fixture.Addrs("10.0.0.1")))
	if ownSvc.Name != machine || ownSvc.Consent.RemoteCallers != "ci" || own.Spec.AllowFrom[0] != "pay" || !ServiceInShape(ownSvc, own) {
		t.Errorf("the machine has %+v and %+v", own, ownSvc)
	}
	if !ownSvc.Selects(own) || ownSvc.Selects(db) || sharedSvc.Selects(own) || own.EntryLabels().Has("role") {
		t.Errorf("the selectors %v and %v meet the labels %v and %v", ownSvc.Selector, sharedSvc.Selector, own.EntryLabels(), db.EntryLabels())
	}

	m.SetWorkload(db.Key, fixture.Edited(db, func(w *discovery.Workload) { w.Generation, w.Spec.InstanceServices = w.Generation+1, false }))
	if left := m.WorkloadsAndInstances(); len(left) != 1 {
		t.Errorf("without instanceServices there are %d workloads", len(left))
	}
}

func TestAMachinesServiceIsNeverShared(t *testing.T) {
	pg := fixture.Declared("pg", 5432)
	db := fixture.Workload("shop/db", pg)
	m := withMachine(db, "db-0")
	own := m.InstanceOf(db.Key, "db-0")
	if _, problem := Bind(own, fixture.Accepting("db, db-0, "+own.Name, fixture.TCPPort("pg", 5432))); problem == nil {
		t.Error("a machine joins an existing Service")
	}

	rival := fixture.Workload("shop/db-0", pg)
	svc := discovery.TrimService(NewService(own, fixture.Addrs("10.0.0.1")))
	svc.Consent.Accept = rival.Name
	if _, problem := Bind(rival, svc); problem == nil {
		t.Error("a workload joins a machine's Service")
	}
	m.SetWorkload(rival.Key, rival)
	if InstanceProblem(m, own) == nil {
		t.Error("a machine takes the name that a workload asks for")
	}
}

func TestARemoteWorkloadKeepsANameThatAMachineWouldHave(t *testing.T) {
	db := fixture.Workload("shop/db", fixture.Declared("pg", 5432))
	m := withMachine(db, "db-0")
	namesake := fixture.Workload("shop/" + m.InstanceOf(db.Key, "db-0").Name)
	svc := discovery.TrimService(NewService(m.InstanceOf(db.Key, "db-0"), fixture.Addrs("10.0.0.1")))
	namesake.Spec.ServiceName, namesake.Spec.Ports = svc.Name, db.Spec.Ports
	m.SetWorkload(namesake.Key, namesake)
	if _, problem := Bind(namesake, svc); problem == nil || len(Users(m, svc)) > 0 {
		t.Error("it has inherited the machine's Service")
	}
	m.SetWorkload(db.Key, db)
	if m.InstanceOf(db.Key, "db-0") != nil || m.Workload(namesake.Key) != namesake {
		t.Errorf("the name is that of %+v", m.Workload(namesake.Key))
	}
	m.SetWorkload(namesake.Key, nil)
	if m.InstanceOf(db.Key, "db-0") == nil || m.InstanceOf(namesake.Key, "db-0") != nil {
		t.Error("the machine has not got the name back for its own workload alone")
	}
}
