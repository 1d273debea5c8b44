package inspect

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// workloadSummary is a row of the table, and the head of the detail.
type workloadSummary struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Created   time.Time `json:"created"`
	// Ready, Reason and Message are the Ready condition, unless that is out of date.
	Ready bool `json:"ready"`
	// Unconfirmed is set if the caller cannot see whether the gateway that wrote Ready still runs.
	Unconfirmed    bool                  `json:"unconfirmed,omitempty"`
	Reason         string                `json:"reason"`
	Message        string                `json:"message"`
	ReadyInstances int32                 `json:"readyInstances"`
	Instances      []plan.Instance       `json:"instances"`
	Machines       []plan.Machine        `json:"machines,omitempty"`
	Service        string                `json:"service,omitempty"`
	Ports          []v1alpha1.Port       `json:"ports,omitempty"`
	Registration   v1alpha1.Registration `json:"registration"`
}

func listWorkloads(ctx context.Context, o Options) ([]v1alpha1.RemoteWorkload, error) {
	client, err := o.client()
	if err != nil {
		return nil, err
	}
	if err := reachable(ctx, client); err != nil {
		return nil, err
	}
	list, err := client.RemoteWorkloads(o.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing RemoteWorkloads: %w", kube.Explain(err))
	}
	return list.Items, nil
}

// Names returns the names of the RemoteWorkloads, for a shell to complete.
func Names(ctx context.Context, o Options) (names []types.NamespacedName, err error) {
	workloads, err := listWorkloads(ctx, o)
	for _, w := range workloads {
		names = append(names, types.NamespacedName{Namespace: w.Namespace, Name: w.Name})
	}
	return names, err
}

// Status writes a table of the RemoteWorkloads, and one of their machines.
func Status(ctx context.Context, o Options) error {
	workloads, err := listWorkloads(ctx, o)
	if err != nil {
		return err
	}
	trimmed := make([]*discovery.Workload, len(workloads))
	for i := range workloads {
		trimmed[i] = discovery.TrimWorkload(&workloads[i])
	}
	running, err := o.runningReplicas(ctx, trimmed...)
	if err != nil {
		return err
	}
	machines := o.listMachines(ctx, o.Namespace, trimmed...)
	summaries := make([]workloadSummary, len(workloads))
	for i := range workloads {
		summaries[i] = summarize(&workloads[i], machines, running)
	}
	switch {
	case o.JSON:
		return writeJSON(o.Out, summaries)
	case len(summaries) > 0:
		return cmp.Or(writeTable(o.Out, statusRows(summaries, o.Namespace == "")), writeMachines(o.Out, summaries...))
	case o.Namespace == "":
		_, err = fmt.Fprintln(o.Out, "No RemoteWorkloads in any namespace.")
	default:
		_, err = fmt.Fprintf(o.Out, "No RemoteWorkloads in namespace %s. Use -A to look in all.\n", o.Namespace)
	}
	return err
}

func summarize(object *v1alpha1.RemoteWorkload, machines []v1alpha1.RemoteInstance, running []string) workloadSummary {
	w := discovery.TrimWorkload(object)
	r := plan.ReadinessOf(w, running)
	s := workloadSummary{
		Namespace: w.Namespace, Name: w.Name, Created: object.CreationTimestamp.UTC(),
		Ready: r.Ready, Unconfirmed: r.Ready && running == nil, Reason: r.Reason, Message: r.Message,
		ReadyInstances: r.ReadyInstances, Instances: plan.Instances(r.Gateways),
		Machines: plan.Machines(machines, w.Key, r.Gateways, time.Now()),
		Ports:    w.Spec.Ports, Registration: w.Spec.Registration,
	}
	if len(s.Ports) > 0 {
		s.Service = w.Service().Name
	}
	return s
}

func statusRows(summaries []workloadSummary, withNamespace bool) [][]string {
	rows := [][]string{{"NAMESPACE", "NAME", "READY", "STATUS", "SERVICE", "PORTS", "REGISTRATION", "AGE", "EXPIRES"}}
	for _, s := range summaries {
		ready := fmt.Sprintf("%d/%d", s.ReadyInstances, max(len(s.Instances), int(s.ReadyInstances)))
		rows = append(rows, []string{s.Namespace, s.Name, ready, s.Reason, orNone(s.Service), portList(s.Ports), string(s.Registration), age(s.Created), timeLeft(s.Instances)})
	}
	if !withNamespace {
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	return rows
}

// timeLeft says how long it is until the first instance's credential ends.
func timeLeft(instances []plan.Instance) string {
	if len(instances) == 0 {
		return orNone("")
	}
	return cmp.Or(plan.FirstToExpire(instances), &instances[0]).TimeLeft()
}

func portList(ports []v1alpha1.Port) string {
	return joined(ports, ",", func(p v1alpha1.Port) string {
		text := p.Name + ":" + strconv.Itoa(int(p.Port))
		if p.Protocol == v1alpha1.ProtocolUDP {
			text += "/UDP"
		}
		return text
	})
}

func joined[T any](items []T, separator string, text func(T) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return orNone(strings.Join(texts, separator))
}

func orNone(text string) string { return cmp.Or(text, "<none>") }

func age(since time.Time) string { return duration.HumanDuration(max(time.Since(since), 0)) }
