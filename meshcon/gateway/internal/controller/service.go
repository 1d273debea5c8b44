package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// ensureService creates or repairs a workload's Service, and adds what it finds to seen.
// It never writes to a Service that belongs to someone else.
func (c *controller) ensureService(ctx context.Context, w *discovery.Workload, seen *plan.Observed) (err error) {
	svc := c.Mirror.Service(w.Service())
	missing := c.followService(w, svc, seen)
	if svc != nil && svc.Ours() {
		err = c.reconcileService(ctx, svc)
	}
	seen.Problem = c.forbidden(w)
	if seen.Problem == nil && w.IsInstance() {
		seen.Problem = plan.InstanceProblem(c.Mirror, w)
	}
	if seen.Problem == nil {
		seen.Binding, seen.Problem = plan.Bind(w, svc)
	}
	if seen.Problem != nil || len(w.Spec.Ports) == 0 {
		return err
	}
	switch {
	case svc != nil:
		seen.Unhonoured = plan.UnhonouredInbound(w, svc, c.Self.Addrs)
		seen.NodeLocal = svc.Traffic.InternalLocal && !w.InMesh()
	case missing != nil:
		seen.Binding, seen.Problem = plan.Binding{}, missing
	default:
		err = c.createService(ctx, w)
	}
	if kube.Rejected(err) && !seen.Binding.Joined {
		seen.Problem = &plan.Problem{Reason: v1alpha1.ReasonServiceRejected, Message: err.Error() + ": mend that, and it is tried again"}
	}
	return err
}

// forbidden says why this gateway's settings forbid a workload's spec, or returns nil.
func (c *controller) forbidden(w *discovery.Workload) *plan.Problem {
	if c.Mesh == nil && w.Spec.Registration == v1alpha1.RegistrationWorkloadEntry {
		return &plan.Problem{
			Reason:  v1alpha1.ReasonIstioDisabled,
			Message: "registration WorkloadEntry needs Istio: start the gateway with --istiod, or use registration EndpointSlice",
		}
	}
	if c.Mesh == nil && w.Spec.Routing == v1alpha1.RoutingIstio {
		return &plan.Problem{Reason: v1alpha1.ReasonIstioDisabled, Message: "routing Istio needs Istio: start the gateway with --istiod, or remove spec.routing"}
	}
	return c.Permit(w)
}

func (c *controller) createService(ctx context.Context, w *discovery.Workload) error {
	_, err := c.Client.CoreV1().Services(w.Namespace).Create(ctx, plan.NewService(w, c.Self.Addrs), metav1.CreateOptions{FieldManager: kube.FieldManager})
	if err != nil {
		return fmt.Errorf("creating Service %s: %w", w.Service(), err)
	}
	c.event(w, corev1.EventTypeNormal, "ServiceCreated", "created Service "+w.Service().String())
	return nil
}

// leaveServices reconciles the Services that a workload, which may be nil, owns and no longer asks for.
func (c *controller) leaveServices(ctx context.Context, key discovery.Key, w *discovery.Workload) (err error) {
	for _, svc := range c.Mirror.ServicesOwnedBy(key) {
		if w == nil || svc.Key != w.Service() {
			err = errors.Join(err, c.reconcileService(ctx, svc))
		}
	}
	return err
}

// reconcileService makes a Service of ours match the workloads that back it. It deletes the
// Service if there are none, and gives it up if a user has applied their own manifest over it.
func (c *controller) reconcileService(ctx context.Context, svc *discovery.Service) error {
	users, claimed := plan.Users(c.Mirror, svc), plan.Claimed(svc)
	switch {
	case claimed:
	case len(users) == 0:
		return c.deleteService(ctx, svc)
	case plan.ServiceInShape(svc, users[0], users[1:]...):
		return nil
	case svc.Owner.Name != "" && svc.Owner.Name != users[0].Name:
		live, err := c.readWorkload(ctx, svc.Namespace, svc.Owner)
		if err != nil || live != nil && !live.Deleting && !live.SameSpec(c.Mirror.Workload(live.Key)) {
			return err // the mirror lags, and its next change queues this workload again
		}
	}

	// The mirror lacks other people's fields, so the write starts from the whole object.
	services := c.Client.CoreV1().Services(svc.Namespace)
	whole, err := services.Get(ctx, svc.Name, metav1.GetOptions{})
	if err != nil || whole.ResourceVersion != svc.ResourceVersion {
		return kube.IgnoreNotFound(err) // here too the mirror lags
	}
	reason, message := "ServiceUpdated", "made Service "+svc.String()+" match the spec"
	if claimed {
		reason, message = "ServiceYielded", "gave up Service "+svc.String()+", since someone has applied their own over it"
		plan.YieldService(whole, users)
	} else {
		plan.ShapeService(whole, users[0], users[1:]...)
	}
	if _, err := services.Update(ctx, whole, metav1.UpdateOptions{FieldManager: kube.FieldManager}); err != nil {
		return fmt.Errorf("updating Service %s: %w", svc.Key, err)
	}
	if len(users) > 0 {
		c.event(users[0], corev1.EventTypeNormal, reason, message)
	}
	return nil
}

// deleteService first reads its owners from the API server, since the mirror may lag and
// a ClusterIP cannot be recovered. A workload that is being deleted may also be about to orphan the Service.
func (c *controller) deleteService(ctx context.Context, svc *discovery.Service) error {
	for _, owner := range owners(svc) {
		live, err := c.readWorkload(ctx, svc.Namespace, owner)
		if err != nil || live != nil && !live.SameSpec(c.Mirror.Workload(live.Key)) {
			return err
		}
	}
	// The mirror is now known to be current, and may have changed during those reads.
	if len(plan.Users(c.Mirror, svc)) > 0 {
		return nil
	}
	if err := kube.IgnoreNotFound(c.Client.CoreV1().Services(svc.Namespace).Delete(ctx, svc.Name, svc.IfUnchanged())); err != nil {
		return fmt.Errorf("deleting Service %s: %w", svc.Key, err)
	}
	return nil
}

func owners(svc *discovery.Service) []discovery.Owner {
	if svc.Owner.Name == "" {
		return svc.Sharers
	}
	return append(slices.Clip(svc.Sharers), svc.Owner)
}

// readWorkload asks the API server, and not the mirror. It returns nil if there is no such workload.
func (c *controller) readWorkload(ctx context.Context, namespace string, owner discovery.Owner) (*discovery.Workload, error) {
	if owner.Machine != "" {
		return c.readInstance(ctx, namespace, owner.Machine)
	}
	live, err := c.Client.RemoteWorkloads(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading RemoteWorkload %s/%s: %w", namespace, owner.Name, err)
	}
	return discovery.TrimWorkload(live), nil
}

func (c *controller) readInstance(ctx context.Context, namespace, name string) (*discovery.Workload, error) {
	live, err := c.Client.RemoteInstances(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading RemoteInstance %s/%s: %w", namespace, name, err)
	}
	w, err := c.readWorkload(ctx, namespace, discovery.Owner{Name: live.Spec.Workload})
	return discovery.InstanceWorkload(w, discovery.TrimMachine(live)), err
}
