package hbone

import (
	"net"
	"sync"

	"github.com/meshcon/meshcon/internal/buffer"
	"github.com/meshcon/meshcon/pkg/internal/socket"
)

// Batch wraps the connection that goes under tls.Client or tls.Server. A Conn on top finds it, and
// then moves many TLS records in each system call. It does best on a *net.TCPConn that nothing else
// wraps: there, frames are also sent without a hand-off to another goroutine.
//
// Layers in between need a NetConn method. If a Batch is already under raw, raw is returned as it is.
func Batch(raw net.Conn) net.Conn {
	if findBatch(raw) != nil {
		return raw
	}
	socket.LimitUnsent(raw, kernelUnsent)
	return &batchConn{Conn: raw, reader: socket.NewReader(raw), writer: socket.NewWriter(raw)}
}

type batchConn struct {
	net.Conn

	readMu sync.Mutex
	reader *socket.Reader
	ahead  *buffer.Buffer
	offset int // into ahead

	writeMu sync.Mutex
	writer  *socket.Writer
	held    *buffer.Buffer // while not nil, writes collect here
	sent    int            // of held
}

func findBatch(c net.Conn) *batchConn {
	for ; c != nil; c = socket.Under(c) {
		if b, ok := c.(*batchConn); ok {
			return b
		}
	}
	return nil
}

// NetConn returns the wrapped connection.
func (b *batchConn) NetConn() net.Conn { return b.Conn }

func (b *batchConn) Read(p []byte) (int, error) {
	if b.reader == nil || len(p) == 0 {
		return b.Conn.Read(p)
	}
	b.readMu.Lock()
	defer b.readMu.Unlock()
	if b.ahead == nil {
		var err error
		if b.ahead, err = b.reader.Next(readAhead); err != nil {
			return 0, err
		}
	}
	n := copy(p, b.ahead.B[b.offset:])
	if b.offset += n; b.offset == len(b.ahead.B) {
		b.ahead.Release()
		b.ahead, b.offset = nil, 0
	}
	return n, nil
}

func (b *batchConn) Write(p []byte) (int, error) {
	b.writeMu.Lock()
	defer b.writeMu.Unlock()
	if b.held == nil {
		return b.Conn.Write(p)
	}
	b.held = b.held.Append(p)
	return len(p), nil
}

// hold collects writes, of about size bytes before encryption, until a flush succeeds.
func (b *batchConn) hold(size int) {
	b.writeMu.Lock()
	defer b.writeMu.Unlock()
	size += size/64 + 64
	if b.held == nil {
		b.held = buffer.Scratch(size)
	}
	b.held = b.held.Grow(size)
}

// tryFlush sends what the kernel takes at once, and reports whether that was everything.
func (b *batchConn) tryFlush() bool {
	b.writeMu.Lock()
	defer b.writeMu.Unlock()
	if b.sent += b.writer.TryWrite(b.held.B[b.sent:]); b.sent < len(b.held.B) {
		return false
	}
	b.held.Release()
	b.held, b.sent = nil, 0
	return true
}

func (b *batchConn) flush() error {
	b.writeMu.Lock()
	defer b.writeMu.Unlock()
	_, err := b.Conn.Write(b.held.B[b.sent:])
	b.held.Release()
	b.held, b.sent = nil, 0
	return err
}
