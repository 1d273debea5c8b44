package http1

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/agent/internal/dial"
)

// An origin is where a request goes: http or https, and HOST:PORT.
type origin struct{ scheme, addr string }

// A backend is a connection for requests to one origin.
type backend struct {
	net.Conn
	origin origin
	in     *bufio.Reader
	// via is the machine's own proxy, if the connection leads to that.
	via *url.URL
	// woken has the error that ended its idleness. It is nil until the backend is reused.
	woken chan error
}

// expired is a deadline that interrupts a pending read.
var expired = time.Unix(1, 0)

func dialBackend(ctx context.Context, dialer *dial.Dialer, to origin) (*backend, error) {
	b := &backend{origin: to}
	var err error
	if to.scheme == "https" {
		b.Conn, err = dialTLS(ctx, dialer, to.addr)
	} else {
		b.Conn, b.via, err = dialer.DialHTTP(ctx, to.addr)
	}
	if err != nil {
		return nil, err
	}
	b.in = bufio.NewReader(b.Conn)
	return b, nil
}

// dialTLS is for clients that leave TLS to their proxy, as axios does.
func dialTLS(ctx context.Context, dialer *dial.Dialer, addr string) (net.Conn, error) {
	raw, err := dialer.Dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	host, _, _ := net.SplitHostPort(addr)
	conn := tls.Client(raw.Use(), &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12})
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// A pool keeps backends for further requests. Its zero value is ready.
type pool struct {
	watchers sync.WaitGroup

	mu     sync.Mutex
	idle   map[origin][]*backend
	closed bool
}

// put keeps b until it is taken, its server closes it or speaks unasked, or idleTimeout passes.
func (p *pool) put(b *backend) {
	if !p.keep(b) {
		_ = b.Close()
	}
}

func (p *pool) keep(b *backend) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(p.idle[b.origin]) == maxIdlePerHost {
		return false
	}
	b.woken = make(chan error, 1)
	if p.idle == nil {
		p.idle = map[origin][]*backend{}
	}
	p.idle[b.origin] = append(p.idle[b.origin], b)
	_ = b.SetWriteDeadline(time.Time{})
	_ = b.SetReadDeadline(time.Now().Add(idleTimeout))
	p.watchers.Go(func() {
		_, err := b.in.Peek(1)
		if p.remove(b) {
			_ = b.Close()
		} else {
			b.woken <- err
		}
	})
	return true
}

func (p *pool) remove(b *backend) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	at := slices.Index(p.idle[b.origin], b)
	if at < 0 {
		return false
	}
	if p.idle[b.origin] = slices.Delete(p.idle[b.origin], at, at+1); len(p.idle[b.origin]) == 0 {
		delete(p.idle, b.origin)
	}
	return true
}

// take returns the backend for an origin that was used last, or nil.
func (p *pool) take(to origin) *backend {
	for {
		b := p.newest(to)
		if b == nil {
			return nil
		}
		if !p.remove(b) {
			continue
		}
		_ = b.SetReadDeadline(expired)
		if err := <-b.woken; errors.Is(err, os.ErrDeadlineExceeded) {
			_ = b.SetReadDeadline(time.Time{})
			return b
		}
		_ = b.Close()
	}
}

func (p *pool) newest(to origin) *backend {
	p.mu.Lock()
	defer p.mu.Unlock()
	if idle := p.idle[to]; len(idle) > 0 {
		return idle[len(idle)-1]
	}
	return nil
}

// close closes the idle backends, and from now on each that is put back.
func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	for _, idle := range p.idle {
		for _, b := range idle {
			_ = b.SetReadDeadline(expired) // its watcher closes it
		}
	}
	p.mu.Unlock()
	p.watchers.Wait()
}
