package plan

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// Users returns the workloads that back a Service of ours. The first gives it its shape: that
// is its owner or, once the owner has gone, the first by name of those that it accepts.
func Users(m *discovery.Mirror, svc *discovery.Service) []*discovery.Workload {
	var owner, others []*discovery.Workload
	for _, w := range m.WorkloadsOf(svc.Key) {
		if len(w.Spec.Ports) > 0 && owns(w, svc) {
			owner = append(owner, w)
		} else if b, _ := Bind(w, svc); b.Joined && !b.ByEntry {
			others = append(others, w)
		}
	}
	slices.SortFunc(others, func(a, b *discovery.Workload) int { return cmp.Compare(a.Name, b.Name) })
	return append(owner, others...)
}

// Claimed reports whether someone has made a Service of ours their own. They have either applied
// a manifest over it, or given it a selector and let its workload join, as they would for any
// Service of theirs. Any other edit is undone.
func Claimed(svc *discovery.Service) bool {
	ownSelector := len(svc.Selector) == 0 || len(svc.Selector) == 1 && svc.Selector.Has(v1alpha1.LabelWorkload)
	return svc.Applied || !ownSelector && svc.Owner.Name != "" && svc.Consent.Accepts(svc.Owner.Name)
}

// YieldService gives a [Claimed] Service up, and takes out what only meshcon had put in it.
// The users are those that [Users] returns.
func YieldService(svc *corev1.Service, users []*discovery.Workload) {
	unchanged := len(users) > 0 && ServiceInShape(discovery.TrimService(svc), users[0], users[1:]...)
	manifest := appliedManifest(svc)
	svc.OwnerReferences = slices.DeleteFunc(svc.OwnerReferences, discovery.IsWorkload)
	delete(svc.Labels, v1alpha1.LabelWorkload)
	if svc.Labels[LabelManagedBy] == v1alpha1.ManagedBy {
		delete(svc.Labels, LabelManagedBy)
	}

	if unchanged {
		// The manifest describes the workload's own Service, so its traffic goes on.
		accept := svc.Annotations[v1alpha1.AnnotationAccept]
		if !users[0].InMesh() && !(discovery.Consent{Accept: accept}).Accepts(users[0].Name) {
			annotate(&svc.ObjectMeta, v1alpha1.AnnotationAccept, strings.TrimPrefix(accept+", "+users[0].Name, ", "))
		}
		return
	}
	if manifest == nil {
		return
	}
	for _, key := range []string{v1alpha1.AnnotationRemoteCallers, v1alpha1.AnnotationExpose} {
		annotate(&svc.ObjectMeta, key, manifest.Annotations[key])
	}
	if manifest.Spec.Selector[v1alpha1.LabelWorkload] == "" {
		delete(svc.Spec.Selector, v1alpha1.LabelWorkload)
	}
	if len(manifest.Spec.Ports) > 0 {
		svc.Spec.Ports = slices.DeleteFunc(svc.Spec.Ports, func(have corev1.ServicePort) bool {
			return !slices.ContainsFunc(manifest.Spec.Ports, func(p corev1.ServicePort) bool {
				return p.Port == have.Port && cmp.Or(p.Protocol, corev1.ProtocolTCP) == have.Protocol
			})
		})
	}
}

// appliedManifest returns what someone applied to a Service, on either side, or nil if that is not known.
func appliedManifest(svc *corev1.Service) *corev1.Service {
	texts := [][]byte{[]byte(svc.Annotations[corev1.LastAppliedConfigAnnotation])}
	for _, entry := range svc.ManagedFields {
		if entry.Operation != metav1.ManagedFieldsOperationApply {
			continue
		}
		if fields, err := applycore.ExtractService(svc, entry.Manager); err == nil {
			text, _ := json.Marshal(fields) // plain data, which always encodes
			texts = append(texts, text)
		}
	}
	for _, text := range texts {
		var manifest corev1.Service
		if json.Unmarshal(text, &manifest) == nil && len(manifest.Spec.Ports)+len(manifest.Spec.Selector) > 0 {
			return &manifest
		}
	}
	return nil
}
