package istio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"google.golang.org/protobuf/proto"
	networkingapi "istio.io/api/networking/v1"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/istio/catalog"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// Registered returns the workloads that have an entry or an entry Service, whether or not they still exist.
func (i *Istio) Registered() []discovery.Key {
	keys := i.catalog.Entries()
	for _, entrySvc := range i.cfg.Mirror.EntryServices() {
		keys = append(keys, entrySvc.EntryFor)
	}
	return keys
}

// Register is the leader's step for a workload, which is nil if it is gone: it
// makes the entry Service and the entry what they should be, and adds what it finds to seen.
func (i *Istio) Register(ctx context.Context, key discovery.Key, w *discovery.Workload, seen *plan.Observed) error {
	synced, failure := i.catalog.Synced()
	if w != nil && w.Spec.Registration == v1alpha1.RegistrationWorkloadEntry && failure != nil {
		seen.Problem = cmp.Or(seen.Problem, unavailable(failure))
	}
	if !synced {
		// Whatever is registered stays so, and status must not change for a moment's ignorance.
		seen.Pending = failure == nil && w != nil && (w.InMesh() || i.hasCondition(w))
		return nil
	}
	if have := i.catalog.Entry(key); have != nil && applied(have) && ownedBy(have) {
		seen.Pending = true
		return i.yieldEntry(ctx, have.DeepCopy())
	}
	if w == nil || !w.InMesh() || seen.Problem != nil && !awaitsService(seen.Problem) {
		if w != nil && seen.Problem == nil {
			i.describe(w, seen)
		}
		return i.unregister(ctx, key)
	}

	i.describe(w, seen)
	want := plan.WantedEntryService(i.cfg.Mirror, i.cfg.Home, w)
	services := plan.EntryServicesOf(i.cfg.Mirror, key, want.Namespace)
	step := i.step(w, services, seen.Slices)
	var errEntry, errFormer error
	if step.Use == nil {
		// Ambient counts every entry as healthy, so this must not wait for the entry Service's write.
		errEntry = i.deleteEntry(ctx, key)
	}
	errWanted := i.ensureEntryService(ctx, want, services.Wanted)
	if step.Use != nil {
		errEntry = i.ensureEntry(ctx, newEntry(w, want.Entry, step.Use.ClusterIPs[0], step.Weight))
	}
	if former := services.Former; step.DropFormer && errEntry == nil {
		errFormer = i.deleteEntryService(ctx, former)
	} else if former != nil {
		errFormer = i.ensureEntryService(ctx, want.In(former.Namespace, i.cfg.Home), former)
	}
	seen.Unregistered = i.catalog.Entry(key) == nil

	err := errors.Join(errEntry, errWanted, errFormer)
	switch {
	case errors.Is(err, catalog.ErrNoCRDs):
		seen.Problem = unavailable(catalog.ErrNoCRDs)
	case refused(errEntry) || refused(errWanted) && services.Former == nil:
		seen.Problem = &plan.Problem{Reason: v1alpha1.ReasonEntryRejected, Message: err.Error() + ": mend that, and it is tried again"}
	case refused(errWanted) && (seen.Mesh == nil || seen.Mesh.Status == metav1.ConditionTrue):
		seen.Mesh = &metav1.Condition{
			Type: v1alpha1.ConditionMesh, Status: metav1.ConditionFalse, Reason: v1alpha1.ReasonEntryRejected,
			Message: fmt.Sprintf("%v: mend that, and it is tried again. Until then Service %s serves in its place", errWanted, services.Former.Key),
		}
	}
	return err
}

// refused reports whether a write will fail until someone mends its cause.
func refused(err error) bool { return errors.Is(err, errForeignEntry) || kube.Rejected(err) }

// awaitsService reports whether all that is wrong is that the Service is not there. The entry Service is kept meanwhile.
func awaitsService(p *plan.Problem) bool {
	return p.Reason == v1alpha1.ReasonServiceRejected || p.Reason == v1alpha1.ReasonServiceMissing
}

func unavailable(err error) *plan.Problem {
	return &plan.Problem{Reason: v1alpha1.ReasonIstioUnavailable, Message: err.Error()}
}

// unregister removes the entry first, so that callers are never led to an address that is gone.
func (i *Istio) unregister(ctx context.Context, key discovery.Key) error {
	if err := i.deleteEntry(ctx, key); err != nil {
		return err
	}
	i.moves.forget(key)
	var err error
	for _, svc := range i.cfg.Mirror.EntryServicesOf(key) {
		err = errors.Join(err, i.deleteEntryService(ctx, svc))
	}
	return err
}

