package discovery

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// LabelManagedBy is the conventional label that names an object's manager.
const LabelManagedBy = "app.kubernetes.io/managed-by"

// IsWorkload reports whether an owner is a workload.
func IsWorkload(ref metav1.OwnerReference) bool { return ownerIn(ref) != Owner{} }

func ownerIn(ref metav1.OwnerReference) Owner {
	switch {
	case !strings.HasPrefix(ref.APIVersion, v1alpha1.SchemeGroupVersion.Group+"/"):
	case ref.Kind == "RemoteWorkload":
		return Owner{Name: ref.Name, UID: ref.UID}
	case ref.Kind == "RemoteInstance" && ref.Controller != nil && *ref.Controller:
		return Owner{Name: instanceKey(Key{Name: ref.Name}).Name, UID: ref.UID, Machine: ref.Name}
	}
	return Owner{}
}

// OwnerOf returns the workload that controls an object.
func OwnerOf(in metav1.Object) Owner {
	if ref := metav1.GetControllerOfNoCopy(in); ref != nil {
		return ownerIn(*ref)
	}
	return Owner{}
}

// trimSharers reads only objects with our label, since a user may make a workload the owner of their own.
func trimSharers(in metav1.Object) (sharers []Owner) {
	if in.GetLabels()[LabelManagedBy] != v1alpha1.ManagedBy && OwnerOf(in) == (Owner{}) {
		return nil
	}
	for _, ref := range in.GetOwnerReferences() {
		if IsWorkload(ref) && (ref.Controller == nil || !*ref.Controller) {
			sharers = append(sharers, Owner{Name: ref.Name, UID: ref.UID})
		}
	}
	return sharers
}

// Ours reports whether meshcon made the Service for callers of a workload to name.
func (s *Service) Ours() bool { return !s.IsEntry() && (s.Owner != Owner{} || len(s.Sharers) > 0) }

func (s *Service) owners() []Key {
	if !s.Ours() {
		return nil
	}
	keys := keyIn(s.Namespace, s.Owner.Name)
	for _, sharer := range s.Sharers {
		keys = append(keys, Key{Namespace: s.Namespace, Name: sharer.Name})
	}
	return keys
}
