//go:build unix

package datagram

import (
	"cmp"
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
)

var buffers = sync.Pool{New: func() any { return new([readSize]byte) }}

// receive passes on a socket's datagrams until it fails. It holds no buffer while it waits, since most flows are idle.
func receive(socket *net.UDPConn, take func([]byte)) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	for {
		var failed error
		err := raw.Read(func(fd uintptr) (done bool) {
			buffer := buffers.Get().(*[readSize]byte)
			defer buffers.Put(buffer)
			n, err := syscall.Read(int(fd), buffer[:])
			switch {
			case err == nil:
				take(buffer[:n])
			case errors.Is(err, syscall.EAGAIN):
				return false
			case !errors.Is(err, syscall.EINTR) && !errors.Is(err, syscall.EMSGSIZE): // the second is news of the path's MTU
				failed = os.NewSyscallError("read", err)
			}
			return true
		})
		if err := cmp.Or(err, failed); err != nil {
			return err
		}
	}
}
