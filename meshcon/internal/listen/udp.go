package listen

import (
	"context"
	"net"
	"sync"
)

// OpenUDP is [Open] for UDP.
func OpenUDP(ctx context.Context, addr string) (*net.UDPConn, error) {
	conn, err := (&net.ListenConfig{Control: fitsListener}).ListenPacket(ctx, "udp", addr)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UDPConn), nil
}

// A UDPConn is a connected socket that counts against its holder until it is closed.
type UDPConn struct {
	*net.UDPConn
	uncount func()
}

// DialUDP is [Dial] for UDP. The dialer's LocalAddr, if set, must be a *net.UDPAddr.
func DialUDP(ctx context.Context, dialer net.Dialer, owner, addr string) (*UDPConn, error) {
	h := holder{owner: owner}
	conn, err := dialCounted(ctx, dialer, h, "udp", addr)
	if err != nil {
		return nil, err
	}
	return &UDPConn{UDPConn: conn.(*net.UDPConn), uncount: sync.OnceFunc(func() { sockets.add(h, -1) })}, nil
}

// Close closes the socket.
func (c *UDPConn) Close() error {
	defer c.uncount()
	return c.UDPConn.Close()
}
