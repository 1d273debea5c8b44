package cloudrun

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"

	"github.com/meshcon/meshcon/meshcon/internal/listen"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
)

// A pool is the HTTP/2 connections to one service. It dials one at a time, and only
// when the others are full: http.Transport would dial once for each call of a burst.
type pool struct {
	life      context.Context
	addr      string
	transport *http.Transport

	mu      sync.Mutex
	conns   []*http.ClientConn
	dialing *dial
}

// A dial is shared by all who wait for a connection, and so is its failure.
type dial struct {
	done chan struct{}
	err  error
}

// newPool returns a pool whose connections are closed when life ends.
func newPool(life context.Context, host string, roots *x509.CertPool) *pool {
	p := &pool{life: life, addr: withPort(host), transport: newTransport(host, roots)}
	p.transport.Protocols.SetHTTP2(true)
	context.AfterFunc(life, p.close)
	return p
}

// newTransport leaves the choice of protocols to its caller.
func newTransport(host string, roots *x509.CertPool) *http.Transport {
	dial := func(ctx context.Context, _, addr string) (net.Conn, error) {
		return listen.Dial(ctx, net.Dialer{Timeout: dialTimeout}, host, addr)
	}
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         dial,
		TLSClientConfig:     &tls.Config{RootCAs: roots},
		TLSHandshakeTimeout: dialTimeout,
		IdleConnTimeout:     connectionIdle,
		DisableCompression:  true,
		Protocols:           new(http.Protocols),
		HTTP2:               &http.HTTP2Config{MaxReceiveBufferPerStream: streamWindow, SendPingTimeout: pingInterval},
	}
}

// RoundTrip sends a request once. In a burst, others may fill each new connection first.
func (p *pool) RoundTrip(req *http.Request) (*http.Response, error) {
	for range maxConnections + 1 {
		conn, pending, err := p.reserve()
		if err != nil {
			return nil, err
		} else if conn != nil {
			return conn.RoundTrip(req)
		}
		select {
		case <-req.Context().Done():
			return nil, context.Cause(req.Context())
		case <-pending.done:
			if pending.err != nil {
				return nil, pending.err
			}
		}
	}
	return nil, errors.New("its connections take no request")
}

// reserve returns a connection with room, or else a dial to wait for. It fills the
// oldest first, so that the others fall idle after a burst.
func (p *pool) reserve() (*http.ClientConn, *dial, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns = slices.DeleteFunc(p.conns, func(c *http.ClientConn) bool { return c.Err() != nil })
	for _, conn := range p.conns {
		if conn.Reserve() == nil {
			return conn, nil, nil
		}
	}
	if len(p.conns) >= maxConnections {
		return nil, nil, refusal.New(refusal.Limit, "all %d connections of this replica to %s are full: run more replicas", maxConnections, p.addr)
	}
	if p.dialing == nil {
		p.dialing = &dial{done: make(chan struct{})}
		go p.dial(p.dialing)
	}
	return nil, p.dialing, nil
}

func (p *pool) dial(d *dial) {
	defer close(d.done)
	ctx, cancel := context.WithTimeout(p.life, dialTimeout)
	defer cancel()
	conn, err := p.transport.NewClientConn(ctx, "https", p.addr)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.dialing = nil
	switch {
	case err != nil:
		d.err = err
	case p.life.Err() != nil:
		d.err = context.Cause(p.life)
		_ = conn.Close()
	default:
		p.conns = append(p.conns, conn)
	}
}

// busy reports whether any request is still open.
func (p *pool) busy() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.conns, func(c *http.ClientConn) bool { return c.Err() == nil && c.InFlight() > 0 })
}

func (p *pool) close() {
	p.mu.Lock()
	conns := p.conns
	p.conns = nil
	p.mu.Unlock()
	for _, conn := range conns {
		_ = conn.Close()
	}
}
