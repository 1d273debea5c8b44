// Package inspect answers an operator's questions about a cluster: status,
// lookup, watch and doctor. It uses the Kubernetes API only, with the caller's
// own rights, and never talks to a gateway.
package inspect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
)

// queriesPerSecond is enough that a command never waits on its own limiter.
const queriesPerSecond = 50

// Options are what every command needs.
type Options struct {
	Cluster *rest.Config
	// Namespace is where to look. Empty means everywhere.
	Namespace string
	// NamespaceImplied says that Namespace is only a default, so that Doctor sums up the others too.
	NamespaceImplied bool
	// GatewayNamespace is where Status and Describe look for the gateway's replicas,
	// if the caller may not look everywhere. It is meshcon-system unless set.
	GatewayNamespace string
	// JSON asks for output for programs rather than for people.
	JSON bool
	Out  io.Writer
	// Notes, if set, gets the remarks that are no part of the output.
	Notes io.Writer
}

func (o Options) client() (*kube.Client, error) { return kube.NewClient(o.Cluster, queriesPerSecond) }

// namespaces is Namespace in the form that a [discovery.Source] takes.
func (o Options) namespaces() []string {
	if o.Namespace == "" {
		return nil
	}
	return []string{o.Namespace}
}

// snapshot returns a mirror of src as it is now. Unlike the gateway, which
// keeps trying, it gives up at the first failure.
func snapshot(ctx context.Context, src discovery.Source) (*discovery.Mirror, error) {
	m := discovery.New()
	stop, err := follow(ctx, m, src)
	if err != nil {
		return nil, err
	}
	stop()
	return m, nil
}

// follow fills m, and then keeps it current until stop or the end of ctx. A
// failure before it is full is returned; later ones go to src.Report, if set.
func follow(ctx context.Context, m *discovery.Mirror, src discovery.Source) (stop func(), err error) {
	if err := reachable(ctx, src.Client); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	later := src.Report
	src.Report = func(err error) {
		select {
		case <-m.Synced():
			if later != nil {
				later(err)
			}
		default:
			if !errors.Is(err, discovery.ErrNoMachines) { // a user may lack that right, or a cluster that CRD
				cancel(err)
			}
		}
	}
	var wg sync.WaitGroup
	wg.Go(func() { cancel(m.Run(ctx, src)) })
	stop = func() {
		cancel(nil)
		wg.Wait()
	}
	select {
	case <-m.Synced():
		return stop, nil
	case <-ctx.Done():
		stop()
		return nil, context.Cause(ctx)
	}
}

// reachable bounds the wait for a server that does not answer. The lists
// themselves have no deadline, since they take long in a large cluster.
func reachable(ctx context.Context, client *kube.Client) error {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	if err := client.Discovery().RESTClient().Get().AbsPath("/version").Do(ctx).Error(); err != nil {
		return fmt.Errorf("cannot use the API server: %w: check --kubeconfig and --context", err)
	}
	return nil
}
