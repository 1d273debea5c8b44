package istio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/mesh"
)

const virtualService = "networking/VirtualService"

// A routed is a scene with a workload job, whose calls Istio routes, and a Service api with the subsets v1 and v2.
type routed struct {
	*scene
	*web
	// other is a second namespace that the gateway watches.
	other string
	// toIstiod is the gateway's only way there.
	toIstiod *lab.Server
	local    map[string]string
	proxy    string
}

var routedJob = []string{"routing: Istio", "serviceAccountName: job", "labels: {app: job, version: v7}"}

func TestIstioRoutesAWorkloadsCalls(t *testing.T) {
	t.Parallel()
	r := &routed{web: &web{byID: map[string][]seen{}}}
	r.scene = newScene(t, func(s *scene, opts *lab.GatewayOptions) {
		r.other, r.toIstiod = s.Namespace("pay"), s.Relay(istiod.Addr())
		opts.Watch, opts.Values = append(opts.Watch, r.other), []string{"istio.istiod=" + r.toIstiod.Addr}
	})
	mesh.InstallHTTPRoutes(r.Lab)
	for _, version := range []string{"v1", "v2"} {
		r.pod(r.shop, "api-"+version, lab.Label("app", "api"), lab.Label("version", version))
	}
	r.Service(r.shop, "api")
	r.object(r.shop, destination, "api", `{host: api, subsets: [{name: v1, labels: {version: v1}}, {name: v2, labels: {version: v2}}]}`)
	r.ServiceAccount(r.shop, "job")
	r.Lab.Workload(r.shop, "job", append(routedJob, `egress: [{service: "*"}, {namespace: `+r.other+`, service: ledger}]`)...)
	r.proxy = r.Loopback()
	_, r.local = r.dialer("job", []string{"api:80", "docs:80", "rpc:80", "bare:80", "hidden:80", "unused:80", "split:80"}, "--proxy", r.proxy)

	for _, step := range []struct {
		name string
		test func(*routed)
	}{
		{"a split is drawn for each request on one connection", splitsEachRequest},
		{"a changed rule is in force within 2 s, by a forward, the proxy and capture", followsChanges},
		{"requests fare as they do with Envoy", matchesEnvoy},
		{"timeouts, retries, mirrors and delays", retriesAndMirrors},
		{"gRPC, streams and WebSocket", carriesStreams},
		{"a route leads only where the workload may go", keepsToEgress},
		{"what is not applied is named", namesWhatIsNotApplied},
		{"a subset may be a sidecar or a remote workload", reachesTheMesh},
		{"the laptop sample", reachesTheLaptop},
		{"calls go on while istiod is away", outlastsIstiod},
		{"a drain fails no request", drainsCleanly},
	} {
		r.run(step.name, func(s *scene) {
			sub := *r
			sub.scene = s
			step.test(&sub)
		})
	}
}

// pod makes one that serves the web under its own name.
func (r *routed) pod(namespace, name string, edits ...func(*corev1.Pod)) {
	p := r.Pod(namespace, name, edits...)
	r.serve(p.Listen(p.Addr(lab.PodPort)), name)
}

// browser calls a Service through its forward.
func (r *routed) browser(service string, h2c bool) *browser {
	b := newBrowser(r.vm, r.local[service+":80"], mesh.Host(r.shop, service), h2c)
	r.t.Cleanup(b.CloseIdleConnections)
	return b
}

var ruleVersions atomic.Int32

// route gives api some rules, and waits until the gateway has them.
func (r *routed) route(rules ...string) (mark string) {
	r.t.Helper()
	mark = fmt.Sprint("rules ", ruleVersions.Add(1), ".")
	rules = append([]string{`{match: [{uri: {exact: /rules}}], directResponse: {status: 200, body: {string: ` + mark + `}}}`}, rules...)
	r.object(r.shop, virtualService, "api", `{hosts: [api], http: [`+strings.Join(rules, ", ")+`]}`)
	b := r.browser("api", false)
	r.Eventually("the new routes", func() error { return b.expect("GET /rules", nil, http.StatusOK, mark) })
	return mark
}

func to(subset string) string { return `route: [{destination: {host: api, subset: ` + subset + `}}]` }

