package controller

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/registrar"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/discovery/fixture"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

const namespace = "shop"

// A rig runs the controller in a synctest bubble, against a fake API server. It plays the Fleet, the
// Reporter and the informers: the mirror learns of a change only in settle, so a test can let it lag.
type rig struct {
	t      *testing.T
	cfg    Config // may be changed before start
	api    *fake.Clientset
	events *record.FakeRecorder
	stop   func()

	mu           sync.Mutex
	workloads    map[string]*v1alpha1.RemoteWorkload
	leader       registrar.Leader
	onDeath      func(string)
	dead, buried []string
	cutOff       []string
	outage       bool
	conflicts    int // deletions of a workload whose precondition failed
}

func test(t *testing.T, body func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, api: fake.NewSimpleClientset(), events: record.NewFakeRecorder(100), workloads: map[string]*v1alpha1.RemoteWorkload{}}
		client, err := kube.NewClient(&rest.Config{Host: "http://api.invalid", Transport: r}, 1000)
		r.must(err)
		client.Interface = r.api
		quiet := slog.New(slog.DiscardHandler)
		r.cfg = Config{
			Self: plan.Replica{Name: "a", Addrs: fixture.Addrs("10.0.0.1")}, Client: client, Mirror: discovery.New(), Fleet: r, Reporter: r,
			Permit: func(*discovery.Workload) *plan.Problem { return nil }, Events: r.events, Telemetry: telemetry.New(quiet, false), Log: quiet,
		}
		body(t, r)
	})
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// start begins a term of leadership.
func (r *rig) start() {
	r.updateMirror()
	ctx, cancel := context.WithCancel(r.t.Context())
	var term sync.WaitGroup
	term.Go(func() { Run(ctx, r.cfg) })
	r.stop = func() { cancel(); term.Wait() }
	r.t.Cleanup(r.stop)
	r.settle()
}

// settle lets the mirror and the controller catch up with each other, which takes a third of a second.
func (r *rig) settle() {
	for range 3 {
		r.updateMirror()
		time.Sleep(100 * time.Millisecond)
		synctest.Wait()
	}
}

func (r *rig) updateMirror() {
	m := r.cfg.Mirror
	list, err := r.api.CoreV1().Services(namespace).List(r.t.Context(), metav1.ListOptions{})
	r.must(err)
	var services []*discovery.Service
	for _, svc := range list.Items {
		services = append(services, discovery.TrimService(&svc))
	}
	var workloads []*discovery.Workload
	r.mu.Lock()
	for _, w := range r.workloads {
		workloads = append(workloads, discovery.TrimWorkload(w.DeepCopy()))
	}
	r.mu.Unlock()
	update(m.Services(), services, func(s *discovery.Service) discovery.Key { return s.Key }, m.SetService)
	update(m.Workloads(), workloads, func(w *discovery.Workload) discovery.Key { return w.Key }, m.SetWorkload)
}

// update sets only what has changed, as an informer does.
func update[T any](have, want []*T, key func(*T) discovery.Key, set func(discovery.Key, *T)) {
	for _, object := range want {
		if !slices.ContainsFunc(have, func(o *T) bool { return reflect.DeepEqual(o, object) }) {
			set(key(object), object)
		}
	}
	for _, object := range have {
		if !slices.ContainsFunc(want, func(o *T) bool { return key(o) == key(object) }) {
			set(key(object), nil)
		}
	}
}

// RoundTrip serves reads and deletions of RemoteWorkloads, which the fake clientset does not know.
func (r *rig) RoundTrip(req *http.Request) (*http.Response, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := r.workloads[path.Base(req.URL.Path)]
	if w == nil {
		return &http.Response{StatusCode: http.StatusNotFound, Body: http.NoBody}, nil
	}
	if req.Method == http.MethodDelete {
		var options metav1.DeleteOptions
		if err := json.NewDecoder(req.Body).Decode(&options); err != nil {
			return nil, err
		}
		if p := options.Preconditions; p != nil && (*p.UID != w.UID || *p.ResourceVersion != w.ResourceVersion) {
			r.conflicts++
			return &http.Response{StatusCode: http.StatusConflict, Body: http.NoBody}, nil
		}
		delete(r.workloads, w.Name)
	}
	body, err := json.Marshal(w)
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(bytes.NewReader(body))}, err
}

