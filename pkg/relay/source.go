package relay

import (
	"net"

	"github.com/meshcon/meshcon/internal/buffer"
	"github.com/meshcon/meshcon/pkg/internal/socket"
)

const (
	readSize    = 128<<10 - 4<<10 // with its framing and encryption, it still fits a 128 KiB buffer
	spliceAfter = 32 << 10        // a read this large marks a bulk transfer

	// Other connections than sockets can be waited on only by a Read, which needs its buffer.
	idleRead = 1 << 10
	busyRead = 32 << 10
	// A busy TLS connection returns one record of this size at a time.
	tlsRecord = 16 << 10
)

// A source reads a connection into pooled buffers, and waits with a small one or none.
type source struct {
	conn   net.Conn
	socket *socket.Reader
	busy   bool
	err    error // that came with the last bytes
}

func newSource(c net.Conn) source { return source{conn: c, socket: socket.NewReader(c)} }

// next returns either 1 to limit bytes, in a buffer for the caller to release, or an error.
func (s *source) next(limit int) (*buffer.Buffer, error) {
	if s.socket != nil {
		return s.socket.Next(limit)
	}
	size := min(limit, idleRead)
	if s.busy {
		size = min(limit, busyRead)
	}
	for s.err == nil {
		b := buffer.Get(size)
		var n int
		if n, s.err = s.conn.Read(b.B[:size]); n > 0 {
			s.busy = n == size || n >= tlsRecord-idleRead
			b.B = b.B[:n]
			return b, nil
		}
		b.Release()
	}
	return nil, s.err
}
