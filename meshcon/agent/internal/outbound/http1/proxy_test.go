package http1

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/meshcon/meshcon/meshcon/agent/internal/dial"
	"github.com/meshcon/meshcon/meshcon/agent/internal/traffic"
	"github.com/meshcon/meshcon/pkg/relay"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A rig is a proxy whose clients and servers the test plays by hand. The host is always a.
type rig struct {
	t       *testing.T
	pair    func() (net.Conn, net.Conn)
	proxy   *Proxy
	via     *url.URL
	servers chan peer
	serving sync.WaitGroup
}

func newRig(t *testing.T, pair func() (net.Conn, net.Conn)) *rig {
	r := &rig{t: t, pair: pair, servers: make(chan peer, 2*maxIdlePerHost)}
	ledger := traffic.NewLedger("external", prometheus.NewRegistry(), slog.New(slog.DiscardHandler))
	r.proxy = &Proxy{Dialer: &dial.Dialer{Outside: r, Exempt: dial.Exempt("a"), Others: ledger}}
	t.Cleanup(func() { r.serving.Wait(); r.proxy.CloseIdle() })
	return r
}

func sockets() (net.Conn, net.Conn) {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	defer l.Close()
	return must(net.Dial("tcp", l.Addr().String())), must(l.Accept())
}

// pipes work on a simulated clock. A reset of one is a close.
func pipes() (net.Conn, net.Conn) {
	a, b := net.Pipe()
	return a, pipe{b}
}

type pipe struct{ net.Conn }

func (p pipe) Reset() { p.Close() }

func (r *rig) connect() (peer, net.Conn) {
	ours, theirs := r.pair()
	r.t.Cleanup(func() { ours.Close() })
	ours.SetDeadline(time.Now().Add(2 * maxLinger))
	return peer{ours, r.t, bufio.NewReader(ours)}, theirs
}

func (r *rig) Dial(context.Context, string) (net.Conn, error) {
	server, conn := r.connect()
	r.servers <- server
	return conn, nil
}

func (r *rig) DialHTTP(ctx context.Context, addr string) (net.Conn, *url.URL, error) {
	return must(r.Dial(ctx, addr)), r.via, nil
}

func (r *rig) client() peer {
	client, conn := r.connect()
	r.serving.Go(func() { r.proxy.Serve(r.t.Context(), conn, strings.NewReader("")) })
	return client
}

func (r *rig) server() peer {
	r.t.Helper()
	select {
	case server := <-r.servers:
		return server
	case <-time.After(maxLinger):
		r.t.Fatal("the proxy dialled no server")
		return peer{}
	}
}

// A peer's texts are written with \n for \r\n.
type peer struct {
	net.Conn
	t  *testing.T
	in *bufio.Reader
}

func wire(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }

func (p peer) say(text string) peer {
	p.t.Helper()
	if _, err := io.WriteString(p, wire(text)); err != nil {
		p.t.Fatalf("writing %.100q: %v", text, err)
	}
	return p
}

func (p peer) hear(text string) peer {
	p.t.Helper()
	got := make([]byte, len(wire(text)))
	if n, err := io.ReadFull(p.in, got); string(got) != wire(text) {
		p.t.Fatalf("got  %q, %v\nwant %q", got[:n], err, wire(text))
	}
	return p
}

// hearEnd wants nothing more but a clean end, or else the error want.
func (p peer) hearEnd(want error) {
	p.t.Helper()
	if rest, err := io.ReadAll(p.in); len(rest) > 0 || !errors.Is(err, want) {
		p.t.Errorf("ended with %q, %v, want %v", rest, err, want)
	}
}

const (
	get        = "GET http://a/ HTTP/1.1\nHost: a\n\n"
	gotten     = "GET / HTTP/1.1\nHost: a\n\n"
	oldGet     = "GET http://a/ HTTP/1.0\n\n"
	ok         = "HTTP/1.1 200 OK\nContent-Length: 2\n\nok"
	refusal401 = "HTTP/1.1 401 Unauthorized\nContent-Length: 2\n\nno"
	inChunks   = "HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n"
)

