package registrar

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// An entry lists at most this many instances, in this many bytes. The API
// would refuse an object of over 1.5 MiB, and each replica has an entry.
const (
	maxInstances = 100
	maxListBytes = 48 << 10
)

// instances describes a workload's instances on this replica, and counts the ready ones.
func instances(w *discovery.Workload, view *roster.View) (list []v1alpha1.Instance, ready int32) {
	for _, m := range view.Instances {
		in := v1alpha1.Instance{ID: m.Instance, Name: m.Name, Machine: m.Machine, TokenEnding: m.State.TokenEnding}
		if !m.TokenExpires.IsZero() {
			in.TokenExpires = new(metav1.NewTime(m.TokenExpires).Rfc3339Copy()) // as the API stores it
		}
		for _, p := range w.Spec.Ports {
			if slices.Contains(m.Ports, plan.PortOf(p)) {
				in.Ports = append(in.Ports, p.Name)
			}
		}
		switch {
		case m.State.Draining:
			in.Reason = plan.ReasonDraining
		case !m.State.Ready:
			in.Reason = cmp.Or(m.State.Reason, "its app fails the probe")
		case len(w.Spec.Ports) > 0 && len(in.Ports) == 0:
			in.Reason = "it serves none of spec.ports: give its agent " + plan.PortFlag(w.Spec.Ports[0])
		default:
			in.Ready = true
			ready++
		}
		list = append(list, in)
	}
	slices.SortFunc(list, func(a, b v1alpha1.Instance) int { return strings.Compare(a.ID, b.ID) })
	list = list[:min(len(list), maxInstances)]
	size := 0
	for i, in := range list {
		text, _ := json.Marshal(in) // plain data, which always encodes
		size += len(text)
		if size > maxListBytes {
			return list[:i], ready
		}
	}
	return list, ready
}
