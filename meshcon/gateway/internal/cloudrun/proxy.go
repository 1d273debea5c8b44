package cloudrun

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/duplex"
	"github.com/meshcon/meshcon/meshcon/internal/listen"
	"github.com/meshcon/meshcon/meshcon/internal/reverse"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/relay"
)

// A proxyLink serves each connection as HTTP/1.1 or h2c, and sends each request
// on to the service. Between requests, a caller's connection holds nothing there.
type proxyLink struct {
	*service
	callers  *listen.Handoff
	server   *http.Server
	upgrades *http.Transport // a WebSocket needs HTTP/1.1, and a connection of its own
}

// newProxyLink serves until the service is closed.
func newProxyLink(s *service, log *slog.Logger) *proxyLink {
	l := &proxyLink{
		service:  s,
		callers:  listen.NewHandoff(&net.TCPAddr{}),
		upgrades: newTransport(s.host, s.roots),
	}
	l.upgrades.Protocols.SetHTTP1(true)
	proxy := &reverse.Proxy{Rewrite: rewrite, Transport: l, Failed: func(w http.ResponseWriter, _ *http.Request, _ error) {
		// The cause is in status, for those who may read it.
		http.Error(w, "meshcon could not call this Cloud Run service: see its RemoteWorkload's status", http.StatusBadGateway)
	}}
	l.server = &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodConnect || r.Method == http.MethodTrace { // which would echo the token
				reverse.Answer(w, r, func() { http.Error(w, "Cloud Run does not take this method", http.StatusMethodNotAllowed) })
				return
			}
			serveUnblockable(proxy, w, r)
		}),
		Protocols:         new(http.Protocols),
		ReadHeaderTimeout: callerHeaderTimeout,
		IdleTimeout:       callerIdle,
		MaxHeaderBytes:    maxCallerHeader,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	l.server.Protocols.SetHTTP1(true)
	l.server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = reverse.Serve(s.life, l.server, l.callers) }() // it ends only with the service
	context.AfterFunc(s.life, l.upgrades.CloseIdleConnections)
	return l
}

// unblockKey holds, in a request's context, the function for [watch.unblock].
type unblockKey struct{}

// serveUnblockable lets a request's watch end it even while its caller takes no bytes.
func serveUnblockable(h http.Handler, w http.ResponseWriter, r *http.Request) {
	var mu sync.Mutex
	control := http.NewResponseController(w)
	defer func() {
		mu.Lock()
		defer mu.Unlock()
		control = nil // it must not be used once the handler has returned
	}()
	h.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), unblockKey{}, func() {
		mu.Lock()
		defer mu.Unlock()
		if control != nil {
			_ = control.SetWriteDeadline(time.Unix(1, 0))
		}
	})))
}

// Open returns a connection to the proxy, which is accepted already.
func (l *proxyLink) Open(ctx context.Context, in tunnel.Inbound) (relay.Pending, error) {
	near, far := duplex.Pipe()
	if err := l.callers.Give(ctx, callerConn{far, in.Caller.Addr, l.idle}); err != nil {
		return nil, cmp.Or(context.Cause(l.life), err)
	}
	return &pending{Conn: near, await: func(context.Context) error { return nil }}, nil
}

func rewrite(pr *httputil.ProxyRequest) {
	header := pr.Out.Header
	if caller, err := netip.ParseAddrPort(pr.In.RemoteAddr); err == nil {
		header.Set("X-Forwarded-For", strings.Join(append(slices.Clone(header["X-Forwarded-For"]), caller.Addr().String()), ", "))
	}
	if header.Get("X-Forwarded-Host") == "" {
		header.Set("X-Forwarded-Host", pr.In.Host) // Cloud Run routes by Host, so that must change
	}
	// Some clients offer h2c with every request, and do as well without.
	if !strings.EqualFold(header.Get("Upgrade"), "websocket") {
		header.Del("Upgrade")
		header.Del("Connection")
	}
}

// RoundTrip sends a caller's request.
func (l *proxyLink) RoundTrip(req *http.Request) (*http.Response, error) {
	var via http.RoundTripper = l.pool
	if req.Header.Get("Upgrade") != "" {
		via = l.upgrades
	}
	resp, result := l.send(via, req, headerToken)
	// A pooled connection may have died unseen. Only a request that changes nothing is safe to repeat.
	if result != nil && result.passing && req.Body == nil && (req.Method == http.MethodGet || req.Method == http.MethodHead) && req.Context().Err() == nil {
		resp, result = l.send(via, req.Clone(req.Context()), headerToken)
	}
	if result != nil {
		if req.Context().Err() == nil {
			l.note(result)
		}
		return nil, result
	}

	// The front end's answers cannot be told from the app's.
	if result = byStatus(l.url()+", or the app itself,", resp.StatusCode); result == nil {
		result = answered
	}
	l.note(result)
	// The caller has no token, so it could not follow a redirect to the service's own URL.
	if path, ok := strings.CutPrefix(resp.Header.Get("Location"), l.url()+"/"); ok && !strings.HasPrefix(path, "/") && !strings.HasPrefix(path, `\`) {
		resp.Header.Set("Location", "/"+path)
	}
	return resp, nil
}

type callerConn struct {
	*duplex.Conn
	from     netip.AddrPort
	patience time.Duration
}

// Write resets a caller that takes nothing for too long, also between requests.
func (c callerConn) Write(p []byte) (int, error) {
	defer time.AfterFunc(c.patience, c.Reset).Stop()
	n, err := c.Conn.Write(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.Reset() // the server would close it, in mid-answer
	}
	return n, err
}

func (c callerConn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.from) }
