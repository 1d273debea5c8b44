// Package outbound takes calls from local programs: on forwarded ports, and as an
// HTTP and SOCKS5 proxy.
package outbound

import (
	"context"
	"net"
	"sync"

	"github.com/meshcon/meshcon/meshcon/agent/internal/dial"
	"github.com/meshcon/meshcon/meshcon/internal/datagram"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/relay"
)

// Forward joins each connection or flow on a local port to one Service port.
type Forward struct {
	Target tunnel.Target
	Dialer *dial.Dialer
}

// Serve runs until ctx ends, which closes the listener and resets its connections.
func (f Forward) Serve(ctx context.Context, l net.Listener) {
	var carried sync.WaitGroup
	defer carried.Wait()
	serve(ctx, l, func(conn net.Conn) { f.carry(ctx, conn, &carried) })
}

// ServeUDP is Serve for a UDP port.
func (f Forward) ServeUDP(ctx context.Context, l *datagram.Listener) {
	var carried sync.WaitGroup
	defer carried.Wait()
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	l.Serve(func(flow *datagram.Flow) { f.carry(ctx, flow, &carried) })
}

func (f Forward) carry(ctx context.Context, conn net.Conn, carried *sync.WaitGroup) {
	caller := relay.NewCaller(conn, nil)
	backend, err := f.Dialer.Call(ctx, f.Target, caller)
	if err != nil {
		relay.Reset(conn)
		return
	}
	carried.Add(1)
	backend.Carry(ctx, caller, carried.Done)
}

// serve handles each connection on its own goroutine, and waits for them all.
// The listener retries a failed accept by itself, so an error means that it is closed.
func serve(ctx context.Context, l net.Listener, handle func(net.Conn)) {
	var wg sync.WaitGroup
	defer wg.Wait()
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		wg.Go(func() { handle(conn) })
	}
}
