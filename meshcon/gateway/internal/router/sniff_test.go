package router

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

const httpRequest = "GET / HTTP/1.1\r\n\r\n"

// callSilently sends nothing until it is answered, as a caller under capture or through SOCKS does.
func (r *testReplica) callSilently() net.Conn {
	stream, err := newTunnel(r.t, func(s tunnel.Stream) { r.Outbound(job, &roster.Way{Name: "laptop"}, s) }).Open(tunnel.Request{Authority: "db:80"})
	must(r.t, err)
	must(r.t, stream.Await(r.t.Context()))
	return stream
}

func send(t *testing.T, conn net.Conn, text string) {
	_, err := io.WriteString(conn, text)
	must(t, errors.Join(err, conn.(tunnel.Stream).CloseWrite()))
}

func TestOnAnUnnamedPortOnlyACallThatBeginsWithHTTPMovesToASecondConnection(t *testing.T) {
	for name, c := range map[string]struct {
		greeting, sent string
		connections    int32
	}{
		"HTTP":                    {"", httpRequest, 2},
		"another protocol":        {"", "ping", 1},
		"nothing":                 {"", "", 1},
		"the server speaks first": {"220 hello", httpRequest, 1},
	} {
		t.Run(name, func(t *testing.T) {
			test(t, func(t *testing.T, g *rig) {
				var connections atomic.Int32
				g.deploy(g.joinMesh().sidecar("db", func(a mtls.Accepted) {
					connections.Add(1)
					_, _ = io.WriteString(a.Conn, c.greeting)
					echo(a.Conn)
				}))
				began, conn := time.Now(), g.replica(1).callSilently()
				if _, err := io.ReadFull(conn, make([]byte, len(c.greeting))); err != nil || time.Since(began) > 0 {
					t.Errorf("the greeting took %v: %v", time.Since(began), err)
				}
				time.Sleep(time.Minute)
				send(t, conn, c.sent)
				expectAnswer(t, conn, c.sent)
				if got := connections.Load(); got != c.connections {
					t.Errorf("the sidecar got %d connections, want %d", got, c.connections)
				}
			})
		})
	}
}

func TestACallIsResetIfItsSecondConnectionReachesAnImpostor(t *testing.T) {
	test(t, func(t *testing.T, g *rig) {
		m := g.joinMesh()
		servers := make(chan pod, 2)
		servers <- m.sidecar("db", func(a mtls.Accepted) { echo(a.Conn) })
		servers <- m.sidecar("impostor", func(mtls.Accepted) { t.Error("the impostor got a call") })
		p := m.sidecar("db", nil)
		p.serve = func(conn net.Conn) { (<-servers).serve(conn) }
		g.deploy(p)
		conn := g.replica(1).callSilently()
		_, err := io.WriteString(conn, httpRequest)
		must(t, err)
		if text, err := answer(conn); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("got %q and %v, want a reset", text, err)
		}
	})
}
