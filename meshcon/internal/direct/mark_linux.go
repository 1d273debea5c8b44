package direct

import (
	"cmp"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func mark(raw syscall.RawConn) error {
	var set error
	err := raw.Control(func(fd uintptr) { set = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, Mark) })
	return cmp.Or(err, os.NewSyscallError("setsockopt SO_MARK", set))
}