func (r *rig) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *rig) SetLeader(l registrar.Leader) { r.locked(func() { r.leader = l }) }
func (r *rig) Changed(discovery.Key)        {}
func (r *rig) OnDeath(report func(string))  { r.locked(func() { r.onDeath = report }) }

func (r *rig) Dead(replica string) (dead bool) {
	r.locked(func() { dead = slices.Contains(r.dead, replica) })
	return dead
}

func (r *rig) CutOff(replica string) (cutOff bool) {
	r.locked(func() { cutOff = slices.Contains(r.cutOff, replica) })
	return cutOff
}

func (r *rig) Connected() (connected bool) {
	r.locked(func() { connected = !r.outage })
	return connected
}

func (r *rig) Bury(_ context.Context, replica string) error {
	r.locked(func() { r.buried = append(r.buried, replica) })
	return nil
}

// apply creates a workload with the port http, or changes its spec.
func (r *rig) apply(name string, edits ...func(*v1alpha1.RemoteWorkload)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := r.workloads[name]
	if w == nil {
		w = &v1alpha1.RemoteWorkload{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID("uid of " + name)},
			Spec:       v1alpha1.RemoteWorkloadSpec{Registration: v1alpha1.RegistrationEndpointSlice, Ports: []v1alpha1.Port{fixture.Declared("http", 80)}},
		}
		r.workloads[name] = w
	}
	w.Generation++
	w.ResourceVersion += "+"
	for _, edit := range edits {
		edit(w)
	}
}

func (r *rig) delete(name string) { r.locked(func() { delete(r.workloads, name) }) }

// report writes a workload's status as the Reporter would, given the replicas' entries.
func (r *rig) report(name string, entries ...v1alpha1.GatewayStatus) v1alpha1.RemoteWorkloadStatus {
	r.settle()
	w := r.cfg.Mirror.Workload(discovery.Key{Namespace: namespace, Name: name})
	status := r.leader.Conclude(w, entries)
	r.leader.Announce(w, status)
	r.locked(func() {
		r.workloads[name].Status = status
		r.workloads[name].ResourceVersion += "+"
	})
	return status
}

// expectAccepted checks the reason of that condition, and a part of its message.
func (r *rig) expectAccepted(name, reason, message string) {
	r.t.Helper()
	c := meta.FindStatusCondition(r.report(name).Conditions, v1alpha1.ConditionAccepted)
	if c == nil || c.Reason != reason || !strings.Contains(c.Message, message) {
		r.t.Fatalf("got %+v, want %s and %q", c, reason, message)
	}
}

// service returns nil if the API server has no such Service.
func (r *rig) service(name string) *corev1.Service {
	svc, err := r.api.CoreV1().Services(namespace).Get(r.t.Context(), name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return svc
}

// createService creates a user's Service, hello, which lets a list of workloads join.
func (r *rig) createService(accept string) {
	_, err := r.api.CoreV1().Services(namespace).Create(r.t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "hello", Annotations: map[string]string{v1alpha1.AnnotationAccept: accept}},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "http", Port: 80, Protocol: corev1.ProtocolTCP}}},
	}, metav1.CreateOptions{})
	r.must(err)
}

func (r *rig) editService(name string, edit func(*corev1.Service)) {
	_, err := r.api.CoreV1().Services(namespace).Update(r.t.Context(), fixture.Edited(r.service(name), edit), metav1.UpdateOptions{})
	r.must(err)
}

func (r *rig) deleteService(name string) {
	r.must(r.api.CoreV1().Services(namespace).Delete(r.t.Context(), name, metav1.DeleteOptions{}))
}

// takeEvents returns the type and the reason of each Event since the last call.
func (r *rig) takeEvents() (events []string) {
	for len(r.events.Events) > 0 {
		events = append(events, strings.Join(strings.Fields(<-r.events.Events)[:2], " "))
	}
	return events
}