// expectSplit sends 1,000 requests. A share of 10% falls outside these bounds less than once in a million runs.
func (r *routed) expectSplit(b *browser, most, canary string) {
	r.t.Helper()
	counts := map[string]int{}
	for range 1000 {
		a, err := b.send("GET /", "")
		r.Must(err)
		counts[a.Seen.Backend]++
	}
	if n := counts[canary]; n < 52 || n > 152 || counts[most] != 1000-n || b.connections() != 1 {
		r.t.Errorf("%d connections reached %v, want one with a split of 90/10", b.connections(), counts)
	}
}

func splitsEachRequest(r *routed) {
	r.route(`{route: [{destination: {host: api, subset: v1}, weight: 90}, {destination: {host: api, subset: v2}, weight: 10}]}`)
	for _, h2c := range []bool{false, true} {
		b := r.browser("api", h2c)
		r.Eventually("both subsets", func() error { return b.reaches("api-v2", "GET /") })
		r.Eventually("both subsets", func() error { return b.reaches("api-v1", "GET /") })
		r.expectSplit(b, "api-v1", "api-v2")
	}

	labels := []string{
		`reporter="source"`, `source_workload="job"`, `source_workload_namespace="` + r.shop + `"`, `source_canonical_revision="v7"`,
		`destination_service="` + mesh.Host(r.shop, "api") + `"`, `destination_canonical_service="api"`, `destination_version="v1"`,
		`destination_workload="api-v1"`, `request_protocol="http"`, `response_code="200"`, `response_flags="-"`,
	}
	metrics := r.gateway.Replicas[0].Metrics()
	if n := metrics.Sum("istio_requests_total", labels...); n < 1600 || n != metrics.Sum("istio_request_duration_milliseconds_count", labels...) {
		r.t.Errorf("%v requests have the labels %v, or their durations differ", n, labels)
	}
	r.waitReason("job", "Mesh", "Member")
}

func followsChanges(r *routed) {
	r.route(`{` + to("v1") + `}`)
	forward := r.browser("api", false)
	r.Must(forward.reaches("api-v1", "GET /", "X-Canary: yes"))
	r.object(r.shop, virtualService, "api", `{hosts: [api], http: [{match: [{headers: {x-canary: {exact: "yes"}}}], `+to("v2")+`}, {`+to("v1")+`}]}`)
	r.Within(2*time.Second, "the header to choose", func() error { return forward.reaches("api-v2", "GET /", "X-Canary: yes") })
	r.Must(forward.reaches("api-v1", "GET /"))
	r.Must(lab.Is(forward.connections(), 1))

	proxied := newBrowser(r.vm, r.proxy, "api."+r.shop, false)
	proxied.Proxy = http.ProxyURL(&url.URL{Host: r.proxy})
	defer proxied.CloseIdleConnections()
	r.Must(proxied.reaches("api-v2", "GET //api."+r.shop+"/", "X-Canary: yes"))
	r.Must(proxied.reaches("api-v1", "GET //api."+r.shop+"/"))

	curl := []string{"--capture", "command", "--", "curl", "-sS", "-H", "X-Canary: yes", "http://api." + r.shop + "/"}
	if out := r.gateway.NewAgent(r.Remote().OwnFiles(), r.shop, "job", curl...).Output(); !strings.Contains(out, `"Backend":"api-v2"`) {
		r.t.Errorf("under capture, curl got %s", out)
	}

	// The Service that was dialled decides, and not the Host header.
	forward.host = "elsewhere.example.com"
	r.Must(forward.reaches("api-v2", "GET /", "X-Canary: yes"))
}

