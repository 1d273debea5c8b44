package reverse

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/duplex"
	"github.com/meshcon/meshcon/meshcon/internal/listen"
)

// dial returns an HTTP/1.1 connection to a proxy, behind which app speaks h2c.
func dial(t *testing.T, app http.HandlerFunc) (net.Conn, func() string) {
	back := httptest.NewUnstartedServer(app)
	back.Config.Protocols = new(http.Protocols)
	back.Config.Protocols.SetUnencryptedHTTP2(true)
	back.Start()
	t.Cleanup(back.Close)
	front := httptest.NewServer(&Proxy{
		Rewrite: func(pr *httputil.ProxyRequest) {
			pr.Out.URL.Scheme, pr.Out.URL.Host = "http", back.Listener.Addr().String()
		},
		Transport: &http.Transport{Protocols: back.Config.Protocols},
	})
	t.Cleanup(front.Close)
	conn, err := net.Dial("tcp", front.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	conn.SetDeadline(time.Now().Add(30 * time.Second))
	answers := bufio.NewReader(conn)
	return conn, func() string {
		resp, err := http.ReadResponse(answers, nil)
		if err != nil {
			return err.Error()
		}
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body)
		return string(body)
	}
}

func TestTheRestOfAnAnsweredUploadIsNoRequest(t *testing.T) {
	conn, answer := dial(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Path) })
	const rest = "GET /body HTTP/1.1\r\nHost: a\r\n\r\n"
	fmt.Fprintf(conn, "POST /first HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\nx", len(rest)+1)
	if got := answer(); got != "/first" {
		t.Fatalf("with the upload open, got %q", got)
	}
	fmt.Fprint(conn, rest+"\r\n0\r\n\r\nGET /second HTTP/1.1\r\nHost: a\r\n\r\n")
	if got := answer(); got != "/second" && !strings.Contains(got, "EOF") && !strings.Contains(got, "reset") {
		t.Errorf("then got %q", got)
	}
}

func TestARequestsTrailersPass(t *testing.T) {
	conn, answer := dial(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s", body, r.Trailer.Get("Sum"))
	})
	fmt.Fprint(conn, "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\nTrailer: Sum\r\n\r\n2\r\nhi\r\n0\r\nSum: 7\r\n\r\n")
	if got := answer(); got != "hi 7" {
		t.Errorf("got %q", got)
	}
}

func TestThePathIsNotEncodedAfresh(t *testing.T) {
	conn, answer := dial(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RequestURI) })
	for _, target := range []string{"/%2F/a|b?c|d", "//a/%2f", "/a?"} {
		fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: a\r\n\r\n", target)
		if got := answer(); got != target {
			t.Errorf("%s arrived as %s", target, got)
		}
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestAConnectionIsKeptOnlyIfTheBodyEndedCleanly(t *testing.T) {
	refuse := func(w http.ResponseWriter, r *http.Request, _ error) { http.Error(w, r.URL.Path, http.StatusForbidden) }
	proxy := func(via roundTripper) http.Handler {
		return &Proxy{Rewrite: func(*httputil.ProxyRequest) {}, Transport: via, Failed: refuse}
	}
	handlers := map[string]http.Handler{
		"not forwarded": http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { Answer(w, r, func() { refuse(w, r, nil) }) }),
		"failed unread": proxy(func(*http.Request) (*http.Response, error) { return nil, io.ErrClosedPipe }),
		"failed half read": proxy(func(r *http.Request) (*http.Response, error) {
			if r.Body != nil && r.Header.Get("Expect") == "" {
				_, _ = r.Body.Read(make([]byte, 1))
			}
			return nil, io.ErrClosedPipe
		}),
		"answered early": proxy(func(r *http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusForbidden, Header: http.Header{}, ContentLength: -1, Body: io.NopCloser(strings.NewReader(r.URL.Path + "\n"))}, nil
		}),
	}
	const next, chunked = "GET /next HTTP/1.1\r\nHost: a\r\n\r\n", "Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n"
	for how, handler := range handlers {
		for name, c := range map[string]struct {
			rest string
			kept bool
		}{
			"short":             {"Content-Length: 2\r\n\r\nhi" + next, true},
			"chunked":           {chunked + "0\r\n\r\n" + next, true},
			"malformed chunk":   {chunked + "zz\r\n" + next, false},
			"malformed trailer": {chunked + "0\r\nno colon\r\n\r\n" + next, false},
			"long":              {fmt.Sprintf("Content-Length: %d\r\n\r\n%s%s", 4*maxDrain, make([]byte, 4*maxDrain), next), false},
			"unfinished":        {"Content-Length: 2\r\n\r\nh", false},
			"held back":         {"Expect: 100-continue\r\nContent-Length: 2\r\n\r\n", false},
		} {
			t.Run(how+"/"+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					conns, server := listen.NewHandoff(&net.TCPAddr{}), &http.Server{Handler: handler}
					go func() { _ = server.Serve(conns) }() // until it is closed
					defer server.Close()
					conn, far := duplex.Pipe()
					defer conn.Reset()
					if err := conns.Give(t.Context(), far); err != nil {
						t.Fatal(err)
					}
					go fmt.Fprint(conn, "POST /first HTTP/1.1\r\nHost: a\r\n"+c.rest)
					answers := bufio.NewReader(conn)
					expect := func(path string) (closing bool) {
						_ = conn.SetReadDeadline(time.Now().Add(time.Second))
						resp := must(http.ReadResponse(answers, nil)) //nolint:bodyclose // The next line closes it, which the linter misses behind must.
						defer resp.Body.Close()
						if body, err := io.ReadAll(resp.Body); string(body) != path+"\n" || err != nil {
							t.Fatalf("got %d %q (%v), want %s", resp.StatusCode, body, err, path)
						}
						return resp.Close
					}
					kept := c.kept && how != "answered early"
					if closing := expect("/first"); closing == kept {
						t.Fatalf("the answer asks to close: %v", closing)
					}
					if kept {
						expect("/next")
						return
					}
					_ = conn.SetReadDeadline(time.Now().Add(uploadGrace + time.Second))
					if rest, err := io.ReadAll(answers); len(rest) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
						t.Errorf("then came %q (%v), want the end", rest, err)
					}
					time.Sleep(time.Second) // the server lingers
				})
			})
		}
	}
}
