package node

import (
	"strings"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

func TestAReplicaInACrashLoopGetsNoCalls(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.install()
	w.connect("meshcon-agent")
	w.startCaller()

	// The kubelet restarts a container at once, then after 10 s, then after 20 s.
	pod := w.replicas()[0].Name
	for range 3 {
		w.WaitPodReady(w.home, pod)
		w.WaitEndpoints(w.shop, "hello", 2)
		w.kill(pod)
	}
	took := w.Within(3*time.Second, "its endpoint to go", func() error { return lab.Is(len(w.Slices(w.shop, "hello")), 1) })
	t.Logf("withdrawn %s after the kubelet's report", took)
	w.Within(10*time.Second, "kube-proxy to follow", func() error { return lab.Is(strings.Contains(w.awaitCalls(20), "failed"), false) })
	w.awaitFinding(pod, "exit code 137")

	w.WaitPodReady(w.home, pod)
	w.WaitEndpoints(w.shop, "hello", 2)
}

func TestDoctorNamesTheCauseOfABrokenInstallAndHelmRemovesIt(t *testing.T) {
	for _, broken := range []struct {
		name, flag string
		want       []string
	}{
		{"wrong flag", "--set 'extraArgs={--no-such-flag}'", []string{"unknown flag: --no-such-flag", "exit code 2"}},
		{"image not pushed", "--set-string image.tag=missing", []string{"cannot pull", "meshcon:missing"}},
		{"no node fits", "--set nodeSelector.disk=none", []string{"has no node", "selector"}},
	} {
		t.Run(broken.name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.install(broken.flag)
			w.awaitFinding(broken.want...)
			// Helm 4's default way to wait can report an object as left while it is still being deleted.
			run(w.Lab, "helm uninstall meshcon --cascade foreground --wait=legacy --timeout 1m --namespace "+w.home)
		})
	}
}

func TestHelmUninstallAloneLeavesNoEndpoint(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.install()
	w.connect("meshcon-agent")
	run(w.Lab, "helm uninstall meshcon --namespace "+w.home)
	w.Eventually("the Pods to go", func() error { return lab.Is(len(w.replicas()), 0) })
	w.Eventually("their slices to go", func() error { return lab.Is(len(w.Slices(w.shop, "hello")), 0) })
}
