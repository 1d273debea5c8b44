package admission

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"sync"

	"github.com/coder/websocket"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/network"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/hbone"
)

type passKey struct{}

// WebSocketServer returns the server for tunnels that come through an ingress.
// The tunnel's own TLS runs inside the WebSocket, so that hop sees no token.
func (s *Server) WebSocketServer() *http.Server {
	var passes sync.Map // by connection, until it is closed or upgraded
	server := &http.Server{
		Handler:           http.HandlerFunc(s.upgrade),
		ReadHeaderTimeout: tunnel.HandshakeTimeout,
		ReadTimeout:       tunnel.HandshakeTimeout,
		WriteTimeout:      tunnel.HandshakeTimeout,
		MaxHeaderBytes:    32 << 10,
		// A connection counts as a handshake from its first moment, as on the tunnel port.
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			p := s.enter(conn, network.Source(conn), tunnel.BusyResponse)
			if p != nil {
				passes.Store(conn, p)
			}
			return context.WithValue(ctx, passKey{}, p)
		},
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state != http.StateHijacked && state != http.StateClosed {
				return
			}
			if p, ok := passes.LoadAndDelete(conn); ok && state == http.StateClosed {
				s.gate.Leave(p.(*network.Pass))
			}
		},
	}
	server.SetKeepAlivesEnabled(false)
	return server
}

func (s *Server) upgrade(w http.ResponseWriter, r *http.Request) {
	p, _ := r.Context().Value(passKey{}).(*network.Pass)
	if p == nil {
		return
	}
	defer s.gate.Leave(p)
	if r.Header.Get("Upgrade") == "" {
		// Balancers check health with a plain GET. An agent that gets this is told what the ingress dropped.
		_, _ = io.WriteString(w, "meshcon: this port takes tunnels over WebSocket\n")
		return
	}
	hijacker := &batchingHijacker{ResponseWriter: w}
	ws, err := websocket.Accept(hijacker, r, &websocket.AcceptOptions{Subprotocols: []string{tunnel.WebSocketProtocol}})
	if err != nil {
		s.Log.Debug("no WebSocket handshake", "source", p.Source.String(), "error", err)
		return
	}
	s.serve(tunnel.OverWebSocket(ws, hijacker.socket), p, "")
}

// A batchingHijacker puts [hbone.Batch] under the WebSocket that takes its connection.
type batchingHijacker struct {
	http.ResponseWriter
	socket net.Conn
}

func (h *batchingHijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(h.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	h.socket = hbone.Batch(conn)
	buffers.Writer.Reset(h.socket) // the library resets the reader, and keeps what that holds
	return h.socket, buffers, nil
}