func retriesAndMirrors(r *routed) {
	r.route(
		`{match: [{uri: {prefix: /timeout}}], timeout: 300ms, `+to("v1")+`}`,
		`{match: [{uri: {prefix: /retry}}], retries: {attempts: 2, retryOn: "503"}, route: [{destination: {host: api}}]}`,
		`{match: [{uri: {prefix: /each}}], retries: {attempts: 1, retryOn: 5xx, perTryTimeout: 500ms}, `+to("v1")+`}`,
		`{match: [{uri: {prefix: /mirror}}], mirror: {host: api, subset: v2}, `+to("v1")+`}`,
		`{match: [{uri: {prefix: /delay}}], fault: {delay: {fixedDelay: 400ms, percentage: {value: 100}}}, `+to("v1")+`}`,
		`{`+to("v1")+`}`)
	b := r.browser("api", false)
	r.Must(b.expect("GET /timeout", []string{"X-Sleep: 1m"}, http.StatusGatewayTimeout, "timeout of 300ms"))
	r.Must(b.expect("GET /each", []string{"X-Sleep: 1m", "X-Id: each"}, http.StatusGatewayTimeout, "perTryTimeout"))
	r.Eventually("both attempts", func() error { return lab.Is(len(r.got("each")), 2) })

	for _, c := range []struct {
		line, body                 string
		failures, status, attempts int
	}{
		{"POST /retry", strings.Repeat("order ", 50_000), 2, 200, 3},
		{"GET /retry", "", 9, 503, 3},
		{"POST /retry?long", strings.Repeat("x", 1<<20+1), 1, 503, 1},
		{"GET /default", "", 1, 503, 1},
	} {
		a, err := b.send(c.line, c.body, "X-Id: "+c.line, fmt.Sprint("X-Fail: ", c.failures))
		r.Must(err)
		got := r.got(c.line)
		if a.Status != c.status || len(got) != c.attempts || a.Seen.Body != c.body || len(got) > 1 && got[0].Backend == got[1].Backend {
			r.t.Errorf("%s: %d after %d attempts, want %d after %d with the whole body, on another pod", c.line, a.Status, len(got), c.status, c.attempts)
		}
	}

	a, err := b.send("POST /mirror", "an order", "X-Id: mirror")
	r.Must(err)
	r.Must(lab.Is(a.Seen.Backend, "api-v1"))
	r.Eventually("the copy", func() error {
		bodies := map[string]string{}
		for _, request := range r.got("mirror") {
			bodies[request.Backend] += request.Body
		}
		return lab.Is(maps.Equal(bodies, map[string]string{"api-v1": "an order", "api-v2": "an order"}), true)
	})

	began := time.Now()
	r.Must(b.reaches("api-v1", "GET /delay"))
	r.Must(lab.Is(time.Since(began) >= 400*time.Millisecond, true))
	metrics := r.gateway.Replicas[0].Metrics()
	for _, flags := range []string{"UT", "URX", "DI"} {
		r.Must(lab.Is(metrics.Sum("istio_requests_total", `response_flags="`+flags+`"`), 1))
	}
}

func carriesStreams(r *routed) {
	r.route(`{timeout: 1s, ` + to("v1") + `}`)
	for _, h2c := range []bool{false, true} {
		b := r.browser("api", h2c)
		body, upload := io.Pipe()
		resp, err := b.RoundTrip(b.request("POST /", body, "X-Echo: yes"))
		r.Must(err)
		r.Must(echoes(upload, resp.Body))
		r.Must(upload.Close())
		rest, err := io.ReadAll(resp.Body)
		r.Must(err)
		r.Must(lab.Is(len(rest), 0))
		r.Must(resp.Body.Close())
	}
	socket := r.webSocket(r.browser("api", false), "/")
	time.Sleep(1100 * time.Millisecond) // past the route's timeout
	r.Must(echoes(socket, socket))

	pod, server, checks := r.Pod(r.shop, "rpc"), grpc.NewServer(), health.NewServer()
	grpc_health_v1.RegisterHealthServer(server, checks)
	ln := pod.Listen(pod.Addr(lab.PodPort))
	go func() { _ = server.Serve(ln) }()
	defer server.Stop()
	r.Service(r.shop, "rpc", func(s *corev1.Service) { s.Spec.Ports[0].Name = "grpc" })
	r.object(r.shop, virtualService, "rpc", `{hosts: [rpc], http: [
  {match: [{headers: {x-abort: {exact: "yes"}}}], fault: {abort: {grpcStatus: ABORTED, percentage: {value: 100}}}, route: [{destination: {host: rpc}}]},
  {route: [{destination: {host: rpc}}]}]}`)
	conn, err := grpc.NewClient("passthrough:///"+r.local["rpc:80"], grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) { return r.vm.DialContext(ctx, "tcp", addr) }))
	r.Must(err)
	defer conn.Close()
	client := grpc_health_v1.NewHealthClient(conn)
	check := func(ctx context.Context, service string, want codes.Code) func() error {
		return func() error {
			_, err := client.Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: service})
			return lab.Is(status.Code(err), want)
		}
	}
	r.Eventually("an injected status", check(metadata.AppendToOutgoingContext(ctx, "x-abort", "yes"), "", codes.Aborted))
	r.Eventually("a status in trailers", check(ctx, "", codes.OK))
	r.Must(check(ctx, "unknown", codes.NotFound)())
	watch, err := client.Watch(ctx, &grpc_health_v1.HealthCheckRequest{})
	r.Must(err)
	for _, want := range []grpc_health_v1.HealthCheckResponse_ServingStatus{grpc_health_v1.HealthCheckResponse_SERVING, grpc_health_v1.HealthCheckResponse_NOT_SERVING} {
		update, err := watch.Recv()
		r.Must(err)
		r.Must(lab.Is(update.GetStatus(), want))
		checks.Shutdown()
	}
	metrics := r.gateway.Replicas[0].Metrics()
	for _, code := range []string{"0", "5"} {
		r.Must(lab.Is(metrics.Sum("istio_requests_total", `request_protocol="grpc"`, `grpc_response_status="`+code+`"`) > 0, true))
	}
}

