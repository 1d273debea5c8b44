// Package network opens a replica's ports, and its connections into the cluster.
package network

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/listen"
)

// Bounds on the clients of an HTTP server that sets none.
const (
	// httpTimeout is how long one has to send its request, and again to read the answer.
	httpTimeout     = 15 * time.Second
	httpIdleTimeout = 2 * time.Minute
	maxHeaderBytes  = 64 << 10
)

// Hosts are the local addresses to listen on. None means all.
type Hosts []netip.Addr

// Addrs returns what to listen on for a port.
func (h Hosts) Addrs(port uint16) []string {
	if len(h) == 0 {
		return []string{":" + strconv.Itoa(int(port))}
	}
	addrs := make([]string, len(h))
	for i, host := range h {
		addrs[i] = netip.AddrPortFrom(host, port).String()
	}
	return addrs
}

// A Port is one TCP port, open on each of some addresses.
type Port struct {
	// Guard says how the port is treated when descriptors run short. Set it before serving.
	Guard     listen.Config
	listeners []net.Listener
}

// Listen opens all the addresses, or none.
func Listen(addrs ...string) (*Port, error) {
	p := &Port{}
	for _, addr := range addrs {
		l, err := listen.Open(context.Background(), addr)
		if err != nil {
			p.Close()
			return nil, err
		}
		p.listeners = append(p.listeners, l)
	}
	return p, nil
}

// Close stops listening. Open connections go on.
func (p *Port) Close() {
	for _, l := range p.listeners {
		_ = l.Close()
	}
}

// Serve gives each connection to handle, on a goroutine of its own, until ctx
// ends. It then closes the port, and does not wait for the handlers.
func (p *Port) Serve(ctx context.Context, log *slog.Logger, handle func(net.Conn)) {
	defer context.AfterFunc(ctx, p.Close)()
	p.each(log, func(l net.Listener) {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go handle(conn)
		}
	})
}

// ServeHTTP runs server on the port until ctx ends. Unless the server has its
// own, it gets bounds on slow and idle clients.
func (p *Port) ServeHTTP(ctx context.Context, log *slog.Logger, server *http.Server) {
	if server.ReadHeaderTimeout == 0 {
		server.ReadHeaderTimeout, server.ReadTimeout, server.WriteTimeout = 10*time.Second, httpTimeout, httpTimeout
		server.IdleTimeout, server.MaxHeaderBytes = httpIdleTimeout, maxHeaderBytes
	}
	server.ErrorLog = slog.NewLogLogger(log.Handler(), slog.LevelDebug)
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	p.each(log, func(l net.Listener) {
		if err := server.Serve(l); ctx.Err() == nil {
			log.Error("no longer serving HTTP", "address", l.Addr().String(), "error", err)
		}
	})
}

func (p *Port) each(log *slog.Logger, serve func(net.Listener)) {
	guard := p.Guard
	guard.Log = log
	var wg sync.WaitGroup
	for _, l := range p.listeners {
		wg.Go(func() { serve(listen.Guard(l, guard)) })
	}
	wg.Wait()
}

// Source returns the address that a connection or a flow came from.
func Source(conn net.Conn) netip.AddrPort { return listen.Source(conn) }
