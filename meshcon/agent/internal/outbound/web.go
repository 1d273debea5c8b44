package outbound

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/direct"
	"github.com/meshcon/meshcon/meshcon/internal/listen"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/reverse"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

const (
	// idleTimeout is how long a connection is kept for another request.
	idleTimeout = 30 * time.Second
	// clientIdleTimeout is the same for a client's. It is longer than clients
	// keep theirs, so that a request does not cross the close.
	clientIdleTimeout = 10 * time.Minute
	// maxIdlePerHost is how many are kept for one target.
	maxIdlePerHost = 32
)

// webProxy is the HTTP half of a Proxy.
type webProxy struct {
	*Proxy
	life     context.Context
	clients  *listen.Handoff // those that do not speak SOCKS
	server   *http.Server
	upstream *http.Transport // to HTTP_PROXY
	direct   *http.Transport
	forward  *reverse.Proxy
}

func (p *Proxy) newWebProxy(ctx context.Context, addr net.Addr) *webProxy {
	w := &webProxy{Proxy: p, life: ctx, clients: listen.NewHandoff(addr)}
	w.server = &http.Server{
		Handler:           w,
		ReadHeaderTimeout: requestTimeout,
		IdleTimeout:       clientIdleTimeout,
		ErrorLog:          slog.NewLogLogger(p.Log.Handler(), slog.LevelDebug),
	}
	w.direct = &http.Transport{IdleConnTimeout: idleTimeout, MaxIdleConnsPerHost: maxIdlePerHost, DisableCompression: true}
	w.upstream = w.direct.Clone()
	w.upstream.Proxy = func(r *http.Request) (*url.URL, error) { return p.Dialer.Outside.ProxyFor(r.URL) }
	w.upstream.DialContext = func(ctx context.Context, _, addr string) (net.Conn, error) {
		dialer := direct.Dialer()
		dialer.Timeout = tunnel.AnswerTimeout
		return listen.Dial(ctx, dialer, "HTTP_PROXY", addr)
	}
	w.direct.DialContext = func(ctx context.Context, _, target string) (net.Conn, error) {
		conn, err := p.Dialer.Dial(ctx, target)
		if err != nil {
			return nil, err
		}
		return conn.Use(), nil
	}
	w.forward = &reverse.Proxy{
		Rewrite:       func(*httputil.ProxyRequest) {}, // the client's URL says where it goes
		Transport:     w,
		FlushInterval: -1,
		Failed:        func(rw http.ResponseWriter, _ *http.Request, err error) { answerFailure(rw, err) },
	}
	return w
}

func (w *webProxy) run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() { _ = reverse.Serve(ctx, w.server, w.clients) }) // its listener cannot fail
	// An idle connection would look like work, and hold up the drain.
	select {
	case <-w.Draining:
		w.direct.CloseIdleConnections()
	case <-ctx.Done():
	}
	wg.Wait()
	w.direct.CloseIdleConnections()
	w.upstream.CloseIdleConnections()
}

func (w *webProxy) ServeHTTP(rw http.ResponseWriter, r *http.Request) {
	switch {
	case r.Method == http.MethodConnect:
		w.connect(rw, r)
	case r.URL.IsAbs():
		w.forward.ServeHTTP(rw, r)
	default:
		http.Error(rw, "meshcon-agent: this port is a proxy: name it in HTTP_PROXY, and ask for http://SERVICE.NAMESPACE/", http.StatusBadRequest)
	}
}

// RoundTrip sends a request for an outside name to HTTP_PROXY if there is one,
// since such proxies seldom allow CONNECT to port 80.
func (w *webProxy) RoundTrip(r *http.Request) (*http.Response, error) {
	if upstream, err := w.Dialer.Outside.ProxyFor(r.URL); err == nil && upstream != nil {
		inside, err := w.Dialer.InCluster(r.Context(), r.URL.Hostname())
		if err != nil {
			return nil, err
		}
		if !inside {
			return w.upstream.RoundTrip(r)
		}
	}
	select {
	case <-w.Draining:
		r = r.WithContext(r.Context())
		r.Close = r.Header.Get("Upgrade") == ""
	default:
	}
	return w.direct.RoundTrip(r)
}

func (w *webProxy) connect(rw http.ResponseWriter, r *http.Request) {
	// Not the request's context, which a client's early half-close would end.
	ctx := w.life
	backend, err := w.Dialer.Dial(ctx, r.Host)
	if err != nil {
		rw.Header().Set("Connection", "close") // bytes sent early are not another request
		answerFailure(rw, err)
		return
	}
	conn, early, err := reverse.Hijack(rw)
	if err != nil {
		backend.Reset()
		return
	}
	if s, ok := conn.(*listen.Replayed); ok {
		conn = s.Conn // the relay is fastest on the socket itself
	}
	join(ctx, conn, backend, []byte("HTTP/1.1 200 OK\r\n\r\n"), early)
}

func answerFailure(rw http.ResponseWriter, err error) {
	status := http.StatusBadGateway
	if refused := refusal.As(err); refused != nil {
		status = refused.Reason.Status()
	}
	http.Error(rw, "meshcon-agent: "+err.Error(), status)
}
