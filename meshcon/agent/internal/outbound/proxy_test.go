package outbound

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/meshcon/meshcon/meshcon/agent/internal/dial"
	"github.com/meshcon/meshcon/meshcon/agent/internal/fake"
	"github.com/meshcon/meshcon/meshcon/agent/internal/traffic"
	"github.com/meshcon/meshcon/meshcon/internal/listen"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/relay"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A world refuses every dial, and notes where it was meant to go.
type world struct {
	unknown bool // no profile has arrived

	mu      sync.Mutex
	dialled []string
}

var profile = tunnel.Profile{ClusterDomain: "cluster.local", Namespaces: []string{"shop"}}

func (w *world) note(where string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.dialled = append(w.dialled, where)
}

func (w *world) Dial(_ context.Context, target tunnel.Target, _ *relay.Caller) (tunnel.Stream, error) {
	w.note("inside " + target.String())
	return nil, refusal.New(refusal.Forbidden, "add it to spec.egress")
}

func (w *world) Profile(context.Context) (tunnel.Profile, error) {
	if w.unknown {
		return tunnel.Profile{}, errors.New("no tunnel")
	}
	return profile, nil
}

type outside struct{ *world }

func (o outside) DialHTTP(ctx context.Context, target string) (net.Conn, *url.URL, error) {
	conn, err := o.Dial(ctx, target)
	return conn, nil, err
}

func (o outside) Dial(_ context.Context, target string) (net.Conn, error) {
	o.note("outside " + target)
	return nil, syscall.ECONNREFUSED
}

// A scripted listener gives each of its results, and then waits to be closed.
type scripted struct {
	net.Listener
	results []error // nil stands for conn
	conn    net.Conn
	closed  chan struct{}
}

func (l *scripted) Addr() net.Addr { return l.conn.LocalAddr() }
func (l *scripted) Close() error   { close(l.closed); return nil }

func (l *scripted) Accept() (net.Conn, error) {
	if len(l.results) == 0 {
		<-l.closed
		return nil, net.ErrClosed
	}
	err := l.results[0]
	l.results = l.results[1:]
	return l.conn, err
}

// ask sends request to a proxy in memory, after so many accepts have failed. It
// returns all that comes back before the proxy hangs up.
func (w *world) ask(t *testing.T, request string, failures ...error) (answer string) {
	synctest.Test(t, func(t *testing.T) {
		log := new(fake.Log).Logger()
		ledger := traffic.NewLedger("outbound", prometheus.NewRegistry(), log)
		proxy := &Proxy{Dialer: &dial.Dialer{Cluster: w, Outside: outside{w}, Calls: ledger, Others: ledger}, Log: log}
		client, conn := net.Pipe()
		defer client.Close()
		go proxy.Serve(t.Context(), listen.Guard(&scripted{results: append(failures, nil), conn: conn, closed: make(chan struct{})}, listen.Config{Log: log}))
		go func() { _, _ = io.WriteString(client, request) }()
		_ = client.SetDeadline(time.Now().Add(time.Hour))
		got, _ := io.ReadAll(client)
		answer = string(got)
	})
	return answer
}

func socksTo(host string) string {
	return fmt.Sprintf("\x05\x01\x00\x05\x01\x00\x03%c%s\x00\x50", len(host), host)
}

func TestAClusterNameIsNeverDialledOutside(t *testing.T) {
	for host, side := range map[string]string{
		"db": "inside", "DB.Shop.": "inside", "db.pay.svc": "inside", "db.pay.svc.cluster.local": "inside",
		"db.pay": "outside", "localhost": "outside", "127.0.0.1": "outside",
	} {
		w := new(world)
		get := w.ask(t, "GET http://"+host+"/ HTTP/1.0\r\n\r\n")
		connect := w.ask(t, "CONNECT "+host+":80 HTTP/1.1\r\nHost: other\r\n\r\n")
		socks := w.ask(t, socksTo(host))
		if want := slices.Repeat([]string{side + " " + host + ":80"}, 3); !slices.Equal(w.dialled, want) {
			t.Errorf("dialled %q, want %q", w.dialled, want)
		}
		status, text, code := " 403 ", "spec.egress", byte(replyNotAllowed)
		if side == "outside" {
			status, text, code = " 502 ", "refused", replyRefused
		}
		for _, answer := range []string{get, connect} {
			if !strings.Contains(answer, status) || !strings.Contains(answer, text) {
				t.Errorf("%s: answered %q", host, answer)
			}
		}
		if socks != accepted+string(socksReply(code)) {
			t.Errorf("%s: answered %q", host, socks)
		}
	}
}

func TestWithNoProfileANameIsNotGuessedAt(t *testing.T) {
	w := &world{unknown: true}
	if answer := w.ask(t, "GET http://db.shop/ HTTP/1.0\r\n\r\n"); !strings.Contains(answer, "no tunnel") || len(w.dialled) > 0 {
		t.Errorf("dialled %q, and answered %q", w.dialled, answer)
	}
}

func TestAMistakenClientIsTold(t *testing.T) {
	for request, want := range map[string]string{
		"GET / HTTP/1.0\r\n\r\n": "this port is a proxy",
		"CONNECT " + strings.Repeat("a", 20_000) + ":80 HTTP/1.0\r\n\r\n": "not a name and a port",
		"CONNECT db HTTP/1.0\r\n\r\n":                                     "not a name and a port",
		"\x04\x01\x00\x50\x7f\x00\x00\x01\x00":                            "\x00\x5b",
		"\x16\x03\x01\x00\x05hello\r\n\r\n":                               " 400 ",
	} {
		if answer := new(world).ask(t, request); !strings.Contains(answer, want) {
			t.Errorf("%q: answered %q", request, answer)
		}
	}
}

func TestRunningOutOfDescriptorsIsSurvived(t *testing.T) {
	if answer := new(world).ask(t, socksTo("db"), syscall.EMFILE, syscall.EMFILE); answer == "" {
		t.Error("the listener was given up")
	}
}

// Whatever a client says, the proxy claims no success that it did not have,
// and sends no cluster name outside.
func FuzzProxy(f *testing.F) {
	for _, seed := range []string{
		"", "\x05", "GET http://db/ HTTP/1.1\r\n", socksTo("db.shop"), "\x04\x01",
		"GET http://db.shop/?a;b HTTP/1.1\r\nHost: x\r\n\r\nCONNECT [::1]:1 HTTP/1.1\r\n\r\n",
		"POST http://x.invalid/ HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\nUpgrade: h2c\r\n\r\n0\r\n\r\n",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, request string) {
		w := new(world)
		answer := w.ask(t, request)
		for _, dialled := range w.dialled {
			side, target, _ := strings.Cut(dialled, " ")
			if host, _, _ := net.SplitHostPort(target); profile.InCluster(host) && side == "outside" {
				t.Errorf("dialled %s", dialled)
			}
		}
		if resp, err := http.ReadResponse(bufio.NewReader(bytes.NewBufferString(answer)), nil); err == nil {
			defer resp.Body.Close()
			if resp.StatusCode == http.StatusOK {
				t.Errorf("nothing could be reached, yet it answered %q", answer)
			}
		}
	})
}
