package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/net/proxy"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/app"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

const anyService = `egress: [{service: "*"}]`

// webBackend makes a Service in shop whose Pod answers each request with its host and path.
func (w *world) webBackend(name string) {
	w.t.Helper()
	pod := w.Pod(w.shop, name)
	answer := serveHTTP(func(rw http.ResponseWriter, r *http.Request) { fmt.Fprint(rw, r.Host, r.URL) })
	go answer(pod.Listen(pod.Addr(lab.PodPort)))
	w.Service(w.shop, name)
}

func TestEverySpellingOfANameIsOneService(t *testing.T) {
	w := newWorld(t, "--cluster-domain", "corp.example")
	w.Backend(w.shop, "db")
	w.Workload(w.shop, "job", "egress: [{service: db}]")
	vm := w.caller(w.shop, "job")
	vm.waitCall("db:80", "db")
	for _, suffix := range []string{"", "." + w.shop, "." + w.shop + ".svc", "." + w.shop + ".svc.corp.example"} {
		for _, target := range []string{"db" + suffix + ":80", strings.ToUpper("db"+suffix) + ".:80"} {
			if name, err := vm.call(target); name != "db" {
				t.Errorf("%s: got %q, %v", target, name, err)
			}
		}
	}
}

func TestAForwardedPortLeadsToItsService(t *testing.T) {
	w := newWorld(t)
	w.Backend(w.shop, "db")
	w.Backend(w.shop, "secret")
	w.Workload(w.shop, "job", "egress: [{service: db}]")
	db, secret := w.Port(), w.Loopback()
	vm := w.caller(w.shop, "job", "--forward", fmt.Sprint(db, ":db:80"), "--forward", secret+":secret."+w.shop+":80")
	vm.WaitApp(fmt.Sprint("127.0.0.1:", db), "db")
	w.wantTurnedAway(vm.Host, fmt.Sprint(vm.Outside, ":", db))

	w.wantTurnedAway(vm.Host, secret)
	vm.agent.WaitLog(w.shop + "/job may not call " + w.shop + "/secret: add it to spec.egress")
}

func TestTheProxySpeaksHTTPConnectAndSOCKS5(t *testing.T) {
	w := newWorld(t)
	w.webBackend("api")
	w.Backend(w.shop, "db")
	w.Workload(w.shop, "job", "egress: [{service: api}, {service: db}]")
	vm := w.caller(w.shop, "job")
	vm.waitCall("db:80", "db")
	vm.waitOpen("api:80")

	api := "api." + w.shop + "/a?b=c"
	for _, args := range [][]string{{"--proxy", vm.proxy}, {"--proxytunnel", "--proxy", vm.proxy}, {"--socks5-hostname", vm.proxy}} {
		curl := func(url string) *lab.Process {
			return vm.Command("curl", append(args, "--silent", "--show-error", "--fail", url)...)
		}
		w.Must(lab.Is(curl("http://"+api).Output(), api))
		if _, status := curl("http://secret/").Run(); status == 0 {
			t.Errorf("curl %v reached a Service that has no rule", args)
		}
	}
	w.wantText(vm.Command("curl", "--silent", "--include", "--proxy", vm.proxy, "http://secret/").Output(), "403", "add it to spec.egress")

	socks, err := proxy.SOCKS5("tcp", vm.proxy, nil, dialer{vm.Host})
	w.Must(err)
	conn, err := socks.Dial("tcp", "db:80")
	w.Must(err)
	defer conn.Close()
	w.wantAlive(conn)
}

type dialer struct{ from *lab.Host }

func (d dialer) Dial(_, addr string) (net.Conn, error) { return d.from.Dial(addr) }

func TestTheProxyDialsOtherNamesFromItsOwnMachine(t *testing.T) {
	w := newWorld(t)
	w.Workload(w.shop, "job")
	vm := w.caller(w.shop, "job")
	addr := w.Loopback()
	w.Node().ServeOn(app.Handler("the gateway's loopback"), addr)
	vm.ServeOn(app.Handler("the agent's loopback"), addr)
	name, err := vm.call(addr)
	w.Must(errors.Join(err, lab.Is(name, "the agent's loopback")))
}

