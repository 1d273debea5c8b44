package e2e

import (
	"slices"
	"syscall"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// endpointOf returns "ready", "terminating" or "none", for a replica's endpoints of a Service in shop.
func (w *world) endpointOf(r *lab.Replica, service string) string {
	all := w.Slices(w.shop, service)
	i := slices.IndexFunc(all, func(s discoveryv1.EndpointSlice) bool { return s.Labels[v1alpha1.LabelGateway] == r.Name })
	switch {
	case i < 0:
		return "none"
	case *all[i].Endpoints[0].Conditions.Ready:
		return "ready"
	}
	return "terminating"
}

func TestADrainingReplicaStaysReadyUntilAnotherPublishesTheWorkload(t *testing.T) {
	const handover = 30 * time.Second // with the chart's --drain-timeout
	w := newWorld(t)
	old := w.replica
	for _, name := range []string{"slow", "pinned"} {
		w.Workload(w.shop, name, httpPort)
	}
	w.instance("pinned", "pinned") // it knows only the old replica
	next := w.gateway.StartReplica()
	vm := w.machine() // it cannot reach the next one yet
	vm.Nft("table inet slow { chain input { type filter hook prerouting priority -300; ip saddr " + next.Pod.IP.String() + " drop; }; }")
	vm.start(w.shop, "slow", "--port", "http="+vm.App("slow").Addr)
	web, slow := w.Pod(w.shop, "web"), w.WaitEndpoints(w.shop, "slow", 1)[0]
	w.WaitEndpoints(w.shop, "pinned", 1)

	began := time.Now()
	old.Pod.Terminate()
	old.Signal(syscall.SIGTERM)
	w.Consistently(2*time.Second, "its endpoint", func() error {
		w.tally(1, web.Call, slow)
		return lab.Is(w.endpointOf(old, "slow"), "ready")
	})
	vm.Nft("delete table inet slow")
	w.Eventually("the handover", func() error {
		if len(w.Endpoints(w.shop, "slow", discoveryv1.AddressTypeIPv4)) == 0 {
			t.Fatal("no endpoint is ready")
		}
		return lab.Is(w.endpointOf(old, "slow"), "terminating")
	})
	w.Must(lab.Is(w.endpointOf(old, "pinned"), "ready"))

	w.Eventually("the bound", func() error { return lab.Is(w.endpointOf(old, "pinned"), "terminating") })
	if took := time.Since(began); took < handover || took > handover+3*time.Second {
		t.Errorf("a workload with no other replica turned terminating after %v", took)
	}
	w.Must(lab.Is(old.Wait(), 0))
}
