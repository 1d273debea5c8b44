package connect

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// The chart's names for the gateway's Service, and for the port that agents dial.
const (
	gatewayService = "meshcon"
	tunnelPortName = "tunnel"
)

// A replica is a ready gateway Pod, and its tunnel port.
type replica struct {
	pod  string
	port int32
}

// A forwarder stands in for a load balancer. Each dial is a port-forward of its own to a replica
// that is ready at that moment, so the agent gets over a crash or a rollout as it always does.
type forwarder struct {
	api       *api
	namespace string

	mu      sync.Mutex
	dialled map[replica]time.Time // only of those that were ready at the last dial
}

func (f *forwarder) dial(ctx context.Context) (net.Conn, error) {
	defer f.api.hangUp()
	conn, err := f.dialNext(ctx)
	if apierrors.IsForbidden(err) {
		if missing := f.api.checkGrants(ctx, []grant{portForwardGrant(f.namespace)}); missing != nil {
			return nil, missing
		}
	}
	return conn, err
}

func (f *forwarder) dialNext(ctx context.Context) (net.Conn, error) {
	// The Pods would tell as much, but also the gateway's arguments and environment.
	list, err := f.api.DiscoveryV1().EndpointSlices(f.namespace).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + gatewayService})
	if err != nil {
		return nil, fmt.Errorf("looking for a replica to port-forward to: %w", err)
	}
	ready := readyReplicas(list.Items)
	if len(ready) == 0 {
		return nil, fmt.Errorf("no replica in the namespace %s is ready: `meshcon doctor` says why", f.namespace)
	}
	to := f.next(ready)
	conn, err := f.api.portForward(ctx, f.namespace, to)
	if err != nil {
		return nil, fmt.Errorf("port-forward to Pod %s/%s: %w", f.namespace, to.pod, err)
	}
	return conn, nil
}

// readyReplicas lists a Pod once for each address family that it has.
func readyReplicas(from []discoveryv1.EndpointSlice) (ready []replica) {
	for _, slice := range from {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return ptr.Deref(p.Name, "") == tunnelPortName && p.Port != nil })
		for _, e := range slice.Endpoints {
			if i >= 0 && e.TargetRef != nil && ptr.Deref(e.Conditions.Ready, true) {
				ready = append(ready, replica{pod: e.TargetRef.Name, port: *slice.Ports[i].Port})
			}
		}
	}
	return ready
}

// next takes the replicas in turn, so the second tunnel finds a second replica at once, and a broken one holds up no other.
func (f *forwarder) next(ready []replica) replica {
	f.mu.Lock()
	defer f.mu.Unlock()
	dialled := map[replica]time.Time{}
	for _, r := range ready {
		dialled[r] = f.dialled[r]
	}
	rand.Shuffle(len(ready), func(i, j int) { ready[i], ready[j] = ready[j], ready[i] })
	next := slices.MinFunc(ready, func(a, b replica) int { return dialled[a].Compare(dialled[b]) })
	dialled[next] = time.Now()
	f.dialled = dialled
	return next
}