func TestDialJoinsStandardStreamsToAService(t *testing.T) {
	w := newWorld(t)
	w.Pod(w.shop, "upper").Serve(func(conn net.Conn) {
		text, _ := io.ReadAll(conn)
		fmt.Fprint(conn, strings.ToUpper(string(text)))
	})
	w.Service(w.shop, "upper")
	w.Workload(w.shop, "job", "egress: [{service: upper}]")
	vm := w.caller(w.shop, "job")
	vm.waitOpen("upper:80")

	dial := w.gateway.NewAgent(vm.Host, w.shop, "job", "dial", "upper."+w.shop+":80")
	dial.Stdin = strings.NewReader("quiet")
	w.Must(errors.Join(lab.Is(dial.Output(), "QUIET"), lab.Is(dial.Log(), "")))

	refused := w.gateway.NewAgent(vm.Host, w.shop, "job", "dial", "db:80")
	w.wantFailure(refused.Process, 1, "add it to spec.egress")
}

func TestAWrongNameOrPortIsExplainedToTheCaller(t *testing.T) {
	w := newWorld(t)
	w.Backend(w.shop, "db")
	w.Service(w.shop, "empty")
	w.Pod(w.shop, "deaf")
	w.Service(w.shop, "deaf")
	w.Workload(w.shop, "job", `egress: [{service: "*"}, {namespace: unwatched, service: db}]`)
	vm := w.caller(w.shop, "job")
	vm.waitRefusal("bd:80", http.StatusNotFound, "no Service "+w.shop+"/bd")
	vm.waitRefusal("db.unwatched:80", http.StatusNotFound, "watches its namespace")
	vm.waitRefusal("db:8080", http.StatusNotFound, "it has http 80")
	vm.waitRefusal("db_1:80", http.StatusBadRequest, "SERVICE.NAMESPACE")
	vm.waitRefusal("empty:80", http.StatusServiceUnavailable, "no ready endpoint")
	vm.waitRefusal("deaf:80", http.StatusServiceUnavailable, "refused")
}

func TestCallsAreSpreadOverTheEndpointsThatAnswer(t *testing.T) {
	w := newWorld(t)
	pods := map[string]*lab.Pod{}
	for _, name := range []string{"a", "b", "deaf", "unready"} {
		pods[name] = w.Pod(w.shop, name, lab.Label("app", "db"))
	}
	pods["unready"].SetReady(false)
	for _, name := range []string{"a", "b", "unready"} {
		pods[name].App(name)
	}
	w.Service(w.shop, "db")
	w.Workload(w.shop, "job", anyService)
	vm := w.caller(w.shop, "job")
	vm.waitCall("db:80", "a", "b")
	if counts := w.tally(100, vm.call, "db:80"); counts["a"] < 10 || counts["b"] < 10 || len(counts) != 2 {
		t.Errorf("100 calls were spread as %v", counts)
	}

	// With none ready, one that is terminating still serves.
	pods["a"].Terminate()
	pods["deaf"].Delete()
	w.Eventually("calls to leave the terminating Pod", func() error { return lab.Is(w.tally(20, vm.call, "db:80")["b"], 20) })
	pods["b"].Delete()
	vm.waitCall("db:80", "a")
}

func TestOneRemoteWorkloadCallsAnother(t *testing.T) {
	w := newWorld(t)
	w.Workload(w.shop, "hello", httpPort)
	w.instance("hello", "v1")
	peer := w.gateway.StartReplica()
	w.Workload(w.pay, "job", "egress: [{namespace: "+w.shop+", service: hello}]")
	near, far := w.caller(w.pay, "job", "--gateway", w.replica.Addr()), w.caller(w.pay, "job", "--gateway", peer.Addr())

	target := "hello." + w.shop + ":80"
	near.waitRefusal(target, http.StatusForbidden, v1alpha1.AnnotationRemoteCallers)
	w.kubectl(w.shop, "annotate", "rw/hello", v1alpha1.AnnotationRemoteCallers+"="+w.pay)
	near.waitCall(target, "v1")
	far.waitCall(target, "v1")
}
