package app

import "golang.org/x/sys/unix"

// choosePortLate leaves the source port to connect. Chosen by bind, it would be
// taken for every target, and for a minute after each connection.
func choosePortLate(fd int) {
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1) // a sandbox may lack it
}
