package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httputil"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/util/cert"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/app"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// connectCommand prepares `meshcon connect` in the namespace shop.
func (w *world) connectCommand(host *lab.Host, kubeconfig string, args ...string) *lab.Process {
	w.t.Helper()
	p := host.Command("meshcon", append([]string{"connect", "--gateway-namespace", w.gateway.Namespace, "-n", w.shop}, args...)...)
	p.Env = []string{"KUBECONFIG=" + kubeconfig, "MESHCON_CONNECT_TIMEOUT=" + lab.Patience.String()}
	return p
}

// temporaries returns the names of the temporary workloads in shop, and then of their ServiceAccounts.
func (w *world) temporaries() (names []string) {
	w.t.Helper()
	for _, resource := range []schema.GroupVersionResource{
		v1alpha1.SchemeGroupVersion.WithResource("remoteworkloads"), corev1.SchemeGroupVersion.WithResource("serviceaccounts"),
	} {
		list, err := w.Dynamic.Resource(resource).Namespace(w.shop).List(w.t.Context(), metav1.ListOptions{LabelSelector: v1alpha1.LabelTemporary})
		w.Must(err)
		for _, item := range list.Items {
			names = append(names, item.GetName())
		}
	}
	return names
}

func (w *world) wantNothingLeft() {
	w.t.Helper()
	if left := w.temporaries(); len(left) > 0 {
		w.t.Errorf("left behind: %v", left)
	}
}

var grantCommand = regexp.MustCompile(`(?m)^  (kubectl .*)$`)

// grantAsTold runs the commands that a failed run has printed, of which there must be n.
func (w *world) grantAsTold(p *lab.Process, n int) {
	w.t.Helper()
	commands := grantCommand.FindAllStringSubmatch(p.Log(), -1)
	if len(commands) != n {
		w.t.Fatalf("want %d commands in:\n%s", n, p.Log())
	}
	for _, command := range commands {
		w.Command("sh", "-c", command[1]).Output()
	}
}

