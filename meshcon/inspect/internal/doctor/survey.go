package doctor

import (
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// Survey names the workloads of a namespace, or of all, that are not ready.
func (d *Doctor) Survey(ctx context.Context, namespace string) {
	subject := "Workloads in namespace " + namespace
	if namespace == metav1.NamespaceAll {
		subject = "Workloads in all namespaces"
	}
	list, err := d.client.RemoteWorkloads(namespace).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return // CheckInstall has reported the CRD
	} else if err != nil {
		d.record(subject, "ready", unread("RemoteWorkloads", err))
		return
	}
	if len(list.Items) == 0 {
		d.record(subject, "ready", ok("there is none"))
		return
	}
	var problems []Finding
	var workloads []*discovery.Workload
	for i := range list.Items {
		// A laptop or a job is often away, so this is no failure.
		w := discovery.TrimWorkload(&list.Items[i])
		workloads = append(workloads, w)
		if r := d.readiness(w); !r.Ready {
			problems = append(problems, warning("%s is not ready: %s", w.Key, r.Reason).fix("meshcon doctor %s", w.Key))
		}
	}
	d.record(subject, "ready", orElse(problems, ok("%d of %[1]d ready", len(list.Items)))...)
	d.surveyMachines(ctx, subject, namespace, workloads)
}

// SurveyOthers sums up the workloads outside a namespace, for someone who did not choose that one.
func (d *Doctor) SurveyOthers(ctx context.Context, namespace string) {
	const subject = "Workloads in other namespaces"
	list, err := d.client.RemoteWorkloads(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return
	} else if err != nil {
		d.record(subject, "ready", unread("RemoteWorkloads in all namespaces (-A)", err))
		return
	}
	others := slices.DeleteFunc(list.Items, func(w v1alpha1.RemoteWorkload) bool { return w.Namespace == namespace })
	var down []string
	for i := range others {
		if w := discovery.TrimWorkload(&others[i]); !d.readiness(w).Ready {
			down = append(down, w.String())
		}
	}
	switch {
	case len(down) > 0:
		d.record(subject, "ready", warning("%d of %d not ready: %s", len(down), len(others), some(down)).fix("meshcon doctor -A"))
	case len(others) > 0:
		d.record(subject, "ready", ok("%d of %[1]d ready", len(others)))
	}
}

func (d *Doctor) readiness(w *discovery.Workload) plan.Readiness {
	if d.settings.leavesOut(w.Namespace) {
		return plan.ReadinessOf(w, nil) // another gateway may serve it
	}
	return plan.ReadinessOf(w, d.replicas)
}

// mostNames keeps the report of a large fleet readable.
const mostNames = 5

func some(names []string) string {
	if len(names) > mostNames {
		return strings.Join(names[:mostNames], ", ") + ", ..."
	}
	return strings.Join(names, ", ")
}