// newEntry has no network, since the entry Service is in the cluster's own. Istio lets
// metadata.labels override spec.labels, so it has only the one that we find it by.
func newEntry(w *discovery.Workload, entry plan.Entry, address netip.Addr, weight int32) *networkingv1.WorkloadEntry {
	return &networkingv1.WorkloadEntry{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: w.Namespace, Name: w.Name,
			Labels:          map[string]string{v1alpha1.LabelWorkload: w.Name},
			OwnerReferences: []metav1.OwnerReference{plan.OwnerReference(w)},
		},
		Spec: networkingapi.WorkloadEntry{
			Address: address.String(), Ports: entry.Ports, Labels: w.EntryLabels(), Weight: uint32(weight), ServiceAccount: w.Spec.ServiceAccountName,
		},
	}
}

var errForeignEntry = errors.New("someone else's has that name; delete it, or rename the RemoteWorkload")

func (i *Istio) ensureEntry(ctx context.Context, want *networkingv1.WorkloadEntry) error {
	if entryInShape(i.catalog.Entry(discovery.Key{Namespace: want.Namespace, Name: want.Name}), want) {
		return nil
	}
	entries := i.client.NetworkingV1().WorkloadEntries(want.Namespace)
	switch have, err := entries.Get(ctx, want.Name, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
		if _, err = entries.Create(ctx, want, metav1.CreateOptions{FieldManager: kube.FieldManager}); apierrors.IsNotFound(err) {
			return catalog.ErrNoCRDs
		}
		return wrap(err, "creating WorkloadEntry", want.Namespace, want.Name)
	case err == nil && applied(have) && ownedBy(have):
		return i.yieldEntry(ctx, have)
	case err != nil || entryInShape(have, want):
		return wrap(err, "reading WorkloadEntry", want.Namespace, want.Name)
	case !ours(have):
		return wrap(errForeignEntry, "creating WorkloadEntry", want.Namespace, want.Name)
	default:
		metav1.SetMetaDataLabel(&have.ObjectMeta, v1alpha1.LabelWorkload, want.Name)
		have.OwnerReferences = want.OwnerReferences
		want.Spec.DeepCopyInto(&have.Spec)
		_, err = entries.Update(ctx, have, metav1.UpdateOptions{FieldManager: kube.FieldManager})
		return wrap(err, "updating WorkloadEntry", want.Namespace, want.Name)
	}
}

func entryInShape(have, want *networkingv1.WorkloadEntry) bool {
	if have == nil {
		return false
	}
	owner := metav1.GetControllerOfNoCopy(have)
	return owner != nil && owner.UID == want.OwnerReferences[0].UID &&
		have.Labels[v1alpha1.LabelWorkload] == want.Name && proto.Equal(&have.Spec, &want.Spec)
}

// ours reports whether we made an entry, and nobody has applied their own over it.
// The label alone does not show that, since a user's entry may have it to be selected.
func ours(e *networkingv1.WorkloadEntry) bool {
	return !applied(e) && (ownedBy(e) || e.Labels[v1alpha1.LabelWorkload] == e.Name && kube.Written(e, kube.FieldManager))
}

func applied(e *networkingv1.WorkloadEntry) bool { return kube.Applied(e, "address") }

// ownedBy reports whether an entry belongs to the workload of its name.
func ownedBy(e *networkingv1.WorkloadEntry) bool { return discovery.OwnerOf(e).Name == e.Name }

// yieldEntry takes our marks off an entry that someone has applied their own over, so that it outlives the workload.
func (i *Istio) yieldEntry(ctx context.Context, e *networkingv1.WorkloadEntry) error {
	e.OwnerReferences = slices.DeleteFunc(e.OwnerReferences, discovery.IsWorkload)
	delete(e.Labels, v1alpha1.LabelWorkload)
	_, err := i.client.NetworkingV1().WorkloadEntries(e.Namespace).Update(ctx, e, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	if err == nil {
		i.changed(discovery.Key{Namespace: e.Namespace, Name: e.Name})
	}
	return wrap(err, "giving up WorkloadEntry", e.Namespace, e.Name)
}

func (i *Istio) deleteEntry(ctx context.Context, key discovery.Key) error {
	have := i.catalog.Entry(key)
	if have == nil || !ours(have) {
		return nil
	}
	unchanged := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &have.UID, ResourceVersion: &have.ResourceVersion}}
	err := i.client.NetworkingV1().WorkloadEntries(key.Namespace).Delete(ctx, key.Name, unchanged)
	return wrap(kube.IgnoreNotFound(err), "deleting WorkloadEntry", key.Namespace, key.Name)
}

func wrap(err error, doing, namespace, name string) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s/%s: %w", doing, namespace, name, err)
}