func TestConnectNeedsOnlyAKubeconfig(t *testing.T) {
	w := emptyWorld(t)
	dev := w.Developer(w.shop, w.gateway.Namespace)
	w.replica = w.gateway.StartReplica("--audience", "this-cluster")
	w.webBackend("api")
	w.Backend(w.shop, "db")
	w.Backend(w.pay, "ledger", lab.Annotation("meshcon.io/remote-callers", "*"))
	w.ServiceAccount(w.shop, "first")
	w.Workload(w.shop, "hello", httpPort, anyService, "principals: [{google: a@b.iam.gserviceaccount.com}, {serviceAccount: first}, {serviceAccount: absent}]")
	laptop := w.Remote()

	// The lab has no kubelet here, so meshcon/e2e/node tests the port-forward itself.
	unpublished := w.connectCommand(laptop, dev.Kubeconfig, "--", "true")
	w.Must(lab.Is(unpublished.Start().Wait(), 1))
	w.wantText(unpublished.Log(), "create pods/portforward in the namespace "+w.gateway.Namespace, "--role meshcon-port-forward --user "+dev.Name, "give --gateway")
	w.wantNothingLeft()
	w.gateway.Publish(w.replica)

	w.run("a command", func(w *world) {
		out, status := w.connectCommand(laptop, dev.Kubeconfig, "--", "sh", "-c", "curl -sS --fail --retry 20 --retry-all-errors -o /dev/null http://api/ && curl -sS http://api/cart; exit 42").Run()
		if out != "api/cart" || status != 42 {
			w.t.Errorf("got %q and status %d", out, status)
		}
		w.wantNothingLeft()
	})

	w.run("a captured command", func(w *world) {
		p := w.connectCommand(laptop, dev.Kubeconfig, "--capture", "command", "--", "curl", "-sS", "--noproxy", "*", "http://api/cart")
		w.Must(lab.Is(p.Output(), "api/cart"))
		w.wantNothingLeft()
	})

	w.run("a temporary workload", func(w *world) {
		m := w.machine()
		p := w.connectCommand(m.Host, dev.Kubeconfig, "--proxy", m.proxy, "--port", "http="+m.ServeOn(app.Handler("laptop"), "127.0.0.1:8080").Addr,
			"--port", "stats=8125/udp").Start()
		m.waitCall("db:80", "db")
		m.waitRefusal("ledger."+w.pay+".svc.cluster.local:80", http.StatusForbidden, "spec.egress")
		name := w.temporaries()[0]
		p.WaitLog("can call this machine at " + name + "." + w.shop)
		w.Pod(w.shop, "web").WaitApp(w.ServiceAddr(w.shop, name, 8080), "laptop")
		w.Must(lab.Is(w.kubectl(w.shop, "get", "service", name, "-o", "jsonpath={.spec.ports[?(@.port==8125)].protocol}"), "UDP"))
		w.wantTurnedAway(w.Pod(w.pay, "web").Host, w.ServiceAddr(w.shop, name, 8080))

		// The gateway does this to a laptop that sleeps for long.
		p.Freeze()
		w.DeleteWorkload(w.shop, name)
		w.Eventually("the ServiceAccount to follow its workload", func() error { return lab.Is(len(w.temporaries()), 0) })
		p.Thaw()
		w.Eventually("both to come back", func() error { return lab.Is(strings.Join(w.temporaries(), " "), name+" "+name) })
		m.waitCall("db:80", "db")

		w.Must(lab.Is(p.Stop(), 0))
		w.wantNothingLeft()
	})

	w.run("signals", func(w *world) {
		p := w.connectCommand(laptop, dev.Kubeconfig).Start()
		w.Eventually("the workload", func() error { return lab.Is(len(w.temporaries()) > 0, true) })
		p.Signal(syscall.SIGHUP)
		p.Wait()
		w.wantNothingLeft()

		p = w.connectCommand(laptop, dev.Kubeconfig, "--", "sh", "-c", "echo started; exec sleep 60").Start()
		p.WaitLog("started")
		w.Must(lab.Is(p.Stop(), 128+int(syscall.SIGTERM)))
		w.wantNothingLeft()
	})

	w.run("failed starts", func(w *world) {
		w.Workload(w.shop, "robot", "principals: [{google: a@b.iam.gserviceaccount.com}]")
		w.Workload(w.shop, "orphan")
		for args, advice := range map[string]string{
			"--proxy 192.0.2.1:3128":        "--proxy",
			"bash":                          "there is no RemoteWorkload " + w.shop + "/bash",
			"robot":                         "no ServiceAccount principal",
			"orphan":                        "create serviceaccount orphan",
			"-n default":                    "does not watch the namespace default",
			"--gateway-namespace " + w.shop: "give --gateway-namespace",
			"--connect-timeout 3s --ca-pin sha256:" + strings.Repeat("0", 64) + " -- true": "add --port-forward",
		} {
			w.wantFailure(w.connectCommand(laptop, dev.Kubeconfig, strings.Fields(args)...), 1, advice)
			w.wantNothingLeft()
		}
	})

	w.run("missing rights", func(w *world) {
		succeeds := func(p *lab.Process) {
			w.Eventually("the new rights to be enough", func() error { return lab.Is(p.Start().Wait(), 0) })
		}
		named := w.connectCommand(laptop, w.User().Kubeconfig, "hello", "--", "true")
		w.Must(lab.Is(named.Start().Wait(), 1))
		w.wantText(named.Log(), "you may not get remoteworkloads.meshcon.io or create serviceaccounts/token in the namespace "+w.shop)
		w.grantAsTold(named, 1)
		succeeds(named)

		temporary := w.connectCommand(laptop, w.User().Kubeconfig, "--", "true")
		w.Must(lab.Is(temporary.Start().Wait(), 1))
		w.wantText(temporary.Log(), "you may not create remoteworkloads.meshcon.io", "you may not create serviceaccounts")
		w.grantAsTold(temporary, 2)
		succeeds(temporary)
		w.wantNothingLeft()
	})

	w.run("a named workload outlasts its tokens", func(w *world) {
		const life = 5 * time.Second
		var made atomic.Int32
		kubeconfig := w.APIProxy(dev, func(proxy *httputil.ReverseProxy) http.Handler {
			proxy.ModifyResponse = func(answer *http.Response) error { return w.shortenToken(answer, life, &made) }
			return proxy
		})
		m := &machine{Host: w.Node(), w: w, proxy: w.Loopback()}
		p := w.connectCommand(m.Host, kubeconfig, w.shop+"/hello", "--proxy", m.proxy, "--port", "http="+m.App("named").Addr).Start()
		conn, opened := m.open("db:80"), time.Now()
		w.Pod(w.shop, "caller").WaitApp(w.ServiceAddr(w.shop, "hello", 80), "named")
		w.Eventually("the first token to expire", func() error { return lab.Is(time.Since(opened) > life+time.Second && made.Load() > 2, true) })
		w.wantAlive(conn)

		conn.Close()
		w.Must(lab.Is(p.Stop(), 0))
		w.GetWorkload(w.shop, "hello") // still there
	})
}

// shortenToken replaces a token that the API server has made, for ten minutes, with a like one that lasts for life.
func (w *world) shortenToken(answer *http.Response, life time.Duration, made *atomic.Int32) error {
	path := strings.Split(answer.Request.URL.Path, "/")
	if path[len(path)-1] != "token" || answer.StatusCode != http.StatusCreated {
		return nil
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	if err != nil {
		return err
	}
	var request authenticationv1.TokenRequest
	if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, &request); err != nil {
		return err
	}
	made.Add(1)
	request.Status.Token = w.ShortToken(w.shop, path[len(path)-2], request.Spec.Audiences[0], life)
	body, err = json.Marshal(request)
	answer.Header, answer.Body = http.Header{"Content-Type": {"application/json"}}, io.NopCloser(bytes.NewReader(body))
	return err
}

func TestConnectVerifiesAGatewayThatHasACertificateOfItsOwn(t *testing.T) {
	w := emptyWorld(t)
	dev := w.Developer(w.shop, w.gateway.Namespace)
	certFile, keyFile := w.File("tls.crt", ""), w.File("tls.key", "")
	issue := func(name string) {
		chain, key, err := cert.GenerateSelfSignedCertKey(name, nil, nil)
		w.Must(err)
		w.Rewrite(certFile, string(chain))
		w.Rewrite(keyFile, string(key))
	}
	issue("old.example.com")
	w.gateway.Publish(w.gateway.StartReplica("--tls-cert-file", certFile, "--tls-key-file", keyFile))
	issue("*.example.org")
	w.Eventually("mesh-env to follow the certificate", func() error { return lab.Is(w.gateway.MeshEnv("SERVER_NAME"), "meshcon.example.org") })
	w.connectCommand(w.Remote(), dev.Kubeconfig, "--ca-file", certFile, "--", "true").Output()
}
