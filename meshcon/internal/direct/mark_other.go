//go:build !linux

package direct

import (
	"errors"
	"syscall"
)

func mark(syscall.RawConn) error { return errors.ErrUnsupported }
