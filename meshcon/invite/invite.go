// Package invite makes the invitations by which machines enrol. It uses the Kubernetes API only, with the caller's own rights.
package invite

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/invitation"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

const queriesPerSecond = 50

// Options say whom to invite. Errors call a field by the flag of `meshcon invite` that sets it.
type Options struct {
	Cluster          *rest.Config
	GatewayNamespace string
	Workload         types.NamespacedName
	// Instance is the name of the RemoteInstance.
	Instance string
	// Gateways are where the machine dials. With none, it is the address in mesh-env.
	Gateways []string
	Valid    time.Duration
	// Replace evicts the machine that is enrolled under that name, if there is one.
	Replace bool
}

// Result is an invitation, and what making it did.
type Result struct {
	// Line is the invitation. It is a secret, and cannot be had again.
	Line    string
	Expires time.Time
	// Evicted is set if a machine was enrolled under that name, and Superseded if an earlier invitation was still open.
	Evicted, Superseded bool
}

// Create writes the RemoteInstance, and returns its invitation.
func Create(ctx context.Context, o Options) (Result, error) {
	o.Cluster = rest.CopyConfig(o.Cluster)
	o.Cluster.Timeout = kube.RequestTimeout
	client, err := kube.NewClient(o.Cluster, queriesPerSecond)
	if err != nil {
		return Result{}, err
	}
	if err := o.checkWorkload(ctx, client); err != nil {
		return Result{}, err
	}
	membership, err := o.membership(ctx, client)
	if err != nil {
		return Result{}, err
	}
	in := invitation.New(membership)
	// The API keeps whole seconds.
	result := Result{Line: in.Line(), Expires: time.Now().Add(o.Valid + time.Second).Truncate(time.Second)}
	spec := v1alpha1.RemoteInstanceSpec{
		Workload:   o.Workload.Name,
		Invitation: &v1alpha1.Invitation{SecretHash: invitation.Hash(in.Secret), Expires: metav1.NewTime(result.Expires)},
	}
	var before v1alpha1.RemoteInstanceSpec
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err = retry.OnError(retry.DefaultRetry, raced, func() (err error) {
		before, err = o.write(ctx, client, spec)
		return err
	})
	switch {
	case apierrors.IsNotFound(err):
		return Result{}, fmt.Errorf("the cluster has no CRD for RemoteInstances: upgrade the gateway, and run `%s`", discovery.ApplyCRDs)
	case err != nil:
		return Result{}, o.explain(err)
	}
	result.Evicted = before.Key != nil
	result.Superseded = before.Key == nil && before.Invitation != nil && time.Now().Before(before.Invitation.Expires.Time)
	return result, nil
}

func (o Options) checkWorkload(ctx context.Context, client *kube.Client) error {
	w, err := client.RemoteWorkloads(o.Workload.Namespace).Get(ctx, o.Workload.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("there is no RemoteWorkload %s: apply one that has `principals: [{enrolled: true}]`", o.Workload)
	case err != nil:
		return fmt.Errorf("reading RemoteWorkload %s: %w", o.Workload, o.explain(err))
	case !discovery.TrimWorkload(w).AdmitsMachines():
		return fmt.Errorf("%s does not admit enrolled machines: add {enrolled: true} to its spec.principals", o.Workload)
	}
	return nil
}

// membership reads from mesh-env how the machine is to find and recognise the gateway.
func (o Options) membership(ctx context.Context, client *kube.Client) (invitation.Membership, error) {
	m := invitation.Membership{Gateways: o.Gateways, Namespace: o.Workload.Namespace, Workload: o.Workload.Name, Machine: o.Instance}
	found, err := client.CoreV1().ConfigMaps(o.GatewayNamespace).Get(ctx, "mesh-env", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return m, fmt.Errorf("no gateway has run in the namespace %s, since it has no ConfigMap mesh-env: check --gateway-namespace", o.GatewayNamespace)
	} else if err != nil {
		return m, fmt.Errorf("reading ConfigMap %s/mesh-env: %w", o.GatewayNamespace, err)
	}
	env := found.Data
	if watched := env["WATCH_NAMESPACES"]; watched != "" && !slices.Contains(strings.Split(watched, ","), m.Namespace) {
		return m, fmt.Errorf("the gateway in %s watches only %q: add %s to the chart's watchNamespaces", o.GatewayNamespace, watched, m.Namespace)
	}
	if len(m.Gateways) == 0 {
		address := cmp.Or(env["MCON_ADDR"], env["IMCON_ADDR"])
		if address == "" {
			return m, fmt.Errorf("no load balancer of the gateway in %s has an address yet: give the one that the machine can reach, with --gateway", o.GatewayNamespace)
		}
		m.Gateways = []string{address}
	}
	if pin := env["CA_PIN"]; pin != "" {
		m.Roots = []tunnel.Root{{Pin: pin, Name: tunnel.ServerName}}
	} else {
		m.Roots = []tunnel.Root{{Pin: env["CHAIN_PIN"], Name: env["SERVER_NAME"]}}
	}
	return m, nil
}

// write creates or updates the RemoteInstance, and returns the spec that it had.
func (o Options) write(ctx context.Context, client *kube.Client, spec v1alpha1.RemoteInstanceSpec) (before v1alpha1.RemoteInstanceSpec, err error) {
	machines := client.RemoteInstances(o.Workload.Namespace)
	stored, err := machines.Get(ctx, o.Instance, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = machines.Create(ctx, &v1alpha1.RemoteInstance{ObjectMeta: metav1.ObjectMeta{Name: o.Instance}, Spec: spec}, metav1.CreateOptions{})
		return before, err
	} else if err != nil {
		return before, err
	}
	before, name := stored.Spec, o.Workload.Namespace+"/"+o.Instance
	switch {
	case stored.DeletionTimestamp != nil:
		return before, fmt.Errorf("RemoteInstance %s is being deleted, and waits for a finalizer: let it go first", name)
	case o.Replace:
	case before.Workload != spec.Workload:
		return before, fmt.Errorf("RemoteInstance %s belongs to the workload %s: choose another --instance, or take the name with --replace", name, before.Workload)
	case before.Key != nil:
		return before, fmt.Errorf("a machine is already enrolled as %s: choose another --instance, or evict that machine with --replace", name)
	}
	stored.Spec = spec
	_, err = machines.Update(ctx, stored, metav1.UpdateOptions{})
	return before, err
}

func (o Options) explain(err error) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("%w: ask to be bound to the ClusterRole meshcon:%s:invite in the namespace %s", err, o.GatewayNamespace, o.Workload.Namespace)
	}
	return err
}
