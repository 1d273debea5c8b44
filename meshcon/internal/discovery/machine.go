package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// ApplyCRDs is the command that brings the CRDs up to date, which `helm upgrade` does not.
const ApplyCRDs = "kubectl apply --server-side --force-conflicts -f manifests/crds"

// ErrNoMachines is wrapped by each [Mirror.MachineFault].
var ErrNoMachines = errors.New("no machine can enrol or connect")

// Machine is a RemoteInstance.
type Machine struct {
	Meta
	Workload Key
	// Deleting machines, which wait for a finalizer, count as gone.
	Deleting bool
	Spec     v1alpha1.RemoteInstanceSpec
	Status   v1alpha1.RemoteInstanceStatus
}

// TrimMachine returns what the mirror keeps of a RemoteInstance.
func TrimMachine(in *v1alpha1.RemoteInstance) *Machine {
	return &Machine{
		Meta: trimMeta(in), Workload: Key{Namespace: in.Namespace, Name: in.Spec.Workload},
		Deleting: in.DeletionTimestamp != nil, Spec: in.Spec, Status: in.Status,
	}
}

// AdmitsMachines reports whether the workload exists and has the principal {enrolled: true}.
func (w *Workload) AdmitsMachines() bool {
	return w != nil && slices.ContainsFunc(w.Spec.Principals, func(p v1alpha1.Principal) bool { return p.Enrolled })
}

// AdmitsOnlyMachines reports whether that is its only principal, so that no token is of any use.
func (w *Workload) AdmitsOnlyMachines() bool {
	return w.AdmitsMachines() && len(w.Spec.Principals) == 1
}

// Machine returns a RemoteInstance, unless it is being deleted.
func (m *Mirror) Machine(key Key) *Machine { return get(m, &m.machines, key) }

// Machines returns every RemoteInstance.
func (m *Mirror) Machines() []*Machine { return all(m, &m.machines) }

// MachinesIn returns the RemoteInstances of a namespace.
func (m *Mirror) MachinesIn(namespace string) []*Machine {
	return find(m, m.machinesByNamespace, namespace)
}

// MachinesOf returns the RemoteInstances that name a workload, which need not exist.
func (m *Mirror) MachinesOf(workload Key) []*Machine { return find(m, m.machinesByWorkload, workload) }

// SetMachine stores a RemoteInstance, or deletes it if it is nil or being deleted.
func (m *Mirror) SetMachine(key Key, machine *Machine) {
	if machine != nil && machine.Deleting {
		machine = nil
	}
	m.deriving.Lock()
	defer m.deriving.Unlock()
	set(m, &m.machines, key, machine, func(h *Handlers) func(_, _ *Machine) { return h.Machine })
	m.derive(instanceKey(key))
}

// MachineFault says why a namespace's RemoteInstances cannot be read, and what to apply, or
// returns nil. While it is set, a machine that the mirror lacks may yet exist.
func (m *Mirror) MachineFault(namespace string) error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return cmp.Or(m.machineFaults[namespace], m.machineFaults[metav1.NamespaceAll])
}

func (m *Mirror) followMachines(f *feed, ns string) {
	client := &machineLister{mirror: m, namespace: ns, client: f.Client.RemoteInstances(ns), denied: make(chan struct{})}
	follow(f, ns, "RemoteInstances", "", client, &v1alpha1.RemoteInstance{}, TrimMachine, m.SetMachine)
}

// A machineLister notes when the cluster lacks the CRD or the gateway lacks the right, as
// after an upgrade of the image alone. The gateway then serves all else, and keeps trying.
type machineLister struct {
	mirror    *Mirror
	namespace string
	client    kube.Lister[*v1alpha1.RemoteInstanceList]
	denied    chan struct{}
	deny      sync.Once
}

// Denied is closed at the first such failure.
func (l *machineLister) Denied() <-chan struct{} { return l.denied }

func (l *machineLister) List(ctx context.Context, o metav1.ListOptions) (*v1alpha1.RemoteInstanceList, error) {
	list, err := l.client.List(ctx, o)
	return list, l.note(err)
}

func (l *machineLister) Watch(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
	w, err := l.client.Watch(ctx, o)
	return w, l.note(err)
}

func (l *machineLister) note(err error) error {
	var fault error
	switch {
	case apierrors.IsNotFound(err):
		fault = fmt.Errorf("the cluster has no CRD for RemoteInstances, so %w: run `%s`", ErrNoMachines, ApplyCRDs)
	case apierrors.IsForbidden(err):
		fault = fmt.Errorf("the gateway may not watch RemoteInstances, so %w: apply this version's chart or base, which has the right", ErrNoMachines)
	case err != nil:
		return err
	}
	l.mirror.mu.Lock()
	l.mirror.machineFaults[l.namespace] = fault
	l.mirror.mu.Unlock()
	if fault != nil {
		l.deny.Do(func() { close(l.denied) })
	}
	return fault
}
