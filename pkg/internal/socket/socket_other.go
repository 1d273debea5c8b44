//go:build !linux

package socket

import (
	"errors"
	"net"

	"github.com/meshcon/meshcon/internal/buffer"
)

// None of these is ever made on this system.
type (
	Reader struct{}
	Writer struct{}
	Pipe   struct{}
)

func NewReader(net.Conn) *Reader  { return nil }
func NewWriter(net.Conn) *Writer  { return nil }
func NewPipe(_, _ net.Conn) *Pipe { return nil }
func Severed(net.Conn) bool       { return false }
func LimitUnsent(net.Conn, int)   {}

func (*Reader) Next(int) (*buffer.Buffer, error) { return nil, errors.ErrUnsupported }
func (*Reader) Await() error                     { return errors.ErrUnsupported }
func (*Writer) TryWrite([]byte) int              { return 0 }
func (*Pipe) Fill() error                        { return errors.ErrUnsupported }
func (*Pipe) Drain() (int, error)                { return 0, errors.ErrUnsupported }
func (*Pipe) Close()                             {}
