// Package reverse passes HTTP requests on as they came: both bodies stream at once,
// and trailers, upgrades, forwarding headers, the path and the query are kept. A cut never looks like a clean end.
package reverse

import (
	"errors"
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
	body := newUpload(w, r)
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
			if resp.StatusCode != http.StatusSwitchingProtocols {
				body.closeUnlessRead()
			}
			return switchProtocols(w, r, resp, backend)
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if !errors.Is(err, errSwitched) {
				body.drain()
				body.closeUnlessRead()
				p.Failed(w, r, err)
			}
		},
		Transport: p.Transport, BufferPool: &buffers, ErrorLog: quiet, FlushInterval: flushInterval,
	}
	resetIfAborted(control, func() { proxy.ServeHTTP(w, r) })
	body.finish()
}

// Answer calls write to answer a request that is not passed on, and of whose body nothing has been read.
// Left to itself, the HTTP/1 server would hold the answer back for as long as the caller withholds the body.
func Answer(w http.ResponseWriter, r *http.Request, write func()) {
	body := newUpload(w, r)
	body.drain()
	body.closeUnlessRead()
	write()
	body.finish()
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

const bufferSize = 32 << 10

var buffers = bufferPool{sync.Pool{New: func() any { return new([bufferSize]byte) }}}

type bufferPool struct{ pool sync.Pool }

func (b *bufferPool) Get() []byte    { return b.pool.Get().(*[bufferSize]byte)[:] }
func (b *bufferPool) Put(buf []byte) { b.pool.Put((*[bufferSize]byte)(buf)) }