func (r *routed) webSocket(b *browser, path string) net.Conn {
	r.t.Helper()
	socket, _, err := websocket.Dial(ctx, "ws://"+b.host+path, &websocket.DialOptions{HTTPClient: &http.Client{Transport: b}}) //nolint:bodyclose // it is the socket
	r.Must(err)
	r.t.Cleanup(func() { _ = socket.CloseNow() })
	return websocket.NetConn(ctx, socket, websocket.MessageBinary)
}

// echoes returns an error unless each of a few messages comes back before the next is sent.
func echoes(w io.Writer, r io.Reader) error {
	for _, message := range []string{"one", "two", "three"} {
		back := make([]byte, len(message))
		if _, err := io.WriteString(w, message); err != nil {
			return err
		}
		if _, err := io.ReadFull(r, back); err != nil || string(back) != message {
			return fmt.Errorf("got %q for %q: %w", back, message, err)
		}
	}
	return nil
}

func keepsToEgress(r *routed) {
	consent := func(callers string) {
		r.Apply(r.other, `{apiVersion: v1, kind: Service, metadata: {name: ledger, annotations: {meshcon.io/remote-callers: "`+callers+`"}}}`)
	}
	for _, name := range []string{"ledger", "vault"} {
		r.pod(r.other, name)
		r.Service(r.other, name, lab.Annotation("meshcon.io/remote-callers", "*"))
	}
	ledger, vault := mesh.Host(r.other, "ledger"), mesh.Host(r.other, "vault")
	r.route(
		`{match: [{uri: {prefix: /ledger}}], route: [{destination: {host: `+ledger+`}}]}`,
		`{match: [{uri: {prefix: /vault}}], route: [{destination: {host: `+vault+`}}]}`,
		`{match: [{uri: {prefix: /outside}}], route: [{destination: {host: api.`+r.shop+`}}]}`,
		`{mirror: {host: `+vault+`}, `+to("v1")+`}`)
	b, replica := r.browser("api", false), r.gateway.Replicas[0]
	r.Eventually("an allowed Service", func() error { return b.reaches("ledger", "GET /ledger") })
	r.Must(b.expect("GET /vault", []string{"X-Id: vault"}, http.StatusForbidden, "add it to spec.egress"))
	r.Must(b.expect("GET /outside", nil, http.StatusServiceUnavailable, "no Service of this cluster"))
	r.Must(b.reaches("api-v1", "GET /", "X-Id: vault"))
	r.Eventually("the mirror to be refused", func() error { return lab.Is(replica.Metrics().Sum("meshcon_gateway_mirror_failures_total"), 1) })
	r.Must(lab.Is(len(r.got("vault")), 1))
	r.waitReason("job", "Mesh", "RouteRefused", "VirtualService "+r.shop+"/api leads to "+vault, "spec.egress")

	// The call itself is to api, which stays allowed. What must end is the gateway's connection to ledger.
	socket := r.webSocket(r.browser("api", false), "/ledger")
	r.Must(echoes(socket, socket))
	consent("nobody")
	r.Within(2*time.Second, "the open request to be cut", func() error { return fails(echoes(socket, socket)) })
	r.Must(b.expect("GET /ledger", nil, http.StatusForbidden, "does not take calls from"))
	r.Must(lab.Is(b.connections(), 1))
}

