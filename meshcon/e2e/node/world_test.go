package node

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// A world is a gateway in the namespace home, and a laptop that is the workload hello in the namespace shop.
type world struct {
	*lab.Lab
	t          *testing.T
	home, shop string
	laptop     *lab.Host
	// moreForwards are further addresses at which the laptop reaches the Service db.
	moreForwards []string
}

const (
	laptopPage = "from the laptop"
	dbPage     = "from a pod"
	// dbForward is where the laptop reaches the Service db.
	dbForward = "127.0.0.1:8081"
)

// newWorld makes the namespaces, and installs nothing yet.
func newWorld(t *testing.T) *world {
	l := lab.New(t)
	w := &world{Lab: l, t: t, home: l.Namespace("meshcon"), shop: l.Namespace("shop")}
	run(l, "kubectl label namespace "+w.home+" pod-security.kubernetes.io/enforce=restricted")
	t.Cleanup(func() { run(l, "helm uninstall meshcon --ignore-not-found --namespace "+w.home) })
	explain(l, w.home, w.shop)
	return w
}

// install installs or upgrades a gateway that serves only shop, so that tests can run side by side. It does not wait.
func (w *world) install(flags ...string) {
	w.t.Helper()
	run(w.Lab, fmt.Sprintf(`helm upgrade --install meshcon manifests/chart --skip-crds --namespace %s --set 'watchNamespaces={%s}' \
		--set image.repository="$REGISTRY/meshcon" --set-string image.tag="$TAG" --set minReadySeconds=0,resources.requests.cpu=10m %s`,
		w.home, w.shop, strings.Join(flags, " ")))
}

func (w *world) awaitRollout() {
	w.t.Helper()
	run(w.Lab, "kubectl -n "+w.home+" rollout status deployment/meshcon")
	w.Eventually("the old Pods to go", func() error { return lab.Is(len(w.replicas()), 2) })
}

func (w *world) replicas() []corev1.Pod {
	w.t.Helper()
	pods, err := w.Client.CoreV1().Pods(w.home).List(w.t.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=meshcon"})
	w.Must(err)
	return pods.Items
}

// startLaptop makes the laptop, with a web server on its port 8080.
func (w *world) startLaptop() {
	w.laptop = w.Remote()
	server := &http.Server{Handler: http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprintln(rw, laptopPage) })}
	listener := w.laptop.Listen("127.0.0.1:8080")
	go func() { _ = server.Serve(listener) }() // ends with the test
	w.t.Cleanup(func() { server.Close() })
}

// connect declares the workload, with more lines of spec, and waits until both replicas publish it.
func (w *world) connect(agentProgram string, spec ...string) {
	w.t.Helper()
	w.awaitRollout()
	w.Workload(w.shop, "hello", append(spec, "ports: [{name: http, port: 80}]", "egress: [{service: db}]")...)
	w.startLaptop()
	gateway := w.InstalledGateway(w.home)
	agent := gateway.NewAgent(w.laptop, w.shop, "hello", "--gateway", gateway.Addr(), "--port", "http=8080", "--forward", w.forward())
	agent.Program = agentProgram
	agent.Start()
	w.WaitEndpoints(w.shop, "hello", 2)
}

func (w *world) forward() string { return dbForward + ":db." + w.shop + ".svc.cluster.local:80" }

// fetch is a shell command that calls the workload by its DNS name, and fails unless it answers in time.
func (w *world) fetch(seconds int) string {
	return fmt.Sprintf(`[ "$(timeout %d wget -qO- http://hello.%s/)" = "%s" ]`, seconds, w.shop, laptopPage)
}

// startPod runs a shell script in a Pod of shop, which has the label app=NAME.
func (w *world) startPod(name, script string) {
	w.t.Helper()
	w.Apply(w.shop, fmt.Sprintf(`
		apiVersion: v1
		kind: Pod
		metadata: {name: %s, labels: {app: %[1]s}}
		spec:
		  terminationGracePeriodSeconds: 1
		  containers: [{name: app, image: %q, command: [sh, -c, %q]}]`, name, lab.Busybox, script))
	w.WaitPodReady(w.shop, name)
}

