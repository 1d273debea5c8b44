package httproute

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	networkingapi "istio.io/api/networking/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/backend"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/xds/xdstest"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/discovery/fixture"
	"github.com/meshcon/meshcon/meshcon/internal/duplex"
	"github.com/meshcon/meshcon/meshcon/internal/listen"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
	"github.com/meshcon/meshcon/pkg/relay"
)

// A rig is a Proxy on a simulated clock, with the workloads shop/job and shop/other, and the Service shop/api.
type rig struct {
	*Proxy
	*xdstest.Istiod
	t        *testing.T
	registry *prometheus.Registry
	service  *discovery.Service

	mu sync.Mutex
	// pods serve their connections. A nil one takes none.
	pods []func(net.Conn)
	// dials has the workload of each connection that was made.
	dials []string
	open  int
}

func (r *rig) Mesh() route.Mesh {
	return route.Mesh{MeshRules: route.NoMeshRules{}, TrustDomain: "cluster.local", ClusterDomain: "cluster.local"}
}

func (*rig) TrafficPolicies(*discovery.Workload, discovery.Key, string) map[string][]*networkingapi.TrafficPolicy {
	return nil
}

const apiCluster = `"outbound|80||api.shop.svc.cluster.local"`

// test gives every request one route to api, with further fields of its action.
func test(t *testing.T, action string, body func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, registry: prometheus.NewRegistry(), Istiod: xdstest.New(t, `[{match: {prefix: /}, route: {cluster: `+apiCluster+`, `+action+`}}]`)}
		r.Proxy = New(Config{
			Mirror: discovery.New(), Mesh: r, Dial: r.dial, Report: func(discovery.Key, *v1alpha1.RoutingProblem) {},
			Registry: r.registry, Log: slog.New(slog.DiscardHandler),
		})
		r.setRouting("job", v1alpha1.RoutingIstio)
		r.setRouting("other", v1alpha1.RoutingIstio)
		var running sync.WaitGroup
		running.Go(func() { _ = r.Run(t.Context()) })
		t.Cleanup(running.Wait)
		body(t, r)
	})
}

func (r *rig) setRouting(name string, routing v1alpha1.Routing) {
	w := fixture.Member("shop/" + name)
	w.Spec.Routing, w.Spec.Egress = routing, []v1alpha1.EgressRule{{Service: "api"}}
	r.cfg.Mirror.SetWorkload(w.Key, w)
}

func (r *rig) deploy(portName string, pods ...func(net.Conn)) {
	r.service, r.pods = fixture.Service("shop/api", fixture.TCPPort(portName, 80)), pods
	slice := &discovery.Slice{Meta: fixture.Meta("shop/api-1"), Service: "api", Ports: []discovery.SlicePort{{Name: portName, Port: 8080, Protocol: corev1.ProtocolTCP}}}
	for i := range pods {
		slice.Endpoints = append(slice.Endpoints, discovery.Endpoint{Addr: netip.AddrFrom4([4]byte{10, 0, 0, byte(i)}), Ready: true})
	}
	r.cfg.Mirror.SetService(r.service.Key, r.service)
	r.cfg.Mirror.SetSlice(slice.Key, slice)
}

func (r *rig) dial(_ context.Context, workload discovery.Key, to route.Route) (backend.Backend, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	serve := r.pods[to.Pods.Ready[0].Addr().As4()[3]]
	if serve == nil {
		return backend.Backend{}, refusal.New(refusal.DialFailed, "nothing listens")
	}
	r.dials = append(r.dials, workload.Name)
	r.open++
	near, far := duplex.Pipe()
	context.AfterFunc(r.t.Context(), far.Reset)
	go serve(far)
	return backend.Backend{Conn: &closeHook{Conn: near, closed: sync.OnceFunc(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.open--
	})}}, nil
}

// expectBackends checks whose connections have been made, and how many are open.
func (r *rig) expectBackends(dials string, open int) {
	r.t.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := strings.Join(r.dials, " "); got != dials || r.open != open {
		r.t.Fatalf("connections were made for %q and %d are open, want %q and %d", got, r.open, dials, open)
	}
}

type closeHook struct {
	*duplex.Conn
	closed func()
}

func (c *closeHook) Close() error {
	c.closed()
	return c.Conn.Close()
}

// app serves HTTP/1 and h2c.
func (r *rig) app(handler http.HandlerFunc) func(net.Conn) {
	conns, server := listen.NewHandoff(&net.TCPAddr{}), &http.Server{Handler: handler, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(conns) }() // until it is closed
	r.t.Cleanup(func() { _ = server.Close() })
	return func(conn net.Conn) { _ = conns.Give(r.t.Context(), conn) }
}

func says(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.Write([]byte(text)) }
}

// A stream has the methods that the proxy uses.
type stream struct {
	*duplex.Conn
	unused
	ctx context.Context
	end context.CancelFunc
}

type unused struct{ tunnel.Stream }

func (s stream) Context() context.Context { return s.ctx }

func (s stream) Close() error {
	defer s.end()
	return s.Conn.Close()
}

func (s stream) Reset() {
	s.Conn.Reset()
	s.end()
}

// A client is one connection of a workload's to api, in HTTP/1.
type client struct {
	*duplex.Conn
	t  *testing.T
	in *bufio.Reader
}

func (r *rig) connect(workload string) *client {
	near, far := duplex.Pipe()
	s := stream{Conn: far}
	s.ctx, s.end = context.WithCancel(context.Background())
	w := r.cfg.Mirror.Workload(fixture.Key("shop/" + workload))
	go r.Serve(r.t.Context(), w, route.Destination{Service: r.service, Port: r.service.Ports[0]}, s, new(relay.Meter))
	return &client{near, r.t, bufio.NewReader(near)}
}

const get = "GET / HTTP/1.1\r\nHost: api\r\n\r\n"

func (c *client) send(text string) *client {
	c.t.Helper()
	if _, err := io.WriteString(c, text); err != nil {
		c.t.Fatal(err)
	}
	return c
}

// expect reads an answer, whose status and body must begin with want. It reports whether that asks to close the connection.
func (c *client) expect(want string) (closing bool) {
	c.t.Helper()
	_ = c.SetReadDeadline(time.Now().Add(time.Minute))
	resp, err := http.ReadResponse(c.in, nil)
	if err != nil {
		c.t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if got := fmt.Sprintf("%d %s", resp.StatusCode, body); err != nil || !strings.HasPrefix(got, want) {
		c.t.Fatalf("got %.200q (%v), want %q", got, err, want)
	}
	return resp.Close
}