func namesWhatIsNotApplied(r *routed) {
	r.object(r.shop, "networking/WorkloadEntry", "stranger", `{address: 192.0.2.50, labels: {app: api, version: v1}}`)
	r.pod(r.shop, "hidden")
	hidden := r.Service(r.shop, "hidden", lab.Annotation("networking.istio.io/exportTo", "~"))
	defer func() { r.Must(r.Client.CoreV1().Services(r.shop).Delete(ctx, hidden.Name, metav1.DeleteOptions{})) }()
	direct := r.browser("hidden", false)
	r.Eventually("a Service that istiod hides", func() error { return direct.reaches("hidden", "GET /") })
	r.Backend(r.shop, "bare", func(s *corev1.Service) { s.Spec.Ports[0].Name = "web" })
	r.object(r.shop, virtualService, "bare", `{hosts: [bare], http: [{directResponse: {status: 503}}]}`)
	r.vm.WaitApp(r.local["bare:80"], "bare")
	r.object(r.shop, destination, "api-outliers", `{host: api, trafficPolicy: {tls: {mode: ISTIO_MUTUAL}, outlierDetection: {consecutive5xxErrors: 3}}}`)
	r.route(`{corsPolicy: {allowOrigins: [{exact: "https://example.com"}]}, retries: {attempts: 1, retryRemoteLocalities: true}, ` + to("v1") + `}`)
	b := r.browser("api", false)
	for range 20 {
		r.Must(b.reaches("api-v1", "GET /"))
	}

	parts := []string{
		"VirtualService " + r.shop + "/api: the gateway does not apply the filter envoy.filters.http.cors", "route.retryPolicy.retryPriority",
		"DestinationRule " + r.shop + "/api-outliers: the gateway does not apply its trafficPolicy's outlierDetection",
		"VirtualService " + r.shop + "/bare is not applied", "and 1 more",
	}
	r.gateway.Replicas[0].WaitLog("istiod has no routes for " + mesh.Host(r.shop, "hidden"))
	r.gateway.Replicas[0].WaitLog("istiod has endpoints for subset v1", "get no requests")
	r.waitReason("job", "Mesh", "RouteNotApplied", parts...)
	report, _ := r.Command("meshcon", "doctor", "--gateway-namespace", r.gateway.Namespace, r.shop+"/job").Run()
	for _, word := range []string{"RouteNotApplied", "envoy.filters.http.cors", "outlierDetection"} {
		if !strings.Contains(report, word) {
			r.t.Errorf("doctor does not name %s:\n%s", word, report)
		}
	}
}

func reachesTheMesh(r *routed) {
	pod := r.Member(r.shop, "split", mesh.WithSidecar, lab.Label("version", "v1"))
	envoy := r.Envoy(pod.Host, r.Identity(r.shop, "split"))
	envoy.ServeHTTPSidecar(pod.Addr(lab.PodPort), r.serve(r.Node().Listen(r.Loopback()), "sidecar"))
	envoy.Start()
	r.Service(r.shop, "split")
	r.Workload(r.shop, "split-v2", httpPort, "serviceName: split-v2", "labels: {app: split, version: v2}")
	defer r.gateway.StartAgent(r.vm, r.shop, "split-v2", "--port", "http="+r.serve(r.vm.Listen(r.Loopback()), "remote")).Kill()
	r.object(r.shop, destination, "split", `{host: split, subsets: [{name: v1, labels: {version: v1}}, {name: v2, labels: {version: v2}}]}`)
	r.object(r.shop, virtualService, "split", `{hosts: [split], http: [
  {match: [{uri: {prefix: /v2}, sourceLabels: {app: job}}], route: [{destination: {host: split, subset: v2}}]},
  {match: [{sourceLabels: {app: another}}], directResponse: {status: 500}},
  {route: [{destination: {host: split, subset: v1}}]}]}`)
	b := r.browser("split", false)
	r.Eventually("both subsets", func() error {
		for range 10 {
			if err := errors.Join(b.reaches("remote", "GET /v2"), b.reaches("sidecar", "GET /")); err != nil {
				return err
			}
		}
		return nil
	})
	metrics := r.gateway.Replicas[0].Metrics()
	for _, account := range []string{"split", "split-v2"} {
		r.Must(lab.Is(metrics.Sum("istio_requests_total", `source_principal="`+mesh.ID(r.shop, "job"), `destination_principal="`+mesh.ID(r.shop, account)+`"`) >= 10, true))
	}
}