func (w *world) log(pod string) string {
	w.t.Helper()
	log, err := w.Client.CoreV1().Pods(w.shop).GetLogs(pod, &corev1.PodLogOptions{}).DoRaw(w.t.Context())
	w.Must(err)
	return string(log)
}

// startCaller starts a Pod that logs "ok" or "failed" for one call after another. It returns once one has worked.
func (w *world) startCaller() {
	w.t.Helper()
	w.startPod("caller", fmt.Sprintf("until %s; do sleep 0.2; done; while :; do %s && echo ok || echo failed; sleep 0.05; done", w.fetch(2), w.fetch(15)))
	w.awaitCalls(1)
}

// awaitCalls waits until the caller has made n more calls, and returns what it logged of them.
func (w *world) awaitCalls(n int) (log string) {
	w.t.Helper()
	before := w.log("caller")
	w.Eventually("the caller to make more calls", func() error {
		log = strings.TrimPrefix(w.log("caller"), before)
		return lab.Is(strings.Count(log, "ok\n")+strings.Count(log, "failed\n") >= n, true)
	})
	return log
}

func (w *world) callDB() error {
	for _, forward := range append([]string{dbForward}, w.moreForwards...) {
		page, err := w.laptop.Get("http://" + forward)
		if err != nil {
			return err
		}
		if err := lab.Is(strings.TrimSpace(page), dbPage); err != nil {
			return err
		}
	}
	return nil
}

// failNoCall calls in both directions before, during and after a change.
func (w *world) failNoCall(change func()) {
	w.t.Helper()
	w.startPod("db", "echo "+dbPage+" >/index.html; exec httpd -f -p 8080 -h /")
	w.Service(w.shop, "db")
	w.Eventually("the laptop to reach db", w.callDB)
	w.startCaller()

	ctx, stop := context.WithCancel(w.t.Context())
	var outbound sync.WaitGroup
	var calls int
	defer outbound.Wait()
	defer stop()
	outbound.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			if err := w.callDB(); err != nil {
				w.t.Errorf("at %s, a call from the laptop failed: %v", time.Now().Format(time.TimeOnly), err)
			}
			calls++
		}
	})
	change()
	w.WaitEndpoints(w.shop, "hello", 2)
	w.awaitCalls(20)
	stop()
	outbound.Wait()

	log := w.log("caller")
	if strings.Contains(log, "failed\n") {
		w.t.Errorf("calls from a Pod failed:\n%s", strings.ReplaceAll(log, "ok\n", ""))
	}
	w.t.Logf("%d calls from a Pod, and %d from the laptop", strings.Count(log, "ok\n"), calls)
}

// kill sends SIGKILL to a replica once it is ready, and waits until the kubelet reports its end.
func (w *world) kill(pod string) {
	w.t.Helper()
	container := func() corev1.ContainerStatus {
		got, err := w.Client.CoreV1().Pods(w.home).Get(w.t.Context(), pod, metav1.GetOptions{})
		w.Must(err)
		return got.Status.ContainerStatuses[0]
	}
	w.WaitPodReady(w.home, pod)
	id := container().ContainerID
	w.Ctr("tasks", "kill", "--signal", "SIGKILL", strings.TrimPrefix(id, "containerd://"))
	w.Eventually("the kubelet to see the end", func() error {
		now := container()
		return lab.Is(now.State.Running == nil || now.ContainerID != id, true)
	})
}

// awaitFinding waits for a line of doctor's report that holds all the parts.
func (w *world) awaitFinding(parts ...string) {
	w.t.Helper()
	w.Within(2*lab.Patience, fmt.Sprintf("doctor to say %q", parts), func() error {
		doctor := w.Command("meshcon", "doctor", "--gateway-namespace", w.home)
		doctor.Start().Wait()
		if line, found := doctor.Logged(parts...); found {
			w.t.Log(strings.TrimSpace(line))
			return nil
		}
		time.Sleep(500 * time.Millisecond) // each try starts a process
		return fmt.Errorf("it says:\n%s", doctor.Log())
	})
}
