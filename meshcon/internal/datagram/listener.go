package datagram

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"github.com/meshcon/meshcon/meshcon/internal/listen"
)

const (
	// socketBuffer is asked of the kernel for each direction. macOS's default is less than one large datagram.
	socketBuffer = 1 << 20
	// sendTimeout is how long a datagram may wait for room in that buffer.
	sendTimeout = 50 * time.Millisecond
	// readSize is more than any datagram, so that one over [MaxSize] is not cut to fit.
	readSize = 64 << 10
)

// A Listener is a UDP port, where each sender has a flow of its own.
type Listener struct {
	socket *net.UDPConn
	addr   netip.AddrPort
	mux    Mux
	heard  atomic.Pointer[time.Time]
}

// Listen opens a port.
func (t *Table) Listen(ctx context.Context, addr string) (*Listener, error) {
	socket, err := listen.OpenUDP(ctx, addr)
	if err != nil {
		return nil, err
	}
	return t.ListenOn(socket), nil
}

// ListenOn takes over a socket that is bound.
func (t *Table) ListenOn(socket *net.UDPConn) *Listener {
	l := &Listener{socket: socket, addr: unmapped(socket.LocalAddr().(*net.UDPAddr).AddrPort())}
	l.mux.Table, l.mux.Send = t, l.send
	l.heard.Store(new(time.Time))
	_, _ = socket.SetReadBuffer(socketBuffer), socket.SetWriteBuffer(socketBuffer) // the kernel has the last word
	if l.addr.Addr().IsUnspecified() {
		// A reply must leave from the address that was asked, which the kernel would not always choose.
		// One of these fails on a socket of a single family.
		_ = ipv4.NewPacketConn(socket).SetControlMessage(ipv4.FlagDst, true)
		_ = ipv6.NewPacketConn(socket).SetControlMessage(ipv6.FlagDst, true)
	}
	return l
}

// Addr returns the address that the port is bound to.
func (l *Listener) Addr() net.Addr { return l.socket.LocalAddr() }

// LastHeard returns when the last datagram arrived, to within a second, or zero if none has.
func (l *Listener) LastHeard() time.Time { return *l.heard.Load() }

// Serve gives each new flow to handle, on a goroutine of its own, until the listener is closed.
// It then ends the flows, which cannot outlive their socket, and waits for the handlers.
func (l *Listener) Serve(handle func(*Flow)) {
	l.mux.Handle = handle
	defer l.mux.Wait()
	defer l.mux.Close()
	payload := make([]byte, readSize)
	control := append(ipv4.NewControlMessage(ipv4.FlagDst), ipv6.NewControlMessage(ipv6.FlagDst)...)
	for {
		n, controlSize, _, from, err := l.socket.ReadMsgUDPAddrPort(payload, control)
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(sendTimeout) // such as a lack of memory, which passes
			continue
		}
		if time.Since(l.LastHeard()) >= time.Second {
			l.heard.Store(new(time.Now()))
		}
		l.mux.Receive(Key{Local: l.destination(control[:controlSize]), Remote: unmapped(from)}, payload[:n])
	}
}

// destination returns the address that a datagram was sent to.
func (l *Listener) destination(control []byte) netip.AddrPort {
	var v4 ipv4.ControlMessage
	var v6 ipv6.ControlMessage
	_, _ = v4.Parse(control), v6.Parse(control) // each leaves Dst empty if it finds none
	for _, ip := range []net.IP{v4.Dst, v6.Dst} {
		if addr, ok := netip.AddrFromSlice(ip); ok {
			return netip.AddrPortFrom(addr.Unmap(), l.addr.Port())
		}
	}
	return l.addr
}

func (l *Listener) send(key Key, payload []byte) error {
	var control []byte
	switch from := key.Local.Addr(); {
	case key.Local == l.addr:
	case from.Is4():
		control = (&ipv4.ControlMessage{Src: from.AsSlice()}).Marshal()
	default:
		control = (&ipv6.ControlMessage{Src: from.AsSlice()}).Marshal()
	}
	_ = l.socket.SetWriteDeadline(time.Now().Add(sendTimeout))
	_, _, err := l.socket.WriteMsgUDPAddrPort(payload, control, key.Remote)
	return err
}

// Close closes the port, which ends Serve.
func (l *Listener) Close() error { return l.socket.Close() }

func unmapped(addr netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
}
