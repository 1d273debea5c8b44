//go:build unix

package app

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"syscall"
)

func bind(raw syscall.RawConn, source netip.Addr) error {
	var local syscall.Sockaddr = &syscall.SockaddrInet6{Addr: source.As16()}
	if source.Is4() {
		local = &syscall.SockaddrInet4{Addr: source.As4()}
	}
	var failed error
	err := raw.Control(func(fd uintptr) {
		choosePortLate(int(fd))
		failed = syscall.Bind(int(fd), local)
	})
	if errors.Is(failed, syscall.EADDRNOTAVAIL) {
		// Not wrapped, since from connect that code means a shortage of ports.
		return fmt.Errorf("--dial-from %s is not an address of this machine: add it to an interface, or give another", source)
	}
	return cmp.Or(err, os.NewSyscallError("bind", failed))
}