func TestARequestChangesOnlyInWhatIsAboutOneConnection(t *testing.T) {
	const post, posted = "POST http://a/ HTTP/1.1\nHost: a\n", "POST / HTTP/1.1\nHost: a\n"
	cases := map[string]string{
		"\nGET http://a?q HTTP/1.1\nhOST: b\n\n":   "GET /?q HTTP/1.1\nhOST: a\n\n",
		"GET HTTP://me:pw@a:80 HTTP/1.0\n\n":       "GET / HTTP/1.1\nHost: a:80\n\n",
		post + "X: 1\n\t2\nte: gzip, trailers\n\n": posted + "X: 1 2\nte: trailers\n\n",
		post + "Proxy-Authorization: x\nproxy-connection: x\nKeep-Alive: 1\nUpgrade: x\nTE: gzip\nConnection: x-hop\nX-Hop: 1\n\n": posted + "\n",
		// No server may find the end of a body elsewhere than the proxy did.
		post + "Connection: Content-Length, Host\ncontent-length: 2\nContent-Length: 2\n\nhi": posted + "content-length: 2\n\nhi",
		post + "Content-Length: 1\ntransfer-encoding: Chunked\n\n2;x\nhi\n0\n\n":              posted + "transfer-encoding: chunked\n\n2\nhi\n0\n\n",
		"POST http://a/ HTTP/1.0\nTransfer-Encoding: chunked\nContent-Length: 2\n\nhi":        "POST / HTTP/1.1\nContent-Length: 2\nHost: a\n\nhi",
	}
	for _, same := range []string{
		"GET /%2F/a|b HTTP/1.1\nHost: a\n\n", "GET /50% HTTP/1.1\nHost: a\n\n", `GET //x/../é{}"?%zz;?# HTTP/1.1` + "\nHost: a\n\n", "GET /? HTTP/1.1\nHost: a\n\n",
		"PUT / HTTP/1.1\nz: 1\nSOAPAction: \"x\"\nhost: a\nZ: 2\nx_y: \nPragma: no-cache\ncontent-length: 0\n\n",
		posted + "Transfer-Encoding: chunked\nTrailer: x-SUM\n\n2\nhi\n0\nx-SUM: 7\n\n",
	} {
		cases[strings.Replace(same, " /", " http://a/", 1)] = same
	}
	for sent, want := range cases {
		r := newRig(t, sockets)
		r.client().say(sent)
		r.server().hear(want)
	}
}

func TestAResponseChangesOnlyInWhatIsAboutOneConnection(t *testing.T) {
	const head = "HEAD http://a/ HTTP/1.1\nHost: a\n\n"
	for _, c := range []struct{ request, sent, want string }{
		{request: get, sent: "HTTP/1.1 299 Fine by me\nETag: 1\nset-cookie: a\nWWW-Authenticate: b\nSet-Cookie: c\ncontent-length: 6\n\n<html>"},
		{request: get, sent: "HTTP/1.1 103 Early Hints\nlink: x\n\n" + inChunks + "2\nok\n0\ngrpc-status: 0\n\n"},
		{request: get, sent: "HTTP/1.1 304 Not Modified\nContent-Length: 9\n\n"},
		{request: head, sent: "HTTP/1.1 200 OK\nContent-Length: 9\n\n"},
		{get, "HTTP/1.1 200 OK\nConnection: close, X\nX: 1\nContent-Length : 1\nContent-Length: 2\n\nok", ok},
		{get, "HTTP/1.0 200 OK\n\nok", inChunks + "2\nok\n0\n\n"},
		{get, "HTTP/1.1 200 OK\nContent-Length: 1\nTransfer-Encoding: chunked\n\n0\n\n", inChunks + "0\n\n"},
		{oldGet, "HTTP/1.1 100 Continue\n\n" + inChunks + "2\nok\n0\n\n", "HTTP/1.1 200 OK\nConnection: close\n\nok"},
		{"GET http://a/ HTTP/1.0\nConnection: Keep-Alive\n\n", ok, "HTTP/1.1 200 OK\nContent-Length: 2\nConnection: keep-alive\n\nok"},
	} {
		r := newRig(t, sockets)
		client := r.client().say(c.request)
		server := r.server()
		must(http.ReadRequest(server.in))
		server.say(c.sent).Close()
		if c.want == "" {
			c.want = c.sent
		}
		if client.hear(c.want); c.request != oldGet {
			client.say(get)
			r.server().hear(gotten)
		} else {
			client.hearEnd(nil)
		}
	}
}