func reachesTheLaptop(r *routed) {
	r.pod(r.shop, "hello")
	r.Service(r.shop, "hello")
	r.ApplyFiles(r.shop, filepath.Join(r.Checkout, "samples", "istio-laptop", "*.yaml"))
	laptop, local := r.Remote(), r.Loopback()
	defer r.gateway.StartAgent(laptop, r.shop, "hello-alice", "--port", "http="+r.serve(laptop.Listen(r.Loopback()), "laptop")).Kill()
	defer r.gateway.StartAgent(r.vm, r.shop, "storefront", "--forward", local+":hello:80").WaitReady().Kill()
	b := newBrowser(r.vm, local, "hello", false)
	defer b.CloseIdleConnections()
	r.Eventually("the laptop", func() error { return b.reaches("laptop", "GET /", "X-Developer: alice") })
	r.Eventually("the pod", func() error { return b.reaches("hello", "GET /") })
	r.Must(b.reaches("hello", "GET /", "X-Developer: bob"))
	r.waitReason("storefront", "Mesh", "Member")
}

func outlastsIstiod(r *routed) {
	r.pod(r.shop, "unused")
	r.Service(r.shop, "unused")
	r.route(`{` + to("v2") + `}`)
	b, unused := r.browser("api", false), r.browser("unused", false)
	r.Must(b.reaches("api-v2", "GET /"))

	r.toIstiod.Stop()
	r.object(r.shop, virtualService, "api", `{hosts: [api], http: [{`+to("v1")+`}]}`)
	r.waitReason("job", "Mesh", "NoRoutes", "the last routes stay in force")
	r.Must(b.reaches("api-v2", "GET /"))
	r.Must(r.browser("api", true).reaches("api-v2", "GET /"))
	r.Must(unused.expect("GET /", nil, http.StatusServiceUnavailable, "has never had Istio's routes for "+mesh.Host(r.shop, "unused")))

	r.toIstiod.Start()
	r.Eventually("the change that was missed", func() error { return b.reaches("api-v1", "GET /") })
	r.Eventually("the first routes", func() error { return unused.reaches("unused", "GET /") })
	r.waitReason("job", "Mesh", "Member")
}

func drainsCleanly(r *routed) {
	r.route(`{` + to("v1") + `}`)
	first, second := r.gateway.Replicas[0], r.gateway.StartReplica()
	local := r.Loopback()
	r.gateway.StartAgent(r.vm, r.shop, "job", "--forward", local+":api:80").WaitReady()

	var callers sync.WaitGroup
	done := make(chan struct{})
	// Connections are opened until both kinds are on the replica that will go. A POST is one that no client repeats by itself.
	for _, h2c := range []bool{false, true} {
		var b *browser
		r.Eventually("a connection on the first replica", func() error {
			before := first.Metrics().Sum("meshcon_gateway_connections_total")
			b = newBrowser(r.vm, local, "api", h2c)
			r.t.Cleanup(b.CloseIdleConnections)
			return errors.Join(b.reaches("api-v1", "POST /"), lab.Is(first.Metrics().Sum("meshcon_gateway_connections_total") > before, true))
		})
		callers.Go(func() {
			for pace := time.Tick(20 * time.Millisecond); ; {
				select {
				case <-done:
					return
				case <-pace:
				}
				if err := b.reaches("api-v1", "POST /"); err != nil {
					r.t.Errorf("with h2c %v: %v", h2c, err)
					return
				}
			}
		})
	}
	r.Must(r.browser("api", false).reaches("api-v1", "GET /")) // and this one stays idle
	status := first.Evict()
	close(done)
	callers.Wait()
	_, cut := first.Logged("outlasted --drain-timeout")
	if status != 0 || cut || second.Metrics().Sum("istio_requests_total") == 0 {
		r.t.Errorf("the replica ended with %d, having cut connections: %v; or the other has had no request", status, cut)
	}
}
