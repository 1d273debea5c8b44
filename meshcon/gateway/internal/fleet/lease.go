package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycoordination "k8s.io/client-go/applyconfigurations/coordination/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/wake"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

const leasePrefix = "meshcon-replica-"

// Renew writes this replica's Lease. It must have done so before it publishes anything.
func (f *Fleet) Renew(ctx context.Context) error { return f.renew(ctx, nil) }

func (f *Fleet) renew(ctx context.Context, doubted []string) error {
	addrs := make([]string, len(f.Self.Addrs))
	for i, addr := range f.Self.Addrs {
		addrs[i] = addr.String()
	}
	lease := applycoordination.Lease(leasePrefix+f.Self.Name, f.Namespace).
		WithLabels(map[string]string{v1alpha1.LabelGateway: f.Self.Name, plan.LabelManagedBy: v1alpha1.ManagedBy}).
		WithAnnotations(map[string]string{
			discovery.AnnotationAddresses:     strings.Join(addrs, ","),
			discovery.AnnotationWorkloadPorts: f.WorkloadPorts.String(),
			discovery.AnnotationPeerPort:      strconv.Itoa(int(f.PeerPort)),
			discovery.AnnotationHealthPort:    strconv.Itoa(int(f.HealthPort)),
			discovery.AnnotationDoubts:        strings.Join(doubted, ","),
		}).
		WithSpec(applycoordination.LeaseSpec().WithHolderIdentity(f.Self.Name).
			WithLeaseDurationSeconds(int32(deathAfter.Seconds())).
			WithAcquireTime(metav1.NewMicroTime(f.started)).WithRenewTime(metav1.NowMicro()))
	if _, err := f.leases.Apply(ctx, lease, metav1.ApplyOptions{FieldManager: kube.FieldManager, Force: true}); err != nil {
		return fmt.Errorf("renewing this replica's Lease in namespace %s: %w", f.Namespace, kube.Explain(err))
	}
	return nil
}

// renewAndList reads past every cache: with etcd frozen, caches still answer.
func (f *Fleet) renewAndList(ctx context.Context, doubted []string) (map[string]sighting, error) {
	ctx, cancel := context.WithTimeout(ctx, renewInterval)
	defer cancel()
	if err := f.renew(ctx, doubted); err != nil {
		return nil, err
	}
	list, err := f.leases.List(ctx, metav1.ListOptions{LabelSelector: v1alpha1.LabelGateway})
	if err != nil {
		return nil, fmt.Errorf("listing Leases: %w", err)
	}
	seen := map[string]sighting{}
	for _, lease := range list.Items {
		name := lease.Labels[v1alpha1.LabelGateway]
		// An older gateway writes no acquireTime. Its process had started by its last renewal.
		renewed := cmp.Or(lease.Spec.RenewTime, &metav1.MicroTime{})
		s := sighting{version: lease.ResourceVersion, renewed: renewed.Time, started: cmp.Or(lease.Spec.AcquireTime, renewed).Time}
		if pod := f.Mirror.Pod(discovery.Key{Namespace: f.Namespace, Name: name}); pod != nil && name != f.Self.Name {
			s.down, s.lastEnd = pod.Ended, pod.LastEnd
		}
		seen[name] = s
	}
	return seen, nil
}

func (f *Fleet) leaseChanged(before, after *discovery.Replica) {
	if after == nil {
		if before.Gateway == f.Self.Name { // it was wrongly taken for dead
			wake.Nudge(f.look)
		}
		return
	}
	if f.isDoubtedBy(after) && !f.isDoubtedBy(before) {
		wake.Nudge(f.look)
	}
	if before == nil || !before.Started.Equal(after.Started) {
		wake.Nudge(f.newcomer)
	}
	// The mirror cannot show that a replica is dead, but it shows at once that one is not.
	if before == nil || !before.Renewed.Equal(after.Renewed) {
		f.mu.Lock()
		defer f.mu.Unlock()
		p := f.pulses.of(time.Now(), after.Gateway)
		if p.refuses() && p.version == after.ResourceVersion { // the verdict has already seen this renewal
			return
		}
		*p = pulse{version: after.ResourceVersion, since: time.Now(), renewed: after.Renewed, judgedEnd: p.judgedEnd, contact: p.contact}
	}
}

func (f *Fleet) isDoubtedBy(r *discovery.Replica) bool {
	return r != nil && slices.Contains(r.Doubts, f.Self.Name)
}

// Bury deletes a dead replica's Lease, unless it has been renewed. One that is cut off
// keeps its Lease, by which the others go on asking it and forwarding calls to it.
func (f *Fleet) Bury(ctx context.Context, replica string) error {
	lease := f.Mirror.Replica(discovery.Key{Namespace: f.Namespace, Name: leasePrefix + replica})
	if lease == nil || !f.Dead(replica) || f.CutOff(replica) {
		return nil
	}
	if err := kube.IgnoreNotFound(f.leases.Delete(ctx, lease.Name, lease.IfUnchanged())); err != nil {
		return fmt.Errorf("deleting Lease %s: %w", lease.Key, err)
	}
	return nil
}
