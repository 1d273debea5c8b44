package discovery

import (
	"crypto/sha256"
	"fmt"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

// With spec.instanceServices, the mirror derives an instance workload for each machine of a workload. It has the
// machine's name as its Service, and inherits the rest. So the code that publishes a workload and routes to it serves
// the machine's Service too. An instance workload is no object of the API, has no status, and admits no agent.

// Instance says whose machine an instance workload stands for.
type Instance struct {
	Machine     string
	Workload    Key
	WorkloadUID types.UID
}

// IsInstance reports whether w, which may be nil, is an instance workload.
func (w *Workload) IsInstance() bool { return w != nil && w.Instance.Machine != "" }

// Declared returns the RemoteWorkload that holds w's spec.
func (w *Workload) Declared() Key {
	if w.IsInstance() {
		return w.Instance.Workload
	}
	return w.Key
}

// instanceKey names a machine's instance workload. The name must fit in a label.
func instanceKey(machine Key) Key {
	const suffix = ".instance"
	name := machine.Name
	if room := validation.LabelValueMaxLength - len(suffix); len(name) > room {
		sum := sha256.Sum256([]byte(name))
		name = fmt.Sprintf("%s-%x", name[:room-9], sum[:4])
	}
	return Key{Namespace: machine.Namespace, Name: name + suffix}
}

// InstanceWorkload derives one for a machine of w, which may be nil. It returns nil if the machine is to have no Service.
func InstanceWorkload(w *Workload, machine *Machine) *Workload {
	if w == nil || w.Deleting || w.IsInstance() || !w.Spec.InstanceServices || len(w.Spec.Ports) == 0 {
		return nil
	}
	derived := &Workload{
		Meta: Meta{Key: instanceKey(machine.Key), UID: machine.UID}, Generation: w.Generation, Consent: w.Consent,
		Instance: Instance{Machine: machine.Name, Workload: w.Key, WorkloadUID: w.UID},
	}
	// With spec.labels, its WorkloadEntry would bring a standby the primary's calls.
	derived.Spec.ServiceName, derived.Spec.Ports, derived.Spec.AllowFrom = machine.Name, w.Spec.Ports, w.Spec.AllowFrom
	derived.Spec.Registration, derived.Spec.ServiceAccountName = w.Spec.Registration, w.Spec.ServiceAccountName
	return derived
}

// InstanceOf returns the instance workload of one of a workload's machines.
func (m *Mirror) InstanceOf(workload Key, machine string) *Workload {
	if w := m.Workload(instanceKey(Key{Namespace: workload.Namespace, Name: machine})); w.IsInstance() && w.Declared() == workload {
		return w
	}
	return nil
}

// InstancesOf returns the instance workloads of all of a workload's machines.
func (m *Mirror) InstancesOf(workload Key) (instances []*Workload) {
	for _, machine := range m.MachinesOf(workload) {
		if w := m.InstanceOf(workload, machine.Name); w != nil {
			instances = append(instances, w)
		}
	}
	return instances
}

// Declared is [Workload.Declared] by key. It returns an unknown key as it is.
func (m *Mirror) Declared(workload Key) Key {
	if w := m.Workload(workload); w != nil {
		return w.Declared()
	}
	return workload
}

// derive brings the instance workload of a key up to date, unless a RemoteWorkload has that name. It needs m.deriving.
func (m *Mirror) derive(key Key) {
	var want *Workload
	if machine := latest(find(m, m.machinesByInstance, key)); machine != nil {
		want = InstanceWorkload(m.Workload(machine.Workload), machine)
	}
	if have := m.Workload(key); (have == nil || have.IsInstance()) && !have.SameSpec(want) {
		m.storeWorkload(key, want)
	}
}
