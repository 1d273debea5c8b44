package istio

import (
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/mtls/mtlstest"
)

func TestNoWorkloadMayCallTheCA(t *testing.T) {
	i := &Istio{cfg: Config{Istiod: "istio-csr.cert-manager.svc:443", RootNamespace: "istio-system"}}
	for service, want := range map[discovery.Key]bool{
		{Namespace: "cert-manager", Name: "istio-csr"}:   true,
		{Namespace: "istio-system", Name: "istiod-1-31"}: true,
		{Namespace: "cert", Name: "istio-csr"}:           false,
		{Namespace: "cert-manager", Name: "webhook"}:     false,
	} {
		if got := i.Shields(service, netip.MustParseAddrPort("10.0.0.1:6443")); got != want {
			t.Errorf("%s is shielded: %v", service, got)
		}
	}
}

func TestStatusHearsOfEachNewOutcomeOnce(t *testing.T) {
	ids := identities{queue: kube.NewQueue("test"), byAccount: map[discovery.Key]identity{}}
	defer ids.queue.ShutDown()
	account := discovery.Key{Namespace: "shop", Name: "hello"}
	credential := mtlstest.NewCA(t).Credential(mtlstest.ID("hello"), time.Hour)
	ids.use(account, 1)
	for n, step := range []struct {
		err  error
		news bool
	}{
		{nil, true}, {nil, false}, {errors.New("reset at port 40001"), true}, {errors.New("reset at port 40002"), false}, {errors.New("forbidden"), true}, {nil, true},
	} {
		if news := ids.record(account, credential, step.err); news != step.news || ids.get(account).credential == nil {
			t.Errorf("step %d (%v): news is %v, and the identity %+v", n, step.err, news, ids.get(account))
		}
	}
	ids.use(account, -1)
	if ids.record(account, credential, nil); len(ids.byAccount) > 0 {
		t.Error("a key outlived its last workload")
	}
}
