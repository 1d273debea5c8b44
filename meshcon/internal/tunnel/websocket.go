package tunnel

import (
	"context"
	"errors"
	"io"
	"net"

	"github.com/coder/websocket"
)

// OverWebSocket returns the connection that a tunnel's TLS runs on inside ws. Socket is the
// connection at the bottom of ws, under any TLS of an ingress's.
func OverWebSocket(ws *websocket.Conn, socket net.Conn) net.Conn {
	ws.SetReadLimit(-1) // a message is passed on piece by piece, and never held whole
	return &webSocketConn{Conn: socket, ws: ws}
}

// A webSocketConn leaves deadlines to its socket. The library's own adapter keeps them with
// contexts, which cost an allocation and two locks for every frame.
type webSocketConn struct {
	net.Conn
	ws      *websocket.Conn
	message io.Reader // nil between messages
}

// NetConn lets HTTP/2 batch its writes at the socket, below the masking and the ingress's TLS.
func (c *webSocketConn) NetConn() net.Conn { return c.Conn }

func (c *webSocketConn) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil && len(p) > 0 {
		if c.message == nil {
			if c.message, err = c.nextMessage(); err != nil {
				return 0, err
			}
		}
		n, err = c.message.Read(p)
		if errors.Is(err, io.EOF) {
			c.message, err = nil, nil
		}
	}
	return n, err
}

func (c *webSocketConn) nextMessage() (io.Reader, error) {
	kind, message, err := c.ws.Reader(context.Background())
	switch status := websocket.CloseStatus(err); {
	case status == websocket.StatusNormalClosure || status == websocket.StatusGoingAway:
		return nil, io.EOF
	case err != nil:
		return nil, err
	case kind != websocket.MessageBinary:
		return nil, errors.New("the WebSocket carries text, and a tunnel is binary")
	}
	return message, nil
}

func (c *webSocketConn) Write(p []byte) (int, error) {
	if err := c.ws.Write(context.Background(), websocket.MessageBinary, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Close closes the socket first, which ends a write that waits. It leaves out the closing
// handshake, which takes seconds on a dead path: the TLS inside already tells an end from a cut.
func (c *webSocketConn) Close() error {
	err := c.Conn.Close()
	_ = c.ws.CloseNow() // fails now, but frees the rest
	return err
}
