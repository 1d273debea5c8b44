package node

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// These tests serve the whole cluster, so they are not parallel.

func TestTheReadmeLeadsToAWorkloadThatOutlastsARollout(t *testing.T) {
	l := lab.New(t)
	w := &world{Lab: l, t: t, home: "meshcon-system", shop: "shop"}
	t.Cleanup(func() {
		run(l, "helm uninstall meshcon --ignore-not-found --namespace meshcon-system; kubectl delete namespace shop --ignore-not-found --wait=false")
		l.ApplyFiles("", filepath.Join(l.Checkout, "manifests", "crds", "*.yaml"))
	})
	explain(l, w.home, w.shop)
	run(l, "kubectl delete -f manifests/crds")
	const global = "kubectl get -o name crds,clusterroles,clusterrolebindings"
	before := run(l, global)

	run(l, readme.install)
	w.startLaptop()
	run(l, "kubectl apply -f samples/first-workload")
	disconnect := w.connectByPortForward()

	// The test plays the cloud. kube-proxy then routes the balancer's address.
	run(l, `kubectl -n meshcon-system patch service meshcon-public --subresource status --patch '{"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.10"}]}}}'`)
	agent := shell(l, w.laptop, readme.agent)
	agent.Env = []string{"MESHCON_FORWARD=" + w.forward()}
	agent.Start()
	l.WaitEndpoints(w.shop, "hello", 2)
	run(l, "meshcon doctor shop/hello")

	w.failNoCall(func() {
		run(l, "kubectl -n meshcon-system rollout restart deployment/meshcon")
		w.awaitRollout()
	})
	disconnect()

	run(l, l.CodeBlocks("docs/install.md", "Uninstall")[0])
	l.Eventually("all that was ours to go", func() error {
		left := run(l, `kubectl -n meshcon-system get -o name all,endpointslices,leases,secrets,cm,sa,roles,rolebindings,pdb,netpol
			kubectl -n shop get -o name services
			kubectl -n shop get -o name endpointslices -l kubernetes.io/service-name!=db`)
		return lab.Is(strings.Join(strings.Fields(left), " "), "configmap/kube-root-ca.crt serviceaccount/default service/db")
	})
	l.Must(lab.Is(run(l, global), before))
}

func TestAnUpgradeFromTheReleaseFailsNoCall(t *testing.T) {
	w := newWorld(t)
	w.LoadImage("lab.test/meshcon:release", filepath.Join(w.Release.Bin, "meshcon"))
	run(w.Lab, "cd "+w.Release.Source+`
		kubectl apply --server-side --force-conflicts -f manifests/crds
		helm install meshcon manifests/chart --set image.repository=lab.test/meshcon,image.tag=release --namespace `+w.home)
	w.connect(filepath.Join(w.Release.Bin, "meshcon-agent"))
	meshEnv := "kubectl -n " + w.home + " get configmap mesh-env -o jsonpath='{.data.CA_PIN} {.data.AUDIENCE}'"
	before := run(w.Lab, meshEnv)

	w.failNoCall(func() {
		run(w.Lab, strings.ReplaceAll(w.CodeBlocks("docs/install.md", "Upgrade")[0], "meshcon-system", w.home))
		w.awaitRollout()
	})
	for _, pod := range w.replicas() {
		w.Must(lab.Is(strings.HasPrefix(pod.Spec.Containers[0].Image, lab.Registry), true))
	}
	w.Must(lab.Is(run(w.Lab, meshEnv), before))
	run(w.Lab, "meshcon doctor --gateway-namespace "+w.home+" "+w.shop+"/hello")
}
