// Package load measures a path that carries TCP: a [Caller] stands before it, and [Backend] behind.
package load

import (
	"crypto/rand"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"time"
)

// The first byte of a connection tells the backend what to do.
const (
	opEcho      = 'E'
	opSink      = 'S'  // read blocks up to the last, and then send one byte
	opSource    = 'R'  // read a duration, and send blocks for that long
	opTLSRecord = 0x16 // skip one TLS record; another op follows
)

// Bulk data moves in blocks. The last begins with a 1, so that a transfer is timed to its delivery
// even on a path that cannot half-close.
const blockSize = 256 << 10

// Serve calls handle for each connection, and then closes it.
func Serve(ln net.Listener, handle func(net.Conn)) error {
	for {
		c, err := ln.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer c.Close()
			handle(c)
		}()
	}
}

var echoBuffers = sync.Pool{New: func() any { return new([16 << 10]byte) }}

// Backend serves one connection. It drops errors, which the caller sees and reports.
func Backend(c net.Conn) {
	var op [1]byte
	if _, err := io.ReadFull(c, op[:]); err != nil {
		return
	}
	switch op[0] {
	case opTLSRecord:
		var header struct{ Version, Length uint16 }
		if binary.Read(c, binary.BigEndian, &header) != nil {
			return
		}
		if _, err := io.CopyN(io.Discard, c, int64(header.Length)); err == nil {
			Backend(c)
		}
	case opEcho:
		buf := echoBuffers.Get().(*[16 << 10]byte)
		defer echoBuffers.Put(buf)
		// The wrappers hide splice, which would cost a pipe for each connection.
		_, _ = io.CopyBuffer(struct{ io.Writer }{c}, struct{ io.Reader }{c}, buf[:])
	case opSink:
		if _, err := receiveBlocks(c); err == nil {
			_, _ = c.Write(op[:])
			_, _ = io.Copy(io.Discard, c)
		}
	case opSource:
		var d time.Duration
		if binary.Read(c, binary.BigEndian, &d) == nil {
			_, _ = sendBlocks(c, d)
			_, _ = io.Copy(io.Discard, c)
		}
	}
}

func sendBlocks(w io.Writer, d time.Duration) (total int64, err error) {
	block := make([]byte, blockSize)
	rand.Read(block[1:])
	for end := time.Now().Add(d); block[0] == 0; total += blockSize {
		if time.Now().After(end) {
			block[0] = 1
		}
		if _, err := w.Write(block); err != nil {
			return total, err
		}
	}
	return total, nil
}

func receiveBlocks(r io.Reader) (total int64, err error) {
	for block := make([]byte, blockSize); block[0] == 0; total += blockSize {
		if _, err := io.ReadFull(r, block); err != nil {
			return total, err
		}
	}
	return total, nil
}

// Echo sends each datagram back, until its socket fails.
func Echo(socket net.PacketConn) error {
	datagram := make([]byte, 64<<10)
	for {
		n, from, err := socket.ReadFrom(datagram)
		if err != nil {
			return err
		}
		_, _ = socket.WriteTo(datagram[:n], from) // the caller sees and reports a loss
	}
}
