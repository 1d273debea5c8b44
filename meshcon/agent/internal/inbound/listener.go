package inbound

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/agent/internal/traffic"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// Listen serves a port from a listener in this process.
func (p *Ports) Listen(name string) (net.Listener, error) {
	if _, taken := p.backends[name]; taken {
		return nil, fmt.Errorf("the port %s is already served", name)
	}
	l := &listener{name: portAddr(name), ledger: p.ledger, acceptors: make(chan chan net.Conn), closed: make(chan struct{})}
	p.backends[name] = l
	return l, nil
}

// Listens reports whether a port is served from a listener in this process.
func (p *Ports) Listens(name string) bool {
	_, ok := p.backends[name].(*listener)
	return ok
}

// Close closes every listener.
func (p *Ports) Close() {
	for _, b := range p.backends {
		if l, ok := b.(*listener); ok {
			_ = l.Close()
		}
	}
}

// A listener has no backlog. A call is answered only when Accept is waiting for
// it, so closing the listener loses none: they go to another instance.
type listener struct {
	name      portAddr
	ledger    *traffic.Ledger
	acceptors chan chan net.Conn // each gets a connection, or nil to wait again
	closed    chan struct{}
	closing   sync.Once
}

func (l *listener) Accept() (net.Conn, error) {
	reply := make(chan net.Conn, 1)
	for l.check(context.Background()) == nil {
		select {
		case l.acceptors <- reply:
			if conn := <-reply; conn != nil {
				return conn, nil
			}
		case <-l.closed:
		}
	}
	return nil, &net.OpError{Op: "accept", Net: l.name.Network(), Addr: l.name, Err: net.ErrClosed}
}

func (l *listener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

func (l *listener) Addr() net.Addr { return l.name }

func (*listener) protocol() tunnel.Protocol { return tunnel.TCP }

func (l *listener) check(context.Context) error {
	select {
	case <-l.closed:
		return errors.New("its listener is closed")
	default:
		return nil
	}
}

func (l *listener) deliver(ctx context.Context, call Call) *refusal.Error {
	select {
	case reply := <-l.acceptors:
		conn, err := call.Accept()
		if err != nil {
			reply <- nil
			return callerLeft(err)
		}
		reply <- l.ledger.Accepted(call.Port.Name, conn, net.TCPAddrFromAddrPort(call.Caller.Addr))
		return nil
	case <-l.closed:
	case <-ctx.Done():
	case <-time.After(tunnel.DialTimeout):
	}
	return refusal.New(refusal.DialFailed, "the app is not accepting connections on its port %s", call.Port)
}

// portAddr is the address of a listener: its port's name.
type portAddr string

func (portAddr) Network() string  { return "meshcon" }
func (a portAddr) String() string { return string(a) }
