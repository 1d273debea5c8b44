package datagram

import (
	"context"
	"net"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/listen"
)

// Dial starts a flow on a connected socket, which counts against owner's share of descriptors.
// It sends nothing, so it cannot tell whether anything listens. If nothing does, the flow fails
// with syscall.ECONNREFUSED after its first datagram.
func (t *Table) Dial(ctx context.Context, dialer net.Dialer, owner, addr string) (*Flow, error) {
	socket, err := listen.DialUDP(ctx, dialer, owner, addr)
	if err != nil {
		return nil, err
	}
	_, _ = socket.SetReadBuffer(socketBuffer), socket.SetWriteBuffer(socketBuffer) // the kernel has the last word
	f := t.newFlow(Key{
		Local:  unmapped(socket.LocalAddr().(*net.UDPAddr).AddrPort()),
		Remote: unmapped(socket.RemoteAddr().(*net.UDPAddr).AddrPort()),
	})
	f.send = func(payload []byte) error {
		_ = socket.SetWriteDeadline(time.Now().Add(sendTimeout))
		_, err := socket.Write(payload)
		return err
	}
	f.release = func(bool) {
		_ = socket.Close()
		t.mu.Lock()
		defer t.mu.Unlock()
		t.held--
	}
	t.mu.Lock()
	err = t.add(f)
	t.mu.Unlock()
	if err != nil {
		_ = socket.Close()
		t.dropped(DropFlowLimit)
		return nil, err
	}
	go func() {
		f.fail(receive(socket.UDPConn, func(payload []byte) {
			t.mu.Lock()
			defer t.mu.Unlock()
			f.push(payload)
		}))
	}()
	return f, nil
}
