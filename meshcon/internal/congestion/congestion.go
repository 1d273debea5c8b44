// Package congestion chooses the congestion control of a tunnel's socket.
//
// CUBIC, the default of most systems, takes every lost packet for congestion, so a link that loses
// one in a hundred carries a few Mbit/s whatever its rate. BBR measures the rate instead.
package congestion

import (
	"net"
	"syscall"
)

// PreferBBR asks for BBR on the TCP connection under conn, unless its peer is very near. That governs
// only what this end sends. Many kernels lack BBR or forbid it, and then nothing changes.
//
// The connection must be established: until then it has no round trip, and its route can override the choice.
func PreferBBR(conn net.Conn) {
	switch c := conn.(type) {
	case syscall.Conn:
		if raw, err := c.SyscallConn(); err == nil {
			_ = raw.Control(preferBBR) // fails only once the connection is closed
		}
	case interface{ NetConn() net.Conn }:
		PreferBBR(c.NetConn())
	}
}