func TestABadRequestReachesNoServer(t *testing.T) {
	const start = "POST http://a/ HTTP/1.1\nHost: a\n"
	for request, status := range map[string]string{
		start + "Content-Length: 1\nContent-Length: 2\n\n": "400",
		start + "Content-Length: -1\n\n":                   "400",
		start + "Content-Length : 1\n\n":                   "400",
		start + "Transfer-Encoding: gzip, chunked\n\n":     "400",
		start + "X: a\rContent-Length: 1\n\n":              "400",
		start + "Host: b\n\n":                              "400",
		start + "no colon\n\n":                             "400",
		"GET http://a/ HTTP/1.1\n Host: a\n\n":             "400",
		"GET http://a/ HTTP/1.1\n\n":                       "400",
		"GET http://a/b c HTTP/1.0\n\n":                    "400",
		"GET http://a/b\rc HTTP/1.0\n\n":                   "400",
		"GET http:///b HTTP/1.0\n\n":                       "400",
		"GET ftp://a/ HTTP/1.0\n\n":                        "400",
		"GET http://a/ HTTP/2.0\n\n":                       "505",
		start + strings.Repeat("X: y\n", maxRequestHead/5): "431",
	} {
		r := newRig(t, sockets)
		if r.client().say(request).hear("HTTP/1.1 " + status); len(r.servers) > 0 {
			t.Errorf("%.100q was passed on", request)
		}
	}
}

func TestABadResponseIsABadGateway(t *testing.T) {
	for _, response := range []string{
		"", "SSH-2.0\n\n", "HTTP/1.1 200 OK\nX: 1", "HTTP/1.1 000 No\n\n", "HTTP/1.1 200 OK\nContent-Length: 1\nContent-Length: 2\n\n",
		"HTTP/1.1 101 Switching Protocols\nConnection: Upgrade\nUpgrade: x\n\n",
	} {
		r := newRig(t, sockets)
		client := r.client().say(get)
		r.server().hear(gotten).say(response).Close()
		client.hear("HTTP/1.1 502")
	}
}

func TestACutNeverLooksClean(t *testing.T) {
	for _, c := range []struct{ request, sent, heard string }{
		{oldGet, inChunks + "2\nok\n", "HTTP/1.1 200 OK\nConnection: close\n\nok"},
		{get, inChunks + "2\nok\n0\n", inChunks + "2\nok\n"},
		{get, strings.TrimSuffix(ok, "k"), strings.TrimSuffix(ok, "k")},
	} {
		r := newRig(t, sockets)
		client := r.client().say(c.request)
		server := r.server().hear(gotten).say(c.sent)
		client.hear(c.heard)
		server.Close()
		client.hearEnd(syscall.ECONNRESET)
	}
	for _, rest := range []string{"\n", "Content-Length: 3\n\nhi", "Transfer-Encoding: chunked\n\n2\nhi\n"} {
		r := newRig(t, sockets)
		client := r.client().say("PUT http://a/ HTTP/1.1\nHost: a\n" + rest)
		server := r.server().hear("PUT / HTTP/1.1\nHost: a\n" + rest)
		client.Close()
		server.hearEnd(syscall.ECONNRESET)
	}
}

const (
	uploadSize = 20 << 20
	put        = "PUT http://a/ HTTP/1.1\nHost: a\nContent-Length: 20971520\n\n"
	putHeard   = "PUT / HTTP/1.1\nHost: a\nContent-Length: 20971520\n\n"
)

// upload sends the body of put in the background.
func (p peer) upload() (wait func() error) {
	sent := make(chan error, 1)
	go func() { _, err := p.Write(make([]byte, uploadSize)); sent <- err }()
	return func() error { return <-sent }
}

func TestAnEarlyResponseReachesAClientThatSendsItsWholeBodyFirst(t *testing.T) {
	for how, then := range map[string]func(peer){
		"closes": func(server peer) { server.Close() },
		"reads on": func(server peer) {
			must(io.CopyN(io.Discard, server.in, uploadSize))
			server.Close()
		},
	} {
		r := newRig(t, sockets)
		client := r.client().say(put)
		sent := client.upload()
		then(r.server().hear(putHeard).say(refusal401))
		if err := sent(); err != nil {
			t.Fatalf("with a server that %s: %v", how, err)
		}
		client.hear(refusal401).say(get)
		r.server().hear(gotten)
	}
}

