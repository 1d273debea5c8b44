package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// Kinds is a set of kinds of object.
type Kinds uint8

// The kinds that a mirror can hold. Nodes and Namespaces need rights over the
// whole cluster, so only the features that use them ask for them.
const (
	Services Kinds = 1 << iota
	Slices
	Pods
	Workloads
	Replicas
	Nodes
	Namespaces
	// Machines are RemoteInstances. The mirror syncs without them where they cannot be read: see [Mirror.MachineFault].
	Machines

	// Routing is what the data path needs.
	Routing = Services | Slices | Pods | Workloads | Replicas
)

// Source says what to mirror.
type Source struct {
	Client *kube.Client
	// Kinds is [Routing] unless set.
	Kinds Kinds
	// Namespaces limits the mirror. None means all.
	Namespaces []string
	// Home is the gateway's namespace. When set, its Replicas are mirrored, and
	// so are its Pods, Services and slices, watched or not.
	Home string
	// Report gets the first of each run of failures. The mirror keeps trying.
	Report func(error)
}

// Watches reports whether a namespace is one that was asked for. Home need not be.
func (s Source) Watches(namespace string) bool {
	return len(s.Namespaces) == 0 || slices.Contains(s.Namespaces, namespace)
}

// Watched returns the namespaces to start an informer for.
func (s Source) Watched() []string {
	if len(s.Namespaces) == 0 {
		return []string{metav1.NamespaceAll}
	}
	return slices.Compact(slices.Sorted(slices.Values(s.Namespaces)))
}

// Run keeps the mirror current until ctx ends. Call it once.
func (m *Mirror) Run(ctx context.Context, src Source) error {
	src.Kinds = cmp.Or(src.Kinds, Routing)
	feed := &feed{Source: src, factories: map[string]informers.SharedInformerFactory{}}
	for _, ns := range src.Watched() {
		m.followBuiltins(feed, ns)
		if src.Kinds&Workloads != 0 {
			follow(feed, ns, "RemoteWorkloads", "", src.Client.RemoteWorkloads(ns), &v1alpha1.RemoteWorkload{}, TrimWorkload, m.SetWorkload)
		}
		if src.Kinds&Machines != 0 {
			m.followMachines(feed, ns)
		}
	}
	if src.Kinds&Nodes != 0 {
		follow(feed, metav1.NamespaceAll, "Nodes", "", src.Client.CoreV1().Nodes(), &corev1.Node{}, TrimNode, m.SetNode)
	}
	if src.Kinds&Namespaces != 0 {
		follow(feed, metav1.NamespaceAll, "Namespaces", "", src.Client.CoreV1().Namespaces(), &corev1.Namespace{}, TrimNamespace, m.SetNamespace)
	}
	if ns := src.Home; ns != "" {
		if !src.Watches(ns) {
			m.followBuiltins(feed, ns)
		}
		if src.Kinds&Replicas != 0 {
			follow(feed, ns, "Leases", v1alpha1.LabelGateway, src.Client.CoordinationV1().Leases(ns), &coordinationv1.Lease{}, TrimReplica, m.SetReplica)
		}
	}
	if feed.err != nil {
		return fmt.Errorf("starting the mirror: %w", feed.err)
	}

	for _, f := range feed.factories {
		f.StartWithContext(ctx)
	}
	if feed.awaitLists(ctx) {
		close(m.synced)
	}
	<-ctx.Done()
	for _, f := range feed.factories {
		f.Shutdown()
	}
	return nil
}

func (m *Mirror) followBuiltins(f *feed, ns string) {
	if f.Kinds&Services != 0 {
		follow(f, ns, "Services", "", f.Client.CoreV1().Services(ns), &corev1.Service{}, checkEntryClaims(f.Home, TrimService), m.SetService)
	}
	if f.Kinds&Slices != 0 {
		follow(f, ns, "EndpointSlices", "", f.Client.DiscoveryV1().EndpointSlices(ns), &discoveryv1.EndpointSlice{}, checkEntryClaims(f.Home, TrimSlice), m.SetSlice)
	}
	if f.Kinds&Pods != 0 {
		follow(f, ns, "Pods", "", f.Client.CoreV1().Pods(ns), &corev1.Pod{}, TrimPod, m.SetPod)
	}
}

// feed is the informer factories, one for each namespace, while they are set up.
type feed struct {
	Source
	factories map[string]informers.SharedInformerFactory
	lists     []firstList
	err       error
}

// A firstList is what the mirror waits for, from one informer, before it counts as synced.
type firstList struct {
	delivered <-chan struct{}
	denied    <-chan struct{} // nil for a kind that the mirror cannot do without
}

func (f *feed) awaitLists(ctx context.Context) bool {
	for _, list := range f.lists {
		select {
		case <-list.delivered:
		case <-list.denied:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// follow feeds one kind into the mirror. The informer's store holds the same
// slim objects as the mirror, so the full ones are never kept.
func follow[Full runtime.Object, L runtime.Object, Slim object](
	f *feed, ns, kind, selector string, client kube.Lister[L], example Full, trim func(Full) Slim, set func(Key, Slim),
) {
	query := kube.Query{What: kind, LabelSelector: selector, Report: f.Report}
	if ns != metav1.NamespaceAll {
		query.What += " in namespace " + ns
	}
	if f.factories[ns] == nil {
		f.factories[ns] = informers.NewSharedInformerFactory(f.Client, 0)
	}
	informer := f.factories[ns].InformerFor(example, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
		return kube.NewInformer(client, example, query)
	})
	f.err = errors.Join(f.err, informer.SetTransform(func(obj any) (any, error) {
		if full, ok := obj.(Full); ok {
			return trim(full), nil
		}
		return obj, nil // trimmed already
	}))

	store := func(obj any) {
		if slim, ok := obj.(Slim); ok {
			set(slim.key(), slim)
		}
	}
	handler, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    store,
		UpdateFunc: func(_, obj any) { store(obj) },
		DeleteFunc: func(obj any) {
			// This also reads the tombstone of a delete that the watch missed.
			if key, err := cache.DeletionHandlingObjectToName(obj); err == nil {
				var none Slim
				set(key.AsNamespacedName(), none)
			}
		},
	})
	if err != nil {
		f.err = errors.Join(f.err, err)
		return
	}
	list := firstList{delivered: handler.HasSyncedChecker().Done()}
	if optional, ok := client.(interface{ Denied() <-chan struct{} }); ok {
		list.denied = optional.Denied()
	}
	f.lists = append(f.lists, list)
}
