// Package reverse passes HTTP requests on as they came: both bodies stream at once,
// and trailers, upgrades, forwarding headers, the path and the query are kept. A cut never looks like a clean end.
package reverse

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"strings"
	"sync"
	"time"

	"github.com/meshcon/meshcon/pkg/relay"
)

// uploadGrace is how long an HTTP/1 caller that has its answer may stay silent in mid-upload.
const uploadGrace = 5 * time.Second

// flushInterval is how long a part of an answer may wait for more, if the length is known. Any other is passed on at once.
const flushInterval = 20 * time.Millisecond

// A Proxy is an httputil.ReverseProxy that is fit for gRPC and other duplex traffic.
type Proxy struct {
	// Rewrite says where a request goes.
	Rewrite   func(*httputil.ProxyRequest)
	Transport http.RoundTripper
	// Answered, if set, may edit an answer and the ResponseWriter's header. The transport may not, since a 1xx can be using that.
	Answered func(*http.Response)
	// Failed answers a request that the transport could not.
	Failed func(http.ResponseWriter, *http.Request, error)
}

// A caller that hangs up is no news, and that is all that ReverseProxy would log.
var quiet = slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug)

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex() // HTTP/2 always is
	body := newUpload(r.Body)
	defer body.Close()
	var backend net.Conn
	if r.Header.Get("Upgrade") != "" {
		r = r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { backend = got.Conn }}))
	}
	proxy := &httputil.ReverseProxy{
		Rewrite: func(pr *httputil.ProxyRequest) {
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values, ok := r.Header[name]; ok {
					pr.Out.Header[name] = values
				}
			}
			pr.Out.URL.RawQuery, pr.Out.Trailer = r.URL.RawQuery, r.Trailer
			if pr.Out.Body != nil {
				pr.Out.Body = body
			}
			p.Rewrite(pr)
			keepPath(pr)
		},
		ModifyResponse: func(resp *http.Response) error {
			if p.Answered != nil {
				p.Answered(resp)
			}
			return switchProtocols(w, r, resp, backend)
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if !errors.Is(err, errSwitched) {
				p.Failed(w, r, err)
			}
		},
		Transport: p.Transport, BufferPool: &buffers, ErrorLog: quiet, FlushInterval: flushInterval,
	}
	resetIfAborted(control, func() { proxy.ServeHTTP(w, r) })

	// The HTTP/1 server would interrupt a pending read, and take the rest of the
	// body for the next request.
	if r.ProtoMajor == 1 && body.stop() {
		_ = control.Flush()
		ctx, cancel := context.WithTimeout(r.Context(), uploadGrace)
		defer cancel()
		select {
		case <-body.done:
		case <-ctx.Done():
			panic(http.ErrAbortHandler)
		}
	}
}

// keepPath sends the path as it was written. net/url encodes a whole path afresh if it holds a character
// such as |, which would turn %2F into a slash. It takes an opaque path that starts with // for a host.
func keepPath(pr *httputil.ProxyRequest) {
	path, _, _ := strings.Cut(pr.In.RequestURI, "?")
	if out := pr.Out.URL; out.Path == pr.In.URL.Path && strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "//") && !strings.Contains(path, " ") {
		out.Opaque = path
	}
}

// resetIfAborted resets an HTTP/1 caller if serve panics, as ReverseProxy does when an answer is cut.
// The server would close the connection, and to an HTTP/1.0 caller that is the end of the body.
func resetIfAborted(control *http.ResponseController, serve func()) {
	aborted := true
	defer func() {
		if !aborted {
			return
		}
		_ = control.SetWriteDeadline(time.Now().Add(flushTimeout)) // Hijack sends what is buffered
		if conn, _, err := control.Hijack(); err == nil {          // HTTP/2 resets its stream by itself
			relay.Reset(conn)
		}
	}()
	serve()
	aborted = false
}

// An upload is a request's body whose Close ends a pending Read. ReverseProxy's
// does not, so a stream that the server had ended would hang until the caller sent more.
type upload struct {
	*io.PipeReader
	pump    func()
	started sync.Once
	done    chan struct{}
}

func newUpload(body io.Reader) *upload {
	r, w := io.Pipe()
	u := &upload{PipeReader: r, done: make(chan struct{})}
	u.pump = func() {
		buf := buffers.Get()
		defer buffers.Put(buf)
		_, err := io.CopyBuffer(w, body, buf)
		close(u.done)
		_ = w.CloseWithError(err)
	}
	return u
}

// Read starts the pump, since the first read of a body is what sends "100 Continue".
func (u *upload) Read(p []byte) (int, error) {
	u.started.Do(func() { go u.pump() })
	return u.PipeReader.Read(p)
}

// stop closes u, and reports whether the caller's body is still being read.
func (u *upload) stop() bool {
	_ = u.CloseWithError(errors.New("the request has been answered"))
	u.started.Do(func() { close(u.done) })
	select {
	case <-u.done:
		return false
	default:
		return true
	}
}

const bufferSize = 32 << 10

var buffers = bufferPool{sync.Pool{New: func() any { return new([bufferSize]byte) }}}

type bufferPool struct{ pool sync.Pool }

func (b *bufferPool) Get() []byte    { return b.pool.Get().(*[bufferSize]byte)[:] }
func (b *bufferPool) Put(buf []byte) { b.pool.Put((*[bufferSize]byte)(buf)) }