func TestAResetInMidUploadDoesNotEndAResponseCleanly(t *testing.T) {
	for range 20 { // either the upload or the response meets the reset
		r := newRig(t, sockets)
		client := r.client().say(put)
		sent := client.upload()
		server := r.server().hear(putHeard).say("HTTP/1.1 200 OK\n\nok")
		client.hear(inChunks + "2\nok\n")
		relay.Reset(server.Conn)
		if rest, _ := io.ReadAll(client.in); len(rest) > 0 {
			t.Fatalf("then came %q", rest)
		}
		_ = sent()
	}
}

func TestContinueComesFromTheServer(t *testing.T) {
	const rest = " HTTP/1.1\nHost: a\nExpect: 100-continue\nContent-Length: 2\n\n"
	r := newRig(t, sockets)
	client := r.client().say("PUT http://a/" + rest)
	server := r.server().hear("PUT /" + rest).say("HTTP/1.1 100 Continue\n\n")
	client.hear("HTTP/1.1 100 Continue\n\n").say("hi")
	server.hear("hi").say(ok)

	client.hear(ok).say("PUT http://a/" + rest)
	server.hear("PUT /" + rest).say(refusal401)
	client.hear("HTTP/1.1 401 Unauthorized\nContent-Length: 2\nConnection: close\n\nno").hearEnd(nil)
}

func TestAnUpgradeCarriesEarlyBytesAndAReset(t *testing.T) {
	const fields = "connection: Upgrade\nupgrade: websocket\nSec-WebSocket-Key: k\n\n"
	r := newRig(t, sockets)
	client := r.client().say("GET http://a/ HTTP/1.1\nHost: a\n" + fields + "early")
	server := r.server().hear("GET / HTTP/1.1\nHost: a\n" + fields).say("HTTP/1.1 101 OK\n" + fields + "first")
	client.hear("HTTP/1.1 101 OK\n" + fields + "first").say(" late")
	relay.Reset(server.hear("early late").Conn)
	client.hearEnd(syscall.ECONNRESET)
}

func TestAnotherProxyGetsTheWholeURLAndItsOwnPassword(t *testing.T) {
	r := newRig(t, sockets)
	r.via = &url.URL{User: url.UserPassword("me", "pw")}
	r.client().say("GET http://a/50% HTTP/1.1\nHost: a\nProxy-Authorization: other\n\n")
	r.server().hear("GET http://a/50% HTTP/1.1\nHost: a\nProxy-Authorization: Basic bWU6cHc=\n\n")
}

func TestAnHTTPSURLIsFetchedOverTLS(t *testing.T) {
	r := newRig(t, sockets)
	client := r.client().say("GET https://a/ HTTP/1.0\n\n")
	r.server().hear("\x16\x03").Close()
	client.hear("HTTP/1.1 502")
}

func TestOnlyARepeatableRequestIsRepeatedWhenAReusedConnectionCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, pipes)
		first := r.client().say(get)
		server := r.server().hear(gotten).say(ok)
		first.hear(ok)
		synctest.Wait()

		second := r.client().say(get)
		server.hear(gotten).Close()
		server = r.server().hear(gotten).say(ok)
		second.hear(ok).say("DELETE http://a/ HTTP/1.1\nHost: a\n\n")
		server.hear("DELETE / HTTP/1.1\nHost: a\n\n").Close()
		second.hear("HTTP/1.1 502")
	})
}

// hearEndAfter wants the connection to close when so much time has passed.
func (p peer) hearEndAfter(wait time.Duration) {
	p.t.Helper()
	start := time.Now()
	p.SetDeadline(start.Add(time.Hour))
	if p.hearEnd(nil); time.Since(start) != wait {
		p.t.Errorf("it closed after %v, want %v", time.Since(start), wait)
	}
}

func TestEveryWaitIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, pipes)
		client := r.client().say(get)
		server := r.server().hear(gotten).say(ok)
		client.hear(ok)
		server.hearEndAfter(idleTimeout)
		client.hearEndAfter(clientIdleTimeout - idleTimeout + uploadGrace)

		r.client().say("GET http://a/ HT").hearEndAfter(RequestTimeout + uploadGrace)

		client = r.client().say(put)
		server = r.server().hear(putHeard).say(refusal401)
		client.hear(refusal401)
		server.hearEndAfter(uploadGrace)
		client.hearEndAfter(uploadGrace)

		client = r.client().say(put)
		r.server().hear(putHeard).say(refusal401) // and reads no more
		client.hear(refusal401).SetDeadline(time.Now().Add(3 * maxLinger))
		var err error
		for ; err == nil; time.Sleep(time.Second) {
			_, err = client.Write([]byte{0})
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			t.Error("a refused upload was read for ever")
		}
	})
}

func TestIdleConnectionsAreFew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, pipes)
		var clients, servers []peer
		for range maxIdlePerHost + 1 {
			clients, servers = append(clients, r.client().say(get)), append(servers, r.server().hear(gotten))
		}
		for i, server := range servers {
			server.say(ok)
			clients[i].hear(ok)
			synctest.Wait()
		}
		servers[maxIdlePerHost].hearEndAfter(0)
		r.proxy.CloseIdle()
		servers[0].hearEndAfter(0)
	})
}

// What the proxy sends is one message to net/http, with the body that net/http finds in what it received.
func FuzzRequest(f *testing.F) {
	for _, seed := range []string{
		get, oldGet, "PUT http://a/50% HTTP/1.1\nHost: a\nConnection: content-length\nContent-Length: 2\n\nhi" + get,
		"PUT http://é/ HTTP/1.1\nhost:\n a\nContent-Length: 1\nTransfer-Encoding: chunked\n\n2\nhi\n0\nX: 1\n\n",
	} {
		f.Add(wire(seed))
	}
	f.Fuzz(func(t *testing.T, text string) {
		in := bufio.NewReader(strings.NewReader(text))
		r, err := readRequest(in)
		if err != nil || r.Method == http.MethodConnect {
			return
		}
		if strings.ContainsAny(r.path, " \t\r\n") {
			t.Fatalf("the path is %q", r.path)
		}
		r.path = "/"
		var out strings.Builder
		if (body{in: in, framing: r.framing()}).send(&out, r.head(nil), r.framing()) == nil {
			expectSameBody(t, text, out.String(), func(in *bufio.Reader) (io.Reader, error) {
				parsed, err := http.ReadRequest(in)
				if err != nil {
					return nil, err
				}
				return parsed.Body, nil
			})
		}
	})
}

func FuzzResponse(f *testing.F) {
	for _, seed := range []string{ok + ok, inChunks + "2\nok\n0\nX: 1\n\n", "HTTP/1.0 200 OK\nTransfer-Encoding: chunked\n\nok", "HTTP/1.1 204 OK\nContent-Length: 1\n\nx"} {
		f.Add(wire(seed))
	}
	r := must(readRequest(bufio.NewReader(strings.NewReader(get))))
	f.Fuzz(func(t *testing.T, text string) {
		in := bufio.NewReader(strings.NewReader(text))
		resp, err := readResponse(in, r)
		if err != nil {
			return
		}
		var out strings.Builder
		if from, to := resp.framing(); (body{in, from, func() error { return nil }}).send(&out, resp.head(false), to) == nil {
			expectSameBody(t, text, out.String(), func(in *bufio.Reader) (io.Reader, error) {
				parsed, err := http.ReadResponse(in, r.Request) //nolint:bodyclose // in memory
				if err != nil {
					return nil, err
				}
				return parsed.Body, nil
			})
		}
	})
}

func expectSameBody(t *testing.T, received, sent string, parse func(*bufio.Reader) (io.Reader, error)) {
	read := func(text string) (content string, rest int, err error) {
		in := bufio.NewReaderSize(strings.NewReader(text), 2*maxTrailer)
		body, err := parse(in)
		if err != nil {
			return "", 0, fmt.Errorf("the head: %w", err)
		}
		all, err := io.ReadAll(body)
		return string(all), in.Buffered(), err
	}
	got, rest, err := read(sent)
	if want, _, unreadable := read(received); err != nil || rest > 0 || unreadable == nil && got != want {
		t.Errorf("%q became %q: %v", received, sent, err)
	}
}
