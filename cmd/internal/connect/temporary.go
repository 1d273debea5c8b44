package connect

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/agent"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// closeTimeout bounds the deletion at exit. What that misses, the gateway deletes later.
const closeTimeout = 5 * time.Second

// A temporary is a RemoteWorkload for one run, and the ServiceAccount that it owns. They
// share a random name, so the workload joins no Service, and no one else's object is written.
type temporary struct {
	api             *api
	namespace, name string
	ports           []v1alpha1.Port

	mu sync.Mutex // held across requests, so that delete comes after every creation
	// made is set once the workload may exist, as it may after a request that got no answer.
	made    bool
	deleted bool
}

func newTemporary(api *api, namespace string, flags agent.Config) *temporary {
	return &temporary{api: api, namespace: namespace, name: "connect-" + strings.ToLower(rand.Text()[:8]), ports: declaredPorts(flags)}
}

// declaredPorts gives each served port the number that the app listens on.
func declaredPorts(flags agent.Config) (ports []v1alpha1.Port) {
	declare := func(served []agent.Port, protocol v1alpha1.Protocol) {
		for _, port := range served {
			_, text, _ := net.SplitHostPort(port.Addr) // the flags have been validated
			number, _ := strconv.ParseUint(text, 10, 16)
			ports = append(ports, v1alpha1.Port{Name: port.Name, Port: int32(number), Protocol: protocol})
		}
	}
	declare(flags.Ports, "") // the default, since an older CRD has no such field
	declare(flags.UDPPorts, v1alpha1.ProtocolUDP)
	return ports
}

func (t *temporary) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: t.namespace, Name: t.name, Labels: map[string]string{v1alpha1.LabelTemporary: "true"}}
}

// ensure creates whichever of the two objects is missing.
func (t *temporary) ensure(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.deleted {
		return errors.New("the temporary workload has been deleted")
	}
	again := t.made
	w, err := t.ensureWorkload(ctx)
	if err != nil {
		return err
	}
	if err := t.ensureAccount(ctx, w, again); err != nil {
		return fmt.Errorf("making the temporary ServiceAccount %s/%s: %w", t.namespace, t.name, err)
	}
	return nil
}

func (t *temporary) ensureWorkload(ctx context.Context) (*v1alpha1.RemoteWorkload, error) {
	workloads := t.api.workloads(t.namespace)
	if t.made {
		w, err := workloads.Get(ctx, t.name, metav1.GetOptions{})
		if err == nil {
			return w, nil
		} else if !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("reading the temporary RemoteWorkload %s/%s: %w", t.namespace, t.name, err)
		}
		slog.Info("the temporary workload has been deleted, so it is made again")
	}

	// A request that Ctrl-C cut short could still create the workload after its deletion.
	create, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	w, err := workloads.Create(create, &v1alpha1.RemoteWorkload{ObjectMeta: t.meta(), Spec: v1alpha1.RemoteWorkloadSpec{
		Principals: []v1alpha1.Principal{{ServiceAccount: t.name}},
		Egress:     []v1alpha1.EgressRule{{Service: "*"}},
		Ports:      t.ports,
		AllowFrom:  []string{t.namespace},
	}}, metav1.CreateOptions{})
	t.made = t.made || !refused(err)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("making a temporary RemoteWorkload: %w: check -n, and that the CRDs are installed", err)
	} else if err != nil {
		return nil, fmt.Errorf("making a temporary RemoteWorkload in the namespace %s: %w", t.namespace, err)
	}
	return w, nil
}

// refused reports whether err shows that a request has had no effect.
func refused(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	return answered && status.Status().Code < 500
}

// ensureAccount also takes over the account of an earlier workload, which the garbage collector would delete.
func (t *temporary) ensureAccount(ctx context.Context, w *v1alpha1.RemoteWorkload, mayExist bool) error {
	accounts := t.api.CoreV1().ServiceAccounts(t.namespace)
	owners := []metav1.OwnerReference{{APIVersion: v1alpha1.SchemeGroupVersion.String(), Kind: "RemoteWorkload", Name: w.Name, UID: w.UID}}
	if mayExist {
		account, err := accounts.Get(ctx, t.name, metav1.GetOptions{})
		if err == nil && !slices.Equal(account.OwnerReferences, owners) {
			account.OwnerReferences = owners
			_, err = accounts.Update(ctx, account, metav1.UpdateOptions{})
		}
		if !apierrors.IsNotFound(err) {
			return err
		}
	}
	account := &corev1.ServiceAccount{ObjectMeta: t.meta(), AutomountServiceAccountToken: new(false)}
	account.OwnerReferences = owners
	_, err := accounts.Create(ctx, account, metav1.CreateOptions{})
	return err
}

// delete removes both objects, for good.
func (t *temporary) delete(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.deleted = true
	if !t.made {
		return nil
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		_ = t.api.CoreV1().ServiceAccounts(t.namespace).Delete(ctx, t.name, metav1.DeleteOptions{}) // else the garbage collector does
	})
	if err := t.api.workloads(t.namespace).Delete(ctx, t.name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("deleting RemoteWorkload %s/%s: %w", t.namespace, t.name, err)
	}
	return nil
}
