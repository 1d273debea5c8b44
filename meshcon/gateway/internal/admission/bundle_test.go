package admission

import (
	"context"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/identity"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/h2"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/resume"
	"github.com/meshcon/meshcon/pkg/hbone"
)

// A token of names is the name of whoever shows it.
type names struct{}

type named struct {
	holder
	name string
}

func (n named) String() string { return n.name }

func (names) Verify(_ context.Context, token string) (identity.Identity, *refusal.Error) {
	if token == "" {
		return nil, refusal.New(refusal.BadToken, "no good")
	}
	return named{holder{&issuer{}, time.Now().Add(time.Hour)}, token}, nil
}

// greet returns a tunnel, and the answer to its hello.
func greet(t *testing.T, server *Server, hello tunnel.Hello) (tunnel.Session, tunnel.Message) {
	t.Helper()
	near, far := net.Pipe()
	go server.Handle(far)
	conn := h2.Client(near, h2.Config{Accept: tunnel.Stream.Reset})
	t.Cleanup(func() { _ = conn.Close() })
	stream, err := conn.Open(tunnel.Request{Authority: tunnel.ControlAuthority, Header: tunnel.Header{{Name: tunnel.HeaderResume, Value: "1"}}})
	if err != nil {
		t.Fatal(err)
	}
	control := tunnel.NewControl(stream, tunnel.MaxMessageSize)
	_ = control.Send(tunnel.Message{Hello: &hello})
	answer, err := control.Receive()
	if err != nil {
		t.Fatal(err)
	}
	return conn, answer
}

func TestOnlyItsOwnAgentCanTakeOverAHeldStream(t *testing.T) {
	other := discovery.Key{Namespace: "shop", Name: "other"}
	for name, c := range map[string]struct {
		change func(*tunnel.Hello)
		takes  bool
	}{
		"the agent itself":      {func(*tunnel.Hello) {}, true},
		"with no secret":        {func(h *tunnel.Hello) { h.Bundle = "" }, false},
		"with a wrong secret":   {func(h *tunnel.Hello) { h.Bundle += "A" }, false},
		"with no valid token":   {func(h *tunnel.Hello) { h.Token = "" }, false},
		"as another identity":   {func(h *tunnel.Hello) { h.Token = "mallory" }, false},
		"as another instance":   {func(h *tunnel.Hello) { h.AgentID = "76543210" }, false},
		"as another workload's": {func(h *tunnel.Hello) { h.Workload = other.Name }, false},
	} {
		for state, draining := range map[string]bool{"serving": false, "draining": true} {
			t.Run(name+", "+state, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					mirror, log, budget := discovery.New(), slog.New(slog.DiscardHandler), hbone.NewBudget(1<<20)
					for _, key := range []discovery.Key{workload, other} {
						mirror.SetWorkload(key, &discovery.Workload{Meta: discovery.Meta{Key: key}})
					}
					server := New(Config{
						Secure: func(_ context.Context, raw net.Conn) (net.Conn, error) { return raw, nil }, Verifier: names{},
						Mirror: mirror, Roster: roster.New(), Keeper: resume.NewKeeper(budget, 1<<20),
						Call:    func(_ discovery.Key, _ *roster.Way, s tunnel.Stream) { _ = s.Accept(nil) },
						Refused: func(discovery.Key, string, *refusal.Error) {}, Telemetry: telemetry.New(log, false), Log: log,
					})
					t.Cleanup(func() {
						server.Close()
						time.Sleep(time.Minute) // for the last timers
					})
					hello := tunnel.Hello{
						Version: 1, AgentID: "01234567", Namespace: workload.Namespace, Workload: workload.Name, Token: "alice",
						Features: tunnel.Features{tunnel.FeatureResume},
					}
					first, answer := greet(t, server, hello)
					number := hbone.Field{Name: "meshcon-stream", Value: "1"}
					if call, _ := first.Open(tunnel.Request{Authority: "db:80", Header: tunnel.Header{number}}); call.Await(t.Context()) != nil {
						t.Fatal("the call was refused")
					}
					_ = first.Close()
					if draining {
						server.Drain()
					}

					hello.Bundle = answer.Welcome.Bundle
					c.change(&hello)
					second, answer := greet(t, server, hello)
					if admitted := answer.Welcome != nil; draining && admitted != c.takes {
						t.Errorf("admitted: %v", admitted)
					}
					leg, err := second.Open(tunnel.Request{Authority: "leg:0", Header: tunnel.Header{
						number, {Name: "meshcon-leg", Value: "1"}, {Name: "meshcon-received", Value: "0"}, {Name: "meshcon-kept", Value: "0"},
					}})
					if err == nil {
						err = leg.Await(t.Context())
					}
					if (err == nil) != c.takes {
						t.Errorf("asking for the stream gave %v", err)
					}
				})
			})
		}
	}
}
