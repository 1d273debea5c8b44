package agent_test

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/meshcon/meshcon/meshcon/agent"
	"github.com/meshcon/meshcon/meshcon/agent/internal/fake"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A rig is an agent, and a replica on loopback that it is set up to reach.
type rig struct {
	*agent.Agent
	t       *testing.T
	replica *fake.Replica
	log     fake.Log
	drain   func() // ends Run's context
	wait    func() error
}

func newRig(t *testing.T, cfg agent.Config) *rig {
	r := &rig{t: t, replica: &fake.Replica{Name: "gw-1", Profile: tunnel.Profile{
		ClusterDomain: "cluster.local", Namespaces: []string{"shop"}, Ports: []tunnel.DeclaredPort{{Name: "http", Number: 80}},
	}}}
	ca := fake.NewCA(t)
	server := &tls.Config{Certificates: []tls.Certificate{ca.Issue(tunnel.ServerName, time.Hour)}}
	cfg.Gateways = []string{fake.Serve(t, func(conn net.Conn) { r.replica.Serve(tls.Server(conn, server)) })}
	cfg.CAPins, cfg.Workload, cfg.Tunnels, cfg.Logger = []string{tunnel.Pin(ca.Cert)}, "shop/hello", 1, r.log.Logger()
	if cfg.Token == nil {
		cfg.Token = func(context.Context) (string, error) { return "token", nil }
	}
	if cfg.DrainTimeout == 0 {
		cfg.DrainTimeout = -1
	}
	r.Agent = must(agent.New(cfg))
	return r
}

func (r *rig) run() *rig {
	ctx, cancel := context.WithCancel(r.t.Context())
	done := make(chan error)
	go func() { done <- r.Run(ctx) }()
	r.drain, r.wait = cancel, sync.OnceValue(func() error { return <-done })
	r.t.Cleanup(func() {
		if _ = r.wait(); r.t.Failed() {
			r.t.Log(&r.log)
		}
	})
	return r
}

func (r *rig) start() *rig {
	r.t.Helper()
	if err := r.run().WaitConnected(r.t.Context()); err != nil {
		r.t.Fatal(err)
	}
	return r
}

func (r *rig) tunnel() *fake.Tunnel { return r.replica.Tunnels()[0] }

func (r *rig) waitState(what string, holds func(tunnel.State) bool) {
	r.t.Helper()
	fake.Eventually(r.t, what, func() bool { return holds(r.tunnel().State()) })
}

func ready(s tunnel.State) bool { return s.Ready }

var caller = netip.MustParseAddrPort("10.244.0.7:40000")

// call is a pod's connection to a port of the workload.
func (r *rig) call(port string) (tunnel.Stream, error) {
	s, err := r.tunnel().Open(tunnel.Inbound{Port: tunnel.Port{Name: port}, Caller: tunnel.Caller{Addr: caller}}.Request())
	if err != nil {
		return nil, err
	}
	return s, s.Await(r.t.Context())
}

// bound returns the address in the log's line with this message.
func (r *rig) bound(message string) string {
	return regexp.MustCompile(message + `.* addr=(\S+)`).FindStringSubmatch(r.log.String())[1]
}

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

// exchange sends a last message, and wants want back, and then a clean end.
func exchange(t *testing.T, conn net.Conn, message, want string) {
	t.Helper()
	defer conn.Close()
	_, _ = io.WriteString(conn, message)
	_ = conn.(interface{ CloseWrite() error }).CloseWrite()
	if got, err := io.ReadAll(conn); string(got) != want || err != nil {
		t.Errorf("got %q, %v, want %q", got, err, want)
	}
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error with %q", err, words)
	}
}
