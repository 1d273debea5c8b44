// Package release tests that the programs of the last release work with today's, as they must during an upgrade.
package release

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/app"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m, lab.Options{Release: true}) }

// A version says which build of a program runs.
type version string

const (
	released version = "released"
	current  version = "current"
)

const (
	httpPort   = "ports: [{name: http, port: 80}]"
	anyService = `egress: [{service: "*"}]`
)

// A world is one test's gateway and namespace. The namespace holds the workload
// hello, the Pod web that calls it, and the Service db that it calls.
type world struct {
	*lab.Lab
	t       *testing.T
	shop    string
	gateway *lab.Gateway
	web     *lab.Pod
}

// newWorld makes the test parallel, and installs one version of the chart. No replica runs yet.
func newWorld(t *testing.T, chart version) *world {
	t.Helper()
	t.Parallel()
	l := lab.New(t)
	w := &world{Lab: l, t: t, shop: l.Namespace("shop")}
	opts := lab.GatewayOptions{Watch: []string{w.shop}}
	if chart == released {
		opts.Source = l.Release.Source
	}
	w.gateway = l.Gateway(opts)
	w.web = l.Pod(w.shop, "web")
	l.Backend(w.shop, "db")
	l.Workload(w.shop, "hello", httpPort, anyService)
	return w
}

// A pairing is a gateway of one version, and agents of the other.
type pairing struct{ gateway, agent version }

func eachPairing(t *testing.T, test func(*world, pairing)) {
	t.Parallel()
	for _, p := range []pairing{{gateway: current, agent: released}, {gateway: released, agent: current}} {
		t.Run(fmt.Sprintf("%s agent, %s gateway", p.agent, p.gateway), func(t *testing.T) { test(newWorld(t, p.gateway), p) })
	}
}

// use makes the next replica or agent of this version.
func (w *world) use(v version) {
	w.gateway.Bin = ""
	if v == released {
		w.gateway.Bin = w.Release.Bin
	}
}

func (w *world) startReplica(v version, args ...string) *lab.Replica {
	w.t.Helper()
	w.use(v)
	return w.gateway.StartReplica(args...)
}

// startAgent starts an agent in shop, and does not wait for it.
func (w *world) startAgent(v version, host *lab.Host, workload string, args ...string) *lab.Agent {
	w.t.Helper()
	w.use(v)
	return w.gateway.StartAgent(host, w.shop, workload, args...)
}

// An instance is an agent of hello and its app, which answers as "v1".
type instance struct {
	*lab.Agent
	vm        *lab.Host
	db, proxy string // where, on vm, the agent forwards to the Service db, and runs its proxy
}

// startInstance waits until calls work both ways.
func (w *world) startInstance(v version, args ...string) *instance {
	w.t.Helper()
	in := &instance{vm: w.Remote(), db: w.Loopback(), proxy: w.Loopback()}
	in.Agent = w.startAgent(v, in.vm, "hello",
		append(args, "--instance", "vm-1", "--port", "http="+in.vm.App("v1").Addr, "--forward", in.db+":db:80", "--proxy", in.proxy)...)
	w.web.WaitApp(w.hello(), "v1")
	in.vm.WaitApp(in.db, "db")
	return in
}

// hello returns the ClusterIP and port of the workload's Service.
func (w *world) hello() string { return w.ServiceAddr(w.shop, "hello", 80) }

// connect asks an agent's proxy for target. The error of a refusal holds its status and its message.
func (w *world) connect(in *instance, target string) (net.Conn, error) {
	w.t.Helper()
	conn := in.vm.Connect(in.proxy)
	fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", target)
	resp, err := http.ReadResponse(bufio.NewReader(iotest.OneByteReader(conn)), &http.Request{Method: http.MethodConnect}) //nolint:bodyclose // the body is the connection
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		message, _ := io.ReadAll(resp.Body)
		return nil, fmt.Errorf("%d %s", resp.StatusCode, message)
	}
	return conn, nil
}

// open returns a connection that has carried an exchange with the named app.
func (w *world) open(from *lab.Host, addr, name string) net.Conn {
	w.t.Helper()
	conn := from.Connect(addr)
	w.exchange(conn, name)
	return conn
}

// exchange sends and receives more than a stream's first window, so that flow control must work too.
func (w *world) exchange(conn net.Conn, name string) {
	w.t.Helper()
	conn.SetDeadline(time.Now().Add(lab.Patience))
	got, err := app.Exchange(conn, 4<<20, 4<<20)
	w.Must(err)
	w.Must(lab.Is(got, name))
}

func (w *world) wantReset(conns ...net.Conn) {
	w.t.Helper()
	for _, conn := range conns {
		conn.SetDeadline(time.Now().Add(lab.Patience))
		if _, err := io.ReadAll(conn); !errors.Is(err, syscall.ECONNRESET) {
			w.t.Errorf("the connection to %s: got %v, want a reset", conn.RemoteAddr(), err)
		}
	}
}
