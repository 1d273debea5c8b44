package outbound

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/agent/internal/dial"
	"github.com/meshcon/meshcon/meshcon/agent/internal/outbound/http1"
)

// Proxy serves HTTP, CONNECT and SOCKS5 on one port.
type Proxy struct {
	Dialer *dial.Dialer
	Log    *slog.Logger
	// Draining is closed when connections kept for reuse should be let go.
	Draining <-chan struct{}
}

// Serve runs until ctx ends, which closes the listener and resets its connections.
func (p *Proxy) Serve(ctx context.Context, l net.Listener) {
	web := &http1.Proxy{Dialer: p.Dialer}
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		select {
		case <-p.Draining: // an idle connection would look like work, and hold up the drain
		case <-ctx.Done():
		}
		web.CloseIdle()
	})
	serve(ctx, l, func(conn net.Conn) {
		_ = conn.SetReadDeadline(time.Now().Add(http1.RequestTimeout))
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
		defer stop()
		var first [1]byte
		switch _, err := io.ReadFull(conn, first[:]); {
		case err != nil:
			_ = conn.Close()
		case first[0] == socksVersion:
			p.serveSOCKS(ctx, conn, stop)
		case first[0] == socks4Version:
			p.refuseSOCKS4(conn)
		default:
			stop()
			web.Serve(ctx, conn, bytes.NewReader(first[:]))
		}
	})
}
