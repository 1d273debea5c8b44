// Package http1 is the HTTP half of the agent's proxy. It serves CONNECT, and passes other messages on as
// they were written, but for the fields that are about one connection. A cut never looks like a clean end.
//
// net/http judges each head here, but cannot carry it: its server and transport
// refuse or re-encode some paths, respell and sort fields, and can lose a response that comes in mid-upload.
package http1

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/meshcon/meshcon/meshcon/agent/internal/dial"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
)

const (
	// RequestTimeout bounds the wait for a client to say where it wants to go.
	RequestTimeout = 30 * time.Second
	// idleTimeout is how long a backend is kept for another request.
	idleTimeout = 30 * time.Second
	// clientIdleTimeout is the same for a client's connection. It is longer than clients
	// keep theirs, so that a request does not cross the close.
	clientIdleTimeout = 10 * time.Minute
	// maxIdlePerHost is how many backends are kept for one origin.
	maxIdlePerHost = 32
	// uploadGrace is how long an upload may stand still once it has been answered.
	uploadGrace = 5 * time.Second
	// maxLinger is how long a client's bytes are read and dropped, so that it gets to read its answer.
	maxLinger = 30 * time.Second
	// maxReason bounds the text of the proxy's own answers, which can quote a peer.
	maxReason = 2000
)

// A Proxy is safe for concurrent use.
type Proxy struct {
	Dialer *dial.Dialer
	idle   pool
}

// CloseIdle closes the connections to servers that are kept for reuse, and keeps no more.
func (p *Proxy) CloseIdle() { p.idle.close() }

// Serve answers a client until either side ends the connection, or ctx ends. peeked is what has been read from conn.
func (p *Proxy) Serve(ctx context.Context, conn net.Conn, peeked io.Reader) {
	c := &client{conn, bufio.NewReader(io.MultiReader(peeked, conn))}
	next := readNext
	for next == readNext {
		switch r, err := c.nextRequest(ctx); {
		case err != nil:
			c.refuseMalformed(err)
			next = hangUp
		case r.Method == http.MethodConnect:
			next = p.connect(ctx, c, r)
		default:
			next = p.forward(ctx, c, r)
		}
	}
	if next == hangUp {
		c.hangUp(ctx)
	}
}

func (p *Proxy) connect(ctx context.Context, c *client, r *request) outcome {
	backend, err := p.Dialer.Dial(ctx, r.Host)
	if err != nil {
		return c.refuseUnreachable(err)
	}
	backend.Join(ctx, c.Conn, []byte("HTTP/1.1 200 OK\r\n\r\n"), buffered(c.in))
	return closed
}

func (p *Proxy) forward(ctx context.Context, c *client, r *request) outcome {
	for { // each repeat uses up an idle backend
		b := p.idle.take(r.origin())
		if b == nil {
			var err error
			if b, err = dialBackend(ctx, p.Dialer, r.origin()); err != nil {
				return c.refuseUnreachable(err)
			}
		}
		x := &exchange{client: c, backend: b, request: r}
		if next := x.run(ctx, &p.idle); next != sendAgain {
			return next
		}
	}
}

type client struct {
	net.Conn
	in *bufio.Reader
}

func (c *client) nextRequest(ctx context.Context) (*request, error) {
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	_ = c.SetReadDeadline(time.Now().Add(clientIdleTimeout))
	if _, err := c.in.Peek(1); err != nil {
		return nil, err
	}
	_ = c.SetReadDeadline(time.Now().Add(RequestTimeout))
	defer func() { _ = c.SetReadDeadline(time.Time{}) }()
	return readRequest(c.in)
}

func (c *client) refuseMalformed(err error) {
	_, broken := errors.AsType[*net.OpError](err)
	switch {
	case broken || errors.Is(err, io.EOF):
	case errors.Is(err, errTooLong):
		c.refuse(http.StatusRequestHeaderFieldsTooLarge, err)
	case errors.Is(err, errVersion):
		c.refuse(http.StatusHTTPVersionNotSupported, err)
	default:
		c.refuse(http.StatusBadRequest, err)
	}
}

func (c *client) refuseUnreachable(err error) outcome {
	status := http.StatusBadGateway
	if refused := refusal.As(err); refused != nil {
		status = refused.Reason.Status()
	}
	c.refuse(status, err)
	return hangUp
}

// refuse sends the proxy's own answer, which is the last on the connection.
func (c *client) refuse(status int, cause error) {
	text := "meshcon-agent: " + safetext.Printable(cause.Error(), maxReason) + "\n"
	_ = c.SetWriteDeadline(time.Now().Add(uploadGrace))
	_, _ = fmt.Fprintf(c.Conn, "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\nX-Content-Type-Options: nosniff\r\n"+
		"Content-Length: %d\r\nConnection: close\r\n\r\n%s", status, http.StatusText(status), len(text), text)
}

func (c *client) closeWrite() {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
}

// hangUp waits for the client to close first. A close with bytes unread is a reset, which can overtake the answer.
func (c *client) hangUp(ctx context.Context) {
	defer c.Close()
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	c.closeWrite()
	for giveUp := time.Now().Add(maxLinger); time.Now().Before(giveUp); {
		_ = c.SetReadDeadline(time.Now().Add(uploadGrace))
		if _, err := c.in.Discard(max(1, c.in.Buffered())); err != nil {
			return
		}
	}
}

// buffered returns what has been read ahead.
func buffered(in *bufio.Reader) []byte {
	ahead, _ := in.Peek(in.Buffered()) // cannot fail: it is there
	return ahead
}
