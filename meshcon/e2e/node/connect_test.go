package node

import (
	"net/http"
	"net/http/httputil"
	"strings"
	"sync/atomic"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// portForwarded is where the laptop reaches the Service db through `meshcon connect`.
const portForwarded = "127.0.0.1:8082"

// connectByPortForward runs `meshcon connect` on the laptop, as a developer, and adds its forward to
// those that failNoCall uses. No load balancer may have an address yet.
func (w *world) connectByPortForward() (stop func()) {
	w.t.Helper()
	developer := w.Developer(w.shop, w.home)
	binding := developer.Bind(w.home, "Role", "meshcon-port-forward")
	w.Must(lab.Is(run(w.Lab, "kubectl -n "+w.home+" get configmap mesh-env -o jsonpath={.data.MCON_ADDR}"), ""))

	connect := w.laptop.Command("meshcon", "connect", "--kubeconfig", developer.Kubeconfig, "-n", w.shop, "--forward", portForwarded+":db:80").Start()
	w.Eventually("a tunnel to each replica", func() error {
		replicas := run(w.Lab, "kubectl -n "+w.shop+" get remoteworkloads -l meshcon.io/temporary -o jsonpath={.items[*].status.gateways[*].instances[*].name}")
		if !connect.Running() {
			w.t.Fatalf("meshcon connect has ended:\n%s", connect.Log())
		}
		return lab.Is(len(strings.Fields(replicas)), 2)
	})
	w.moreForwards = append(w.moreForwards, portForwarded)

	// Kubernetes 1.30 has no port-forward over a WebSocket.
	var refused atomic.Bool
	old := w.APIProxy(developer, func(api *httputil.ReverseProxy) http.Handler {
		return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			if strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
				refused.Store(true)
				rw.WriteHeader(http.StatusBadRequest)
				return
			}
			api.ServeHTTP(rw, r)
		})
	})
	run(w.Lab, "meshcon connect --kubeconfig "+old+" -n "+w.shop+" -- true")
	w.Must(lab.Is(refused.Load(), true))

	return func() {
		w.t.Helper()
		w.Must(lab.Is(connect.Stop(), 0))
		w.Must(lab.Is(run(w.Lab, "kubectl -n "+w.shop+" get -o name remoteworkloads,serviceaccounts -l meshcon.io/temporary"), ""))
		run(w.Lab, "kubectl -n "+w.home+" delete rolebinding "+binding)
	}
}
