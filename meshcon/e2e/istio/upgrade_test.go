package istio

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/mesh"
)

func (s *scene) startReleasedReplica() *lab.Replica {
	s.t.Helper()
	s.gateway.Bin = s.Release.Bin
	defer func() { s.gateway.Bin = "" }()
	return s.gateway.StartReplica()
}

// keepCalling calls v1 wherever a proxy is told to at that moment, until stop. That returns how often each address answered.
func (s *scene) keepCalling(c mesh.Caller, told func() ([]mesh.Endpoint, error)) (stop func() map[string]int) {
	answers, done := map[string]int{}, make(chan struct{})
	var calls sync.WaitGroup
	calls.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(100 * time.Millisecond):
			}
			endpoints, err := told()
			if err = errors.Join(err, lab.Is(len(endpoints), 1)); err == nil {
				err = c.Reaches("v1", endpoints[0])
				answers[endpoints[0].Addr]++
			}
			if err != nil {
				s.t.Errorf("a call to %+v failed at %s: %v", endpoints, time.Now().Format(time.TimeOnly), err)
				return
			}
		}
	})
	stop = sync.OnceValue(func() map[string]int {
		close(done)
		calls.Wait()
		return answers
	})
	s.t.Cleanup(func() { stop() })
	return stop
}

func TestAnUpgradeMovesTheEntryServiceWithNoFailedCall(t *testing.T) {
	t.Parallel()
	s := newEmptyScene(t)
	old := s.startReleasedReplica()
	s.Workload(s.shop, "hello", httpPort)
	s.agent("hello", "v1", "--gateway", s.gateway.Addr())
	sidecar, ztunnel, cluster := s.Sidecar(s.shop, "web"), s.Ztunnel(s.shop, "cart"), mesh.Cluster(s.shop, "hello", 80, "")
	before := sidecar.WaitApp(cluster, "v1")["v1"]
	hbone := ztunnel.WaitApp(s.shop, "hello", 80, "v1")["v1"]
	s.Eventually("the release's entry address to lead ztunnel to plaintext", func() error {
		endpoints, err := ztunnel.EndpointsAt(netip.MustParseAddrPort(before.Addr))
		return errors.Join(err, lab.Is(slices.ContainsFunc(endpoints, func(e mesh.Endpoint) bool { return len(e.Identities) == 0 }), true))
	})
	exists := func(namespace string) bool {
		_, err := s.Client.CoreV1().Services(namespace).Get(ctx, s.entryService("hello"), metav1.GetOptions{})
		if !apierrors.IsNotFound(err) {
			s.Must(err)
		}
		return err == nil
	}

	stops := []func() map[string]int{
		s.keepCalling(sidecar.Caller, func() ([]mesh.Endpoint, error) { return sidecar.Endpoints(cluster) }),
		s.keepCalling(ztunnel.Caller, func() ([]mesh.Endpoint, error) { return ztunnel.Endpoints(s.shop, "hello", 80) }),
	}
	s.gateway.StartReplica()
	s.Eventually("both replicas to publish it", func() error {
		return lab.Is(len(s.Endpoints(s.gateway.Namespace, s.entryService("hello"), "IPv4")), 4) // two ports each
	})
	s.Must(lab.Is(exists(s.shop), false))

	// At first the namespace has no room for it.
	quotas := s.Client.CoreV1().ResourceQuotas(s.shop)
	s.Apply(s.shop, `{apiVersion: v1, kind: ResourceQuota, metadata: {name: full}, spec: {hard: {services: "1"}}}`)
	_, err := quotas.Patch(ctx, "full", types.MergePatchType, []byte(`{"status": {"hard": {"services": "1"}, "used": {"services": "1"}}}`), metav1.PatchOptions{}, "status")
	s.Must(err)
	s.Must(lab.Is(old.Evict(), 0))
	s.waitReason("hello", "Mesh", "EntryRejected", "exceeded quota")
	s.WaitCondition(s.shop, "hello", "Ready", true)
	s.Must(quotas.Delete(ctx, "full", metav1.DeleteOptions{}))

	open := []net.Conn{s.open(sidecar.Caller, before), s.open(ztunnel.Caller, hbone)}
	const patience = 3 * time.Minute
	for _, conn := range open {
		s.Must(conn.SetDeadline(time.Now().Add(patience + 2*lab.Patience)))
	}

	s.Within(patience, "the former entry Service to go", func() error { return lab.Is(exists(s.gateway.Namespace), false) })
	after := s.ways("hello")
	s.Must(lab.Is(ztunnel.WaitAppAt(after["sidecar"].Addr, "v1")["v1"].Addr, after["HBONE"].Addr))
	s.WaitCondition(s.shop, "hello", "Mesh", true)
	for _, conn := range open {
		s.Must(exchange(conn))
	}

	// A rollback finds the Service that it knows.
	s.startReleasedReplica()
	s.Eventually("an entry Service for the older replica", func() error { return lab.Is(exists(s.gateway.Namespace), true) })
	for _, stop := range stops {
		answers := stop()
		t.Log("calls answered:", answers)
		s.Must(lab.Is(len(answers), 2))
	}
}
