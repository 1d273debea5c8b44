package ingress

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"strings"
	"time"

	"github.com/meshcon/meshcon/meshcon/agent/internal/inbound"
	"github.com/meshcon/meshcon/meshcon/agent/internal/shortage"
	"github.com/meshcon/meshcon/meshcon/internal/duplex"
	"github.com/meshcon/meshcon/meshcon/internal/reverse"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// An app takes the requests that open no connection. They go only to a port whose
// name says that it speaks HTTP, since any invoker of the service can send them.
type app struct {
	cfg     Config
	startup startup
	failed  func(error)
	// The ports at an address are reached by one pair, and the listeners in this process by the other.
	tcp, inProcess transports
}

type transports struct{ h1, h2c *http.Transport }

func newTransports(base *http.Transport) transports {
	base.DisableCompression, base.Protocols = true, new(http.Protocols)
	t := transports{base.Clone(), base.Clone()}
	t.h1.Protocols.SetHTTP1(true)
	t.h2c.Protocols.SetUnencryptedHTTP2(true)
	return t
}

func newApp(cfg Config, startup startup, failed func(error)) *app {
	a := &app{cfg: cfg, startup: startup, failed: failed}
	a.tcp = newTransports(&http.Transport{
		// These connections carry the requests of many callers, and so name none.
		DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) {
			return cfg.Dial(ctx, addr, tunnel.Caller{})
		},
		MaxIdleConnsPerHost: 100,
		IdleConnTimeout:     time.Minute,
	})
	// A connection in memory costs little, and an idle one would hold up the drain.
	a.inProcess = newTransports(&http.Transport{DialContext: a.dialListener, DisableKeepAlives: true})
	return a
}

func (a *app) close() {
	a.tcp.h1.CloseIdleConnections()
	a.tcp.h2c.CloseIdleConnections()
}

// callerKey carries a request's source address to the dial that is made for it.
type callerKey struct{}

// dialListener connects to the listener whose port's name is the host of addr.
func (a *app) dialListener(ctx context.Context, _, addr string) (net.Conn, error) {
	port, _, _ := strings.Cut(addr, ":")
	caller, _ := ctx.Value(callerKey{}).(netip.AddrPort)
	near, far := duplex.Pipe()
	call := inbound.Call{Inbound: tunnel.Inbound{Port: tunnel.Port{Name: port}, Caller: tunnel.Caller{Addr: caller}}, Accept: func() (net.Conn, error) { return far, nil }}
	if refused := a.cfg.Deliver(ctx, call); refused != nil {
		return nil, refused
	}
	return near, nil
}

// route returns the port for a request, or "", with the host to ask for and how to speak to it.
func (a *app) route(r *http.Request) (port, host string, via *http.Transport) {
	kind := r.Header.Get("Content-Type")
	grpc := kind == "application/grpc" || strings.HasPrefix(kind, "application/grpc+")
	names := []string{"http", "h2c", "grpc"}
	if grpc {
		names = []string{"grpc", "h2c", "http"}
	}
	for _, name := range names {
		host, pair := a.cfg.Ports[name], a.tcp
		if a.cfg.Listens(name) {
			host, pair = name, a.inProcess
		}
		switch {
		case host == "":
		case name == "http" && !grpc:
			return name, host, pair.h1
		default:
			return name, host, pair.h2c
		}
	}
	return "", "", nil
}

func (a *app) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	port, host, via := a.route(r)
	if port == "" || r.Method == http.MethodConnect {
		reverse.Answer(w, r, func() {
			http.Error(w, "no app takes this request: the agent passes requests to its --port named http, h2c or grpc", http.StatusNotFound)
		})
		return
	}
	a.startup.await(r.Context(), tunnel.Port{Name: port})
	caller, _ := netip.ParseAddrPort(r.RemoteAddr) // only a label
	r = r.WithContext(context.WithValue(r.Context(), callerKey{}, caller))
	(&reverse.Proxy{
		Rewrite: func(pr *httputil.ProxyRequest) {
			pr.Out.URL.Scheme, pr.Out.URL.Host = "http", host
			// An app behind Istio believes this header, and no mTLS vouches for it here.
			pr.Out.Header.Del("X-Forwarded-Client-Cert")
		},
		Transport: via,
		Failed: func(w http.ResponseWriter, r *http.Request, err error) {
			if r.Context().Err() == nil {
				a.failed(err)
			}
			if shortage.Is(err) {
				http.Error(w, "the agent is short of sockets: see its log", http.StatusServiceUnavailable)
				return
			}
			http.Error(w, "the app did not answer", http.StatusBadGateway)
		},
	}).ServeHTTP(w, r)
}
