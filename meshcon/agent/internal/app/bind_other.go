//go:build !unix

package app

import (
	"errors"
	"net/netip"
	"syscall"
)

func bind(syscall.RawConn, netip.Addr) error {
	return errors.New("--dial-from works only on Linux and macOS")
}
