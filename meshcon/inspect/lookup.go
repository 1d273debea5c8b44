package inspect

import (
	"context"
	"fmt"
	"net/netip"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
)

// LookupQuery says what to look up: a name or an address.
type LookupQuery struct {
	// Name is a Pod's or a RemoteWorkload's.
	Name types.NamespacedName
	// Addr is a Pod's IP, a ClusterIP, any other endpoint's, or a gateway
	// replica's. Its port, which may be 0, picks one of a replica's workloads.
	Addr netip.AddrPort
	// Fallback is the namespace to look in if the caller may not read them all.
	Fallback string
	// GatewayNamespace is where the addresses of workloads in an Istio mesh are published.
	GatewayNamespace string
}

// Lookup prints the Pods and remote workloads that a query names, each with its
// readiness and every Service and port that routes to it. Finding none is an error.
func Lookup(ctx context.Context, o Options, q LookupQuery) error {
	m, err := q.read(ctx, o)
	if apierrors.IsForbidden(err) && o.Namespace == "" && q.Fallback != "" {
		o.Namespace = q.Fallback
		if m, err = q.read(ctx, o); err == nil {
			o.note("You may not read every namespace, so this covers only %s.", o.Namespace)
		}
	}
	if err != nil {
		return err
	}

	var found lookupResult
	if q.Addr.IsValid() {
		if found = lookupAddr(m, q.Addr); len(found.Matches) == 0 && found.ClusterIPOf == "" {
			return fmt.Errorf("no Pod, Service or endpoint in %s has the address %s: check it, and that its Pod still runs", o.scope(), q.Addr.Addr())
		}
	} else if found = lookupName(m, q.Name); len(found.Matches) == 0 {
		return fmt.Errorf("there is no Pod or RemoteWorkload %s: check the name and the namespace", q.Name)
	}
	o.GatewayNamespace = q.GatewayNamespace
	if err := o.judgeWorkloads(ctx, found.Matches); err != nil {
		return err
	}
	if o.JSON {
		return writeJSON(o.Out, found)
	}
	return found.write(o.Out)
}

// judgeWorkloads fills in whether each remote workload among the matches is ready.
func (o Options) judgeWorkloads(ctx context.Context, matches []match) error {
	var workloads []*discovery.Workload
	for _, found := range matches {
		if found.workload != nil {
			workloads = append(workloads, found.workload)
		}
	}
	running, err := o.runningReplicas(ctx, workloads...)
	for i, found := range matches {
		if found.workload != nil {
			r := plan.ReadinessOf(found.workload, running)
			matches[i].Ready, matches[i].Detail = r.Ready, r.Message
		}
	}
	return err
}

// read mirrors what the query needs. Pods are most of a cluster, and a name needs only one.
func (q LookupQuery) read(ctx context.Context, o Options) (*discovery.Mirror, error) {
	client, err := o.client()
	if err != nil {
		return nil, err
	}
	src := discovery.Source{Client: client, Namespaces: o.namespaces(), Kinds: discovery.Routing&^discovery.Replicas | discovery.Machines}
	if o.Namespace == "" {
		src.Home = q.GatewayNamespace
	}
	if q.Addr.IsValid() {
		return snapshot(ctx, src)
	}
	src.Kinds &^= discovery.Pods
	m, err := snapshot(ctx, src)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	switch pod, err := client.CoreV1().Pods(q.Name.Namespace).Get(ctx, q.Name.Name, metav1.GetOptions{}); {
	case err == nil:
		m.SetPod(q.Name, discovery.TrimPod(pod))
	case !apierrors.IsNotFound(err):
		return nil, fmt.Errorf("reading Pod %s: %w", q.Name, err)
	}
	return m, nil
}

// scope names where a command looks, for a message.
func (o Options) scope() string {
	if o.Namespace == "" {
		return "any namespace"
	}
	return "namespace " + o.Namespace
}
