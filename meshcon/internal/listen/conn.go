package listen

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
)

// A Conn is a TCP connection that counts against its holder until it is closed.
// Only Close and CloseWrite end it cleanly: if the process dies, its peer reads a reset.
type Conn struct {
	*net.TCPConn
	holder    holder
	lingerSet atomic.Bool // by its user
	closing   sync.Once
	closed    atomic.Bool
}

// newConn takes over a socket that the ledger already counts.
func newConn(tcp *net.TCPConn, h holder) *Conn {
	_ = tcp.SetLinger(0) // fails only if the connection has ended
	return &Conn{TCPConn: tcp, holder: h}
}

// Socket lets the data path read and write the descriptor itself.
func (c *Conn) Socket() *net.TCPConn { return c.TCPConn }

// Assign counts the connection against another owner, for a listener that serves many. It reports
// whether that owner's share has room for it. It must not run at the same time as Close.
func (c *Conn) Assign(owner string) bool {
	sockets.add(c.holder, -1)
	c.holder = holder{owner: owner}
	defer sockets.add(c.holder, 1)
	raw, _ := c.SyscallConn() // fails only for a nil connection
	return fitsCaller(c.holder, raw)
}

func fitsCaller(h holder, raw syscall.RawConn) bool {
	limit := descriptorLimit()
	return sockets.fits(h, number(raw), limit-reserve(limit))
}

// SetLinger says how Close will end the connection, as it does for a *net.TCPConn.
func (c *Conn) SetLinger(seconds int) error {
	c.lingerSet.Store(true)
	return c.TCPConn.SetLinger(seconds)
}

// Close ends the connection. The kernel goes on to send what was written.
func (c *Conn) Close() error {
	err := net.ErrClosed
	c.closing.Do(func() {
		if !c.lingerSet.Load() {
			_ = c.TCPConn.SetLinger(-1)
		}
		err = c.TCPConn.Close()
		c.closed.Store(true)
		sockets.add(c.holder, -1)
	})
	return err
}

func (c *Conn) reset() {
	_ = c.SetLinger(0)
	_ = c.Close()
}

// Dial connects over TCP for a caller, and counts the socket against owner. It returns a *[Conn].
// If the error matches syscall.EMFILE, nothing was sent and the address is not to blame.
// The dialer's ControlContext must be nil.
func Dial(ctx context.Context, dialer net.Dialer, owner, addr string) (net.Conn, error) {
	h := holder{owner: owner}
	conn, err := dialCounted(ctx, dialer, h, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return newConn(conn.(*net.TCPConn), h), nil
}

// dialCounted returns a socket that the ledger counts.
func dialCounted(ctx context.Context, dialer net.Dialer, h holder, network, addr string) (net.Conn, error) {
	control := dialer.Control
	dialer.Control = func(network, address string, raw syscall.RawConn) error {
		if !fitsCaller(h, raw) {
			return ErrShort
		}
		if control == nil {
			return nil
		}
		return control(network, address, raw)
	}
	sockets.add(h, 1) // a dial that hangs holds a descriptor too
	conn, err := dialer.DialContext(ctx, network, addr)
	if err != nil {
		sockets.add(h, -1)
	}
	return conn, err
}

// number returns a socket's descriptor.
func number(raw syscall.RawConn) (n uintptr) {
	_ = raw.Control(func(fd uintptr) { n = fd }) // fails only once it is closed
	return n
}
