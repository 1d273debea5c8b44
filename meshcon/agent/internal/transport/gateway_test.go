package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"go.uber.org/goleak"

	"github.com/meshcon/meshcon/meshcon/agent/internal/fake"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// greeter is a gateway that says "hi" inside TLS.
func greeter(cert tls.Certificate) func(net.Conn) {
	return func(conn net.Conn) {
		_, _ = io.WriteString(tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{cert}}), "hi")
		_, _ = io.Copy(io.Discard, conn)
	}
}

func (g Gateway) dial(ctx context.Context) (net.Conn, error) {
	raw, err := g.Reach(ctx)
	if err != nil {
		return nil, err
	}
	return g.Secure(ctx, raw, nil)
}

func gatewayAt(addr string, trust TrustConfig) Gateway {
	return Gateway{
		Address: must(ParseAddress(addr)), Network: must(NewNetwork(ProxyEnv{}, "")), Trust: must(NewTrust(trust, new(fake.Log).Logger())),
	}
}

func greet(ctx context.Context, dial func(context.Context) (net.Conn, error)) error {
	ctx, cancel := context.WithCancel(ctx)
	conn, err := dial(ctx)
	cancel() // it bounds only the dial
	if err != nil {
		return err
	}
	defer conn.Close()
	got := make([]byte, 2)
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != "hi" {
		return errors.Join(err, errors.New("no greeting"))
	}
	return nil
}

// expect wants success if want is empty, and otherwise a failure with those words and no secret.
func expect(t *testing.T, err error, want string, rejection bool) {
	t.Helper()
	_, rejected := errors.AsType[RejectedError](err)
	switch {
	case err == nil && want == "":
	case err == nil, want == "", rejected != rejection, !strings.Contains(err.Error(), want), strings.Contains(err.Error(), "hunter2"):
		t.Errorf("got %v (a rejection: %v), want %q (%v)", err, rejected, want, rejection)
	}
}

func TestTheGatewayIsChecked(t *testing.T) {
	ca, other := fake.NewCA(t), fake.NewCA(t)
	pin, otherPin := tunnel.Pin(ca.Cert), tunnel.Pin(other.Cert)
	good, named := ca.Issue(tunnel.ServerName, time.Hour), ca.Issue("gw.example", time.Hour)
	borrowed := other.Issue(tunnel.ServerName, time.Hour)
	borrowed.Certificate = append(borrowed.Certificate, ca.Cert.Raw)
	for name, c := range map[string]struct {
		cert  tls.Certificate
		trust TrustConfig
		want  string
	}{
		"by file":                    {good, TrustConfig{CAFiles: []string{other.File(), ca.File()}}, ""},
		"by pin":                     {good, TrustConfig{Pins: []string{otherPin, pin}}, ""},
		"by another name":            {named, TrustConfig{Pins: []string{pin}, ServerName: "gw.example"}, ""},
		"no CA":                      {good, TrustConfig{}, "give its CA with --ca-pin"},
		"wrong file":                 {good, TrustConfig{CAFiles: []string{other.File()}}, "compare --ca-file"},
		"wrong pin":                  {good, TrustConfig{Pins: []string{otherPin}}, "compare --ca-pin"},
		"pinned CA that didn't sign": {borrowed, TrustConfig{Pins: []string{pin}}, "not trusted"},
		"wrong name":                 {named, TrustConfig{Pins: []string{pin}}, "set --server-name"},
		"expired":                    {ca.Issue(tunnel.ServerName, -time.Hour), TrustConfig{Pins: []string{pin}}, "this machine's clock"},
	} {
		t.Run(name, func(t *testing.T) {
			expect(t, greet(t.Context(), gatewayAt(fake.Serve(t, greeter(c.cert)), c.trust).dial), c.want, true)
		})
	}
}

func TestACAFileIsReadAtEveryDialAndABrokenOneIsIgnored(t *testing.T) {
	ca, file := fake.NewCA(t), fake.NewCA(t).File()
	g := gatewayAt(fake.Serve(t, greeter(ca.Issue(tunnel.ServerName, time.Hour))), TrustConfig{CAFiles: []string{file}})
	expect(t, greet(t.Context(), g.dial), "not trusted", true)
	expect(t, os.Rename(ca.File(), file), "", false)
	expect(t, greet(t.Context(), g.dial), "", false)
	expect(t, os.WriteFile(file, []byte("-----BEGIN CERT"), 0o600), "", false)
	expect(t, greet(t.Context(), g.dial), "", false)

	_, err := NewTrust(TrustConfig{CAFiles: []string{file}}, nil)
	expect(t, err, "--ca-file", false)
}

