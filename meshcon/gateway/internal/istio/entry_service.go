package istio

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
)

// moves are those of the workloads that have a former entry Service.
type moves struct {
	mu         sync.Mutex
	byWorkload map[discovery.Key]*move
}

type move struct {
	plan.EntryMove
	from  discovery.Key
	timer *time.Timer
}

// step says where a workload's entry should lead, and has the workload looked at again when that is due.
func (i *Istio) step(w *discovery.Workload, services plan.EntryServices, published []*discovery.Slice) plan.EntryStep {
	var address string
	if have := i.catalog.Entry(w.Key); have != nil {
		address = have.Spec.GetAddress()
	}
	mv := i.moves.of(w.Key, services.Former)
	step := mv.Step(time.Now(), w, services, address, published)
	if mv.timer != nil {
		mv.timer.Stop()
	}
	if key := w.Key; step.Wait > 0 {
		mv.timer = time.AfterFunc(step.Wait, func() { i.changed(key) })
	}
	return step
}

// of returns a workload's move, which is kept only while it has a former Service. Only one goroutine at a time works on a workload.
func (ms *moves) of(workload discovery.Key, former *discovery.Service) *move {
	if former == nil {
		ms.forget(workload)
		return new(move)
	}
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if mv := ms.byWorkload[workload]; mv == nil || mv.from != former.Key {
		ms.byWorkload[workload] = &move{from: former.Key}
	}
	return ms.byWorkload[workload]
}

func (ms *moves) forget(workload discovery.Key) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	delete(ms.byWorkload, workload)
}

// ensureEntryService creates or repairs an entry Service. have is the mirror's copy, or nil.
func (i *Istio) ensureEntryService(ctx context.Context, want plan.EntryService, have *discovery.Service) error {
	if have != nil && want.InShape(have) {
		return nil
	}
	// The mirror lacks other people's fields, and may not know an entry Service that has lost its labels.
	services, name := i.cfg.Client.CoreV1().Services(want.Namespace), discovery.EntryServiceName(want.Workload.Key)
	switch svc, err := services.Get(ctx, name, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
		_, err = services.Create(ctx, want.New(i.cfg.Self.Addrs), metav1.CreateOptions{FieldManager: kube.FieldManager})
		return wrap(err, "creating the entry Service", want.Namespace, name)
	case err != nil || want.InShape(discovery.TrimService(svc)):
		return wrap(err, "reading the entry Service", want.Namespace, name)
	case !ourEntryService(svc, want.Workload.Key):
		return wrap(errForeignEntry, "creating the entry Service", want.Namespace, name)
	default:
		want.Shape(svc)
		_, err = services.Update(ctx, svc, metav1.UpdateOptions{FieldManager: kube.FieldManager})
		return wrap(err, "updating the entry Service", want.Namespace, name)
	}
}

// ourEntryService reports whether a Service is the one that we made for a workload's entry.
// One that has neither our labels nor an owner is known by who wrote it.
func ourEntryService(svc *corev1.Service, workload discovery.Key) bool {
	return discovery.TrimService(svc).EntryFor == workload || discovery.OwnerOf(svc).Name == "" && kube.Written(svc, kube.FieldManager)
}

func (i *Istio) deleteEntryService(ctx context.Context, svc *discovery.Service) error {
	err := i.cfg.Client.CoreV1().Services(svc.Namespace).Delete(ctx, svc.Name, svc.IfUnchanged())
	return wrap(kube.IgnoreNotFound(err), "deleting the entry Service", svc.Namespace, svc.Name)
}
