package probe

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/agent/internal/app"
	"github.com/meshcon/meshcon/meshcon/agent/internal/listening"
)

// maxQuiet is the longest that a port counts as open with no sign of it.
const maxQuiet = 30 * time.Second

// A Port is the default probe of one TCP address. It connects only when nothing else shows that the
// port is open, because databases log a connection that hangs up at once, and MySQL blocks its source.
type Port struct {
	addr string
	// connect and listed are the network and the kernel.
	connect func(ctx context.Context, network, addr string) (net.Conn, error)
	listed  func(netip.AddrPort) bool

	mu   sync.Mutex
	open openPort // zero unless the latest connection succeeded
}

// An openPort is what a run of successful connections has shown.
type openPort struct {
	first, latest time.Time
	reached       netip.AddrPort
	// wasListed says that the kernel has shown the listener, and so will show its end.
	wasListed bool
}

// NewPort returns a probe that has seen nothing yet.
func NewPort(dialer *app.Dialer, addr string) *Port {
	return &Port{addr: addr, connect: dialer.Probe, listed: listening.At}
}

// Check is a [Check].
func (p *Port) Check(ctx context.Context) error {
	if p.seemsOpen() {
		return nil
	}
	conn, err := p.connect(ctx, "tcp", p.addr)
	p.Dialled(conn, err)
	if err != nil {
		return err
	}
	_ = conn.Close()
	p.seemsOpen() // notes the listener now, in case it is gone by the next check
	return nil
}

func (p *Port) seemsOpen() bool {
	p.mu.Lock()
	open := p.open
	p.mu.Unlock()
	if open.latest.IsZero() {
		return false
	}
	listed := p.listed(open.reached) // without the lock, which calls need
	p.mu.Lock()
	p.open.wasListed = listed
	p.mu.Unlock()
	if listed || open.wasListed {
		return listed
	}
	// An app that has only just started is the likeliest to stop.
	return time.Since(open.latest) < min(open.latest.Sub(open.first)/2, maxQuiet)
}

// Dialled takes the result of a connection to the port, whoever it was for.
func (p *Port) Dialled(conn net.Conn, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil {
		p.open = openPort{}
		return
	}
	if p.open.latest = time.Now(); p.open.first.IsZero() {
		p.open.first = p.open.latest
	}
	if tcp, ok := conn.RemoteAddr().(*net.TCPAddr); ok {
		p.open.reached = netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
	}
}
