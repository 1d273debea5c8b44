package datagram

import (
	"context"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/listen"
)

// refusalWait is how long this machine may take to say that nothing listens on one of its own ports.
const refusalWait = 20 * time.Millisecond

// Dial starts a flow on a connected socket, which counts against owner's share of descriptors.
// It sends nothing, so it cannot tell whether anything listens. If nothing does, the flow fails
// with syscall.ECONNREFUSED after its first datagram.
func (t *Table) Dial(ctx context.Context, dialer net.Dialer, owner, addr string) (*Flow, error) {
	return t.DialEither(ctx, dialer, owner, addr, "")
}

// DialEither is Dial for a port of this machine that may be open at either of two addresses.
// If the first datagram is refused at the first, it and all later ones go to the second, unless that is empty.
func (t *Table) DialEither(ctx context.Context, dialer net.Dialer, owner, first, second string) (*Flow, error) {
	socket, err := listen.DialUDP(ctx, dialer, owner, first)
	if err != nil {
		return nil, err
	}
	c := &connected{socket: socket, flow: t.newFlow(Key{
		Local:  unmapped(socket.LocalAddr().(*net.UDPAddr).AddrPort()),
		Remote: unmapped(socket.RemoteAddr().(*net.UDPAddr).AddrPort()),
	})}
	c.flow.send, c.flow.release = c.send, c.release
	t.mu.Lock()
	err = t.add(c.flow, 0)
	t.mu.Unlock()
	if err != nil {
		_ = socket.Close()
		t.dropped(DropFlowLimit)
		return nil, err
	}
	if second != "" {
		c.spare, _ = listen.DialUDP(ctx, dialer, owner, second) // the machine may lack its family
	}
	if c.spare == nil {
		c.start()
	}
	return c.flow, nil
}

// connected is the socket of a flow that has one to itself.
type connected struct {
	flow *Flow

	mu     sync.Mutex
	socket *listen.UDPConn
	spare  *listen.UDPConn // set until the first datagram has chosen between the two
}

func (c *connected) start() {
	socket := c.socket.UDPConn
	_ = socket.SetReadBuffer(socketBuffer) // the kernel has the last word
	go func() { c.flow.fail(receive(socket, c.take)) }()
}

func (c *connected) take(payload []byte) {
	c.flow.table.mu.Lock()
	defer c.flow.table.mu.Unlock()
	c.flow.push(payload)
}

func (c *connected) send(payload []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.write(payload)
	if c.spare == nil {
		return err
	}
	if c.refused() {
		c.socket, c.spare = c.spare, c.socket
		err = c.write(payload)
	}
	_ = c.spare.Close()
	c.spare = nil
	c.start()
	return err
}

func (c *connected) write(payload []byte) error {
	_ = c.socket.SetWriteDeadline(time.Now().Add(sendTimeout))
	_, err := c.socket.Write(payload)
	if errors.Is(err, syscall.EMSGSIZE) && c.socket.SetWriteBuffer(socketBuffer) == nil {
		_, err = c.socket.Write(payload)
	}
	return err
}

// refused waits a moment for the answer to the first datagram, which is a reply, a refusal or none.
func (c *connected) refused() bool {
	_ = c.socket.SetReadDeadline(time.Now().Add(refusalWait))
	err := receive(c.socket.UDPConn, func(reply []byte) {
		c.take(reply)
		_ = c.socket.SetReadDeadline(time.Unix(1, 0))
	})
	_ = c.socket.SetReadDeadline(time.Time{})
	return errors.Is(err, syscall.ECONNREFUSED)
}

func (c *connected) release(bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.socket.Close()
	if c.spare != nil {
		_ = c.spare.Close()
	}
	c.flow.table.mu.Lock()
	defer c.flow.table.mu.Unlock()
	c.flow.table.held--
}