func TestTheWrongPortIsExplained(t *testing.T) {
	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	expect(t, greet(t.Context(), gatewayAt(web.Listener.Addr().String(), TrustConfig{}).dial), "does not speak TLS", true)
	expect(t, greet(t.Context(), gatewayAt(fake.Closed, TrustConfig{}).dial), "refused", false)
}

func TestWebSocket(t *testing.T) {
	ca, outer := fake.NewCA(t), fake.NewCA(t)
	gateway := greeter(ca.Issue(tunnel.ServerName, time.Hour))
	mux := http.NewServeMux()
	mux.HandleFunc("/tunnel", func(w http.ResponseWriter, r *http.Request) {
		ws := must(websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{tunnel.WebSocketProtocol}}))
		defer func() { _ = ws.CloseNow() }()
		gateway(websocket.NetConn(r.Context(), ws, websocket.MessageBinary))
	})
	mux.Handle("/login", http.RedirectHandler("/tunnel", http.StatusFound))
	mux.HandleFunc("/down", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	ingress := httptest.NewUnstartedServer(mux)
	ingress.TLS = &tls.Config{Certificates: []tls.Certificate{outer.Issue("127.0.0.1", time.Hour)}}
	ingress.Config.ErrorLog = log.New(io.Discard, "", 0)
	ingress.StartTLS()
	defer ingress.Close()

	dial := func(path string, inner, outer *fake.CA) error {
		trust := TrustConfig{CAFiles: []string{inner.File()}, IngressCAFile: outer.File()}
		return greet(t.Context(), gatewayAt("wss://"+ingress.Listener.Addr().String()+path+"?key=hunter2", trust).dial)
	}
	expect(t, dial("/tunnel", ca, outer), "", false)
	expect(t, dial("/tunnel", ca, ca), "--ingress-ca-file", true)
	expect(t, dial("/tunnel", outer, outer), "compare --ca-file", true)
	expect(t, dial("/typo", ca, outer), "404 Not Found instead of opening a WebSocket", true)
	expect(t, dial("/login", ca, outer), "302 Found", true)
	expect(t, dial("/down", ca, outer), "502 Bad Gateway", false)
}

var addresses = map[string]string{ // empty if refused
	"gw.example":                     "gw.example:15441",
	"gw.example:443":                 "gw.example:443",
	"fd00::1":                        "[fd00::1]:15441",
	"[fd00::1]:1":                    "[fd00::1]:1",
	"WSS://gw.example/t?key=hunter2": "wss://gw.example/t",
	"":                               "",
	":15441":                         "",
	"gw:0":                           "",
	"gw:65536":                       "",
	"gw:port":                        "",
	"gw:1/path":                      "",
	"gw:1:2":                         "",
	"https://gw/?key=hunter2":        "",
	"wss://gw:0/?key=hunter2":        "",
	"wss://u:hunter2@gw/":            "",
}

func TestParseAddress(t *testing.T) {
	for text, want := range addresses {
		a, err := ParseAddress(text)
		if err == nil && a.String() != want || err != nil && (want != "" || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%q: got %v, %v, want %q", text, a, err, want)
		}
	}
}

func FuzzParseAddress(f *testing.F) {
	for seed := range addresses {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		a, err := ParseAddress(s)
		if err != nil {
			return
		}
		if host, port, err := net.SplitHostPort(net.JoinHostPort(a.host, a.port)); err != nil || host != a.host || port != a.port {
			t.Errorf("%q cannot be dialled as %q: %v", s, a, err)
		}
	})
}

func FuzzParsePin(f *testing.F) {
	f.Add("sha256:" + strings.Repeat("ab", 32))
	f.Add(" SHA256:" + strings.Repeat("AB:", 31) + "AB\r\n")
	f.Add("sha256:abcd")
	f.Fuzz(func(t *testing.T, s string) {
		pin, err := ParsePin(s)
		if again, _ := ParsePin(pin); err == nil && (again != pin || len(pin) != len("sha256:")+64 || pin != strings.ToLower(pin)) {
			t.Errorf("%q became %q, then %q", s, pin, again)
		}
	})
}

func TestABusyReplicaIsARefusalAndNoNetworkFault(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.WriteString(conn, tunnel.BusyAlert)
			_ = conn.Close()
		}
	}()
	_, err := gatewayAt(listener.Addr().String(), TrustConfig{}).dial(t.Context())
	if refused := refusal.As(err); refused == nil || refused.Reason != refusal.Limit {
		t.Errorf("got %v, want a refusal for a limit", err)
	}
}
