package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

func TestMain(m *testing.M) {
	lab.Main(m, lab.Options{Tools: []string{"kubectl", "curl", "python3", "node", "java", "microsocks"}, NoRaceBin: true})
}

const httpPort = "ports: [{name: http, port: 80}]"

// A world is one test's gateway, and the two namespaces that it serves.
type world struct {
	*lab.Lab
	t         *testing.T
	shop, pay string
	gateway   *lab.Gateway
	replica   *lab.Replica
}

// newWorld makes the test parallel, and starts one replica with args.
func newWorld(t *testing.T, args ...string) *world {
	t.Helper()
	w := emptyWorld(t)
	w.replica = w.gateway.StartReplica(args...)
	return w
}

// emptyWorld is newWorld with no replica yet.
func emptyWorld(t *testing.T) *world {
	t.Helper()
	t.Parallel()
	return install(t)
}

// aloneWorld is newWorld for a test that needs the processor to itself, or would take it from others.
func aloneWorld(t *testing.T) *world {
	t.Helper()
	lab.Alone(t)
	w := install(t)
	w.replica = w.gateway.StartReplica()
	return w
}

func install(t *testing.T) *world {
	t.Helper()
	l := lab.New(t)
	w := &world{Lab: l, t: t, shop: l.Namespace("shop"), pay: l.Namespace("pay")}
	w.gateway = l.Gateway(lab.GatewayOptions{Watch: []string{w.shop, w.pay}})
	return w
}

// run runs a subtest in this world.
func (w *world) run(name string, test func(*world)) {
	w.t.Run(name, func(t *testing.T) {
		sub := *w
		sub.Lab, sub.t = lab.New(t), t
		test(&sub)
	})
}

func (w *world) kubectl(namespace string, args ...string) string {
	w.t.Helper()
	return w.Command("kubectl", append([]string{"--namespace", namespace}, args...)...).Output()
}

// editService changes a Service as a person would, whoever else is writing to it.
func (w *world) editService(namespace, name string, edit func(*corev1.Service)) {
	w.t.Helper()
	w.Eventually("an edit of Service "+name, func() error {
		service := w.WaitService(namespace, name)
		if service.Annotations == nil {
			service.Annotations = map[string]string{}
		}
		edit(service)
		_, err := w.Client.CoreV1().Services(namespace).Update(w.t.Context(), service, metav1.UpdateOptions{})
		return err
	})
}

// holds returns an error unless text holds every part.
func holds(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("no %q in: %s", part, text)
		}
	}
	return nil
}

func (w *world) wantText(text string, parts ...string) {
	w.t.Helper()
	if err := holds(text, parts...); err != nil {
		w.t.Error(err)
	}
}
