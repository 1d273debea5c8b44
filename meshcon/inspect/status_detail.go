package inspect

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

type workloadDetail struct {
	workloadSummary

	Spec        v1alpha1.RemoteWorkloadSpec `json:"spec"`
	Conditions  []metav1.Condition          `json:"conditions,omitempty"`
	LastRefusal *v1alpha1.Refusal           `json:"lastRefusal,omitempty"`
	CloudRun    *v1alpha1.CloudRunAnswer    `json:"cloudRun,omitempty"`
}

// Describe writes the detail of one RemoteWorkload.
func Describe(ctx context.Context, o Options, workload types.NamespacedName) error {
	client, err := o.client()
	if err != nil {
		return err
	}
	if err := reachable(ctx, client); err != nil {
		return err
	}
	w, err := client.RemoteWorkloads(workload.Namespace).Get(ctx, workload.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("there is no RemoteWorkload %s: `meshcon status -A` lists them", workload)
	} else if err != nil {
		return fmt.Errorf("reading RemoteWorkload %s: %w", workload, err)
	}
	running, err := o.runningReplicas(ctx, discovery.TrimWorkload(w))
	if err != nil {
		return err
	}
	machines := o.listMachines(ctx, w.Namespace, discovery.TrimWorkload(w))
	d := workloadDetail{
		workloadSummary: summarize(w, machines, running), Spec: w.Spec, Conditions: w.Status.Conditions,
		LastRefusal: plan.LastRefusal(w.Status.Gateways), CloudRun: plan.LastCloudRunAnswer(w.Status.Gateways),
	}
	d.markOutdated()
	if o.JSON {
		return writeJSON(o.Out, d)
	}
	if err := cmp.Or(writeTable(o.Out, d.fields()), writeMachines(o.Out, d.workloadSummary)); err != nil || len(d.Instances) == 0 {
		return err
	}
	rows := [][]string{{}, {"INSTANCE", "ID", "READY", "PORTS", "REPLICAS", "EXPIRES", "REASON"}}
	for _, in := range d.Instances {
		rows = append(rows, []string{
			in.Name, in.ID, strconv.FormatBool(in.Ready), orNone(strings.Join(in.Ports, ",")), strings.Join(in.Replicas, ","), expiryText(in), in.Reason,
		})
	}
	return writeTable(o.Out, rows)
}

func expiryText(in plan.Instance) string {
	if in.TokenEnding {
		return in.Expiry() + ", not renewed"
	}
	return in.Expiry()
}

// markOutdated makes each condition Unknown if no gateway stands behind it, so that none contradicts the summary.
func (d workloadDetail) markOutdated() {
	if !plan.Outdated(d.Reason) {
		return
	}
	for i := range d.Conditions {
		if c := &d.Conditions[i]; c.Reason != d.Reason { // else the gateway has said the same
			c.Status, c.Reason, c.Message = metav1.ConditionUnknown, d.Reason, d.Message
		}
	}
}

func (d workloadDetail) fields() [][]string {
	callers := "any"
	if d.Spec.AllowFrom != nil {
		callers = orNone(strings.Join(d.Spec.AllowFrom, ", "))
	}
	rows := [][]string{
		{"Workload:", d.Namespace + "/" + d.Name},
		{"Age:", age(d.Created)},
		{"Status:", d.Reason + ": " + d.Message},
		{"Service:", orNone(d.Service)},
		{"Ports:", portList(d.Ports)},
		{"Registration:", string(d.Registration)},
		{"Principals:", joined(d.Spec.Principals, "; ", principalText)},
		{"Callers:", callers},
		{"Egress:", joined(d.Spec.Egress, "; ", d.egressText)},
	}
	if c := meta.FindStatusCondition(d.Conditions, v1alpha1.ConditionMesh); c != nil {
		rows = append(rows, []string{"Istio:", c.Reason + ": " + c.Message})
	}
	if run := d.Spec.CloudRun; run != nil {
		answer := "not called yet"
		if a := d.CloudRun; a != nil {
			answer = strings.TrimSuffix(fmt.Sprintf("%s for %s: %s", a.Class, age(a.Time.Time), a.Message), ": ")
		}
		rows = append(rows, []string{"Cloud Run:", fmt.Sprintf("%s (%s)", run.URL, run.Protocol)}, []string{"Last answer:", answer})
	}
	if r := d.LastRefusal; r != nil {
		rows = append(rows, []string{"Last refusal:", fmt.Sprintf("%s ago: %s", age(r.Time.Time), r.Message)})
	}
	return rows
}

func principalText(p v1alpha1.Principal) string {
	switch {
	case p.OIDC != nil:
		return fmt.Sprintf("oidc %s with %s", p.OIDC.Issuer, labels.Set(p.OIDC.Claims))
	case p.Enrolled:
		return "enrolled machines"
	case p.Google != "":
		return "google " + p.Google
	}
	return "serviceAccount " + p.ServiceAccount
}

func (d workloadDetail) egressText(rule v1alpha1.EgressRule) string {
	text := rule.Service + "." + cmp.Or(rule.Namespace, d.Namespace)
	if len(rule.Ports) > 0 {
		text += ":" + joined(rule.Ports, ",", func(port int32) string { return strconv.Itoa(int(port)) })
	}
	return text
}
