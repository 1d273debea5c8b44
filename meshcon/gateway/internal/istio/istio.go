// Package istio joins the gateway to an Istio mesh: it gets certificates from
// istiod, tells agents their rules, and registers workloads as WorkloadEntries.
// A gateway without --istiod makes none of it.
package istio

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	istioclient "istio.io/client-go/pkg/clientset/versioned"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/istio/catalog"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/wake"
)

const (
	// Tokens and Istio's objects have a client each, with this many requests a second.
	clientQPS = 50
)

// Config is what Istio needs.
type Config struct {
	// Istiod is the address of the CA, and ServerName the name in its certificate.
	Istiod, ServerName string
	// RootsConfigMap, in Home, holds the mesh's roots.
	RootsConfigMap string
	// XDS is where routes come from, if not from Istiod.
	XDS string
	// RootNamespace holds the policies for the whole mesh.
	RootNamespace              string
	TrustDomain, ClusterDomain string
	CertificateLife            time.Duration

	// Home and ServiceAccount are the gateway's own.
	Home, ServiceAccount string
	Self                 plan.Replica
	// Namespaces are those to serve. An empty name stands for all.
	Namespaces []string

	Kubernetes *rest.Config
	Client     *kube.Client
	Mirror     *discovery.Mirror
	// RootsChanged is told when [Istio.Roots] has.
	RootsChanged func()
	Telemetry    *telemetry.Telemetry
	Log          *slog.Logger
}

// Istio is safe for concurrent use.
type Istio struct {
	cfg        Config
	mesh       route.Mesh
	client     istioclient.Interface
	tokens     *kube.Client
	catalog    *catalog.Catalog
	identities identities
	moves      moves
	signings   *prometheus.CounterVec

	trust   atomic.Pointer[mtls.Trust]
	settled wake.Signal // by new roots, and by each attempt at a certificate

	mu       sync.Mutex
	watchers []*func(discovery.Key) // replaced, never changed
}

// New returns an Istio that follows the mirror. Nothing is contacted until [Istio.Run].
func New(cfg Config) (*Istio, error) {
	i := &Istio{cfg: cfg, identities: identities{queue: kube.NewQueue("certificates"), byAccount: map[discovery.Key]identity{}}}
	i.moves.byWorkload = map[discovery.Key]*move{}
	api := rest.CopyConfig(cfg.Kubernetes)
	api.QPS, api.Burst, api.UserAgent = clientQPS, 2*clientQPS, "meshcon"
	untyped, err := dynamic.NewForConfig(api)
	if err == nil {
		i.client, err = istioclient.NewForConfig(api)
	}
	if err == nil {
		i.tokens, err = kube.NewClient(cfg.Kubernetes, clientQPS)
	}
	if err != nil {
		return nil, fmt.Errorf("making the clients for Istio: %w", err)
	}
	i.catalog = catalog.New(catalog.Config{
		Client: i.client, Dynamic: untyped, Namespaces: cfg.Namespaces, Root: cfg.RootNamespace, ClusterDomain: cfg.ClusterDomain,
		Changed: i.changed,
		Report:  func(err error) { cfg.Log.Warn("cannot follow Istio's objects; retrying", "error", err) },
	})
	i.mesh = route.Mesh{MeshRules: i.catalog, TrustDomain: cfg.TrustDomain, ClusterDomain: cfg.ClusterDomain}

	i.identities.use(i.Account(), 1)
	cfg.Mirror.Subscribe(discovery.Handlers{
		Workload: func(before, after *discovery.Workload) {
			if was, is := accountOf(before), accountOf(after); was != is {
				i.identities.use(is, 1)
				i.identities.use(was, -1)
			}
			if !before.SameSpec(after) {
				discovery.Each(i.sharersChanged)(before, after)
			}
		},
		Service: discovery.Each(i.serviceChanged),
		Replica: func(before, after *discovery.Replica) {
			if (before != nil && before.Older) != (after != nil && after.Older) {
				i.changed(discovery.Key{}) // entry Services may have to move
			}
		},
	})

	i.signings = cfg.Telemetry.Counter("meshcon_gateway_istio_certificates_total", "Requests for an Istio certificate, for the gateway or for an agent.", "result")
	cfg.Telemetry.Certificate("istio", func() time.Time {
		if own := i.identities.get(i.Account()).credential; own != nil {
			return own.Expires
		}
		return time.Unix(0, 0)
	})
	return i, nil
}

// Run keeps the roots, the certificates and the catalog current until ctx ends.
func (i *Istio) Run(ctx context.Context) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	wg.Go(func() { i.followRoots(ctx) })
	wg.Go(func() { i.recheckCalls(ctx) })
	wg.Go(func() { i.identities.queue.Run(ctx, i.cfg.Log, kube.Workers, i.renew) })
	return i.catalog.Run(ctx)
}

// Close frees an Istio, whether or not it was run.
func (i *Istio) Close() { i.identities.queue.ShutDown() }

// Account is the gateway's own ServiceAccount.
func (i *Istio) Account() discovery.Key {
	return discovery.Key{Namespace: i.cfg.Home, Name: i.cfg.ServiceAccount}
}

// Mesh returns the names and rules that hops are planned by.
func (i *Istio) Mesh() route.Mesh { return i.mesh }

// Watch calls f, which must not block, with each workload that something other
// than its own object has changed for, until cancel.
func (i *Istio) Watch(f func(workload discovery.Key)) (cancel func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.watchers = append(slices.Clip(i.watchers), &f)
	return func() {
		i.mu.Lock()
		defer i.mu.Unlock()
		i.watchers = slices.DeleteFunc(slices.Clone(i.watchers), func(other *func(discovery.Key)) bool { return other == &f })
	}
}

// changed tells the watchers of a workload, of a namespace's if the key has no name, or of all if it is zero.
func (i *Istio) changed(scope discovery.Key) {
	keys := []discovery.Key{scope}
	if scope.Name == "" {
		keys = i.Registered()
		for _, w := range i.cfg.Mirror.WorkloadsAndInstances() {
			keys = append(keys, w.Key)
		}
		keys = slices.DeleteFunc(keys, func(key discovery.Key) bool { return scope.Namespace != "" && key.Namespace != scope.Namespace })
	}
	i.mu.Lock()
	watchers := i.watchers
	i.mu.Unlock()
	for _, f := range watchers {
		for _, key := range keys {
			(*f)(key)
		}
	}
}

func (i *Istio) serviceChanged(s *discovery.Service) {
	if s.IsEntry() {
		i.changed(s.EntryFor)
	}
	for _, w := range i.cfg.Mirror.SelectedBy(s) {
		i.changed(w.Key)
	}
}

// sharersChanged tells of the other workloads on a workload's Service, whose Mesh condition names it.
func (i *Istio) sharersChanged(w *discovery.Workload) {
	for _, other := range i.cfg.Mirror.WorkloadsOf(w.Service()) {
		if other.Key != w.Key {
			i.changed(other.Key)
		}
	}
}
