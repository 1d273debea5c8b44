package istio

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// A seen is a request as a backend got it.
type seen struct {
	Backend, Proto, Method, Host, Target, Body string
	Header                                     http.Header
}

// A web is the backends of a test. Each describes the request in its answer, and obeys these headers:
//
//	X-Id      counts the request under this name, and keeps it
//	X-Fail    answers the first so many requests of that name with 503
//	X-Sleep   waits this long first
//	X-Echo    sends each part of the body back as it comes
type web struct {
	mu   sync.Mutex
	byID map[string][]seen
}

func (b *web) got(id string) []seen {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.byID[id]
}

// serve speaks HTTP/1.1, h2c and WebSocket, until the listener is closed.
func (b *web) serve(ln net.Listener, name string) (addr string) {
	server := &http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { b.answer(w, r, name) })}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(ln) }()
	return ln.Addr().String()
}

func (b *web) answer(w http.ResponseWriter, r *http.Request, name string) {
	if r.Header.Get("Upgrade") == "websocket" {
		if socket, err := websocket.Accept(w, r, nil); err == nil {
			conn := websocket.NetConn(r.Context(), socket, websocket.MessageBinary)
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}
		return
	}
	if control := http.NewResponseController(w); r.Header.Get("X-Echo") != "" {
		_ = control.EnableFullDuplex()
		for part := make([]byte, 32<<10); control.Flush() == nil; {
			n, err := r.Body.Read(part)
			if w.Write(part[:n]); err != nil {
				break
			}
		}
		return
	}
	body, _ := io.ReadAll(r.Body) // a cut one shows in the answer
	request := seen{name, r.Proto, r.Method, r.Host, r.RequestURI, string(body), r.Header}
	id := r.Header.Get("X-Id")
	b.mu.Lock()
	if id != "" {
		b.byID[id] = append(b.byID[id], request)
	}
	count := len(b.byID[id])
	b.mu.Unlock()
	if pause, err := time.ParseDuration(r.Header.Get("X-Sleep")); err == nil {
		select {
		case <-time.After(pause):
		case <-r.Context().Done():
		}
	}
	w.Header().Set("X-Internal", "secret")
	if failures, _ := strconv.Atoi(r.Header.Get("X-Fail")); failures > 0 && count <= failures {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(request)
}

// A browser sends requests to one address, whatever their host, and counts its connections.
type browser struct {
	*http.Transport
	host string

	mu    sync.Mutex
	dials int
}

func newBrowser(from *lab.Host, addr, host string, h2c bool) *browser {
	b := &browser{Transport: &http.Transport{Protocols: new(http.Protocols), DisableCompression: true}, host: host}
	b.Protocols.SetHTTP1(!h2c)
	b.Protocols.SetUnencryptedHTTP2(h2c)
	b.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.dials++
		return from.DialContext(ctx, "tcp", addr)
	}
	return b
}

func (b *browser) connections() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.dials
}

// An answer is a backend's, with what that has seen, or a proxy's own.
type answer struct {
	Status int
	Header http.Header
	Text   string
	Seen   seen
}

// request takes a line such as "GET /path", whose target is sent as it is written, and headers such as "Name: value".
func (b *browser) request(line string, body io.Reader, headers ...string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	r, _ := http.NewRequestWithContext(ctx, method, "http://"+b.host, body) // both are the test's own
	r.URL = &url.URL{Scheme: "http", Host: b.host, Opaque: target}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Add(name, value)
	}
	return r
}

func (b *browser) send(line, body string, headers ...string) (answer, error) {
	resp, err := b.RoundTrip(b.request(line, strings.NewReader(body), headers...))
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	a := answer{Status: resp.StatusCode, Header: resp.Header, Text: string(text)}
	_ = json.Unmarshal(text, &a.Seen) // a proxy's own answer is no JSON
	return a, err
}

// expect returns an error unless the answer has a status, and holds all the parts.
func (b *browser) expect(line string, headers []string, status int, parts ...string) error {
	a, err := b.send(line, "", headers...)
	for _, part := range append(parts, "") {
		if err == nil && (a.Status != status || !strings.Contains(a.Text, part)) {
			err = fmt.Errorf("%s %q got %d %s, want %d with %q", line, headers, a.Status, a.Text, status, parts)
		}
	}
	return err
}

// reaches returns an error unless a backend answers.
func (b *browser) reaches(backend, line string, headers ...string) error {
	return b.expect(line, headers, http.StatusOK, `"Backend":"`+backend+`"`)
}
