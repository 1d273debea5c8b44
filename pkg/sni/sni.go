// Package sni reads the start of a TLS connection without taking part in it, so
// that a proxy can choose a backend and pass every byte on unchanged.
package sni

import (
	"errors"
	"fmt"
	"io"
	"slices"
)

// MaxSize bounds the bytes that [Peek] reads. A hello with post-quantum key
// shares has about 2 KiB.
const MaxSize = 32 << 10

const (
	recordHeaderSize  = 5
	maxRecordSize     = 16 << 10
	messageHeaderSize = 4

	recordHandshake    = 22
	messageClientHello = 1
)

var (
	// ErrNotTLS means that the first bytes are those of another protocol.
	ErrNotTLS = errors.New("not TLS")
	// ErrMalformed means that what began as TLS is no valid ClientHello, or is over [MaxSize].
	ErrMalformed = errors.New("malformed TLS ClientHello")
)

// Hello is what a ClientHello says in the clear.
type Hello struct {
	// ServerName is in lower case and has no final dot. It is empty if the client sent none.
	ServerName string
	// Protocols are the application protocols on offer.
	Protocols []string
}

// Peek reads a ClientHello, however it is split over reads and records. It also
// returns every byte that it read, even with an error, and reads none past the
// hello's last record. The caller bounds the wait, with a deadline on r.
//
// An error is [ErrNotTLS], [ErrMalformed] or wraps that of r. It is [io.EOF] only
// if r ended before its first byte.
func Peek(r io.Reader) (hello Hello, read []byte, err error) {
	p := peeker{r: r}
	message, err := p.message()
	if err == nil {
		hello, err = parse(message)
	}
	return hello, p.read, err
}

type peeker struct {
	r    io.Reader
	read []byte
}

// message returns the body of the first handshake message.
func (p *peeker) message() ([]byte, error) {
	var message []byte
	for {
		fragment, err := p.record()
		if err != nil {
			return nil, err
		}
		if message == nil {
			message = slices.Clip(fragment) // nearly every hello is one record, and needs no copy
		} else {
			message = append(message, fragment...)
		}
		if message[0] != messageClientHello {
			return nil, ErrMalformed
		}
		if len(message) < messageHeaderSize {
			continue
		}
		end := messageHeaderSize + (int(message[1])<<16 | int(message[2])<<8 | int(message[3]))
		if end > MaxSize {
			return nil, ErrMalformed
		}
		if len(message) >= end {
			return message[messageHeaderSize:end], nil
		}
	}
}

// record returns the content of the next record, which is never empty.
func (p *peeker) record() ([]byte, error) {
	first := len(p.read) == 0
	header, err := p.next(recordHeaderSize, func(b []byte) bool { return !beginsHandshake(b) })
	switch {
	case !beginsHandshake(header) && first:
		return nil, ErrNotTLS
	case !beginsHandshake(header):
		return nil, ErrMalformed
	case err != nil:
		return nil, err
	}
	size := int(header[3])<<8 | int(header[4])
	if size == 0 || size > maxRecordSize {
		return nil, ErrMalformed
	}
	return p.next(size, func([]byte) bool { return false })
}

// beginsHandshake judges as much of a record header as there is, so that a
// short greeting in another protocol is not kept waiting.
func beginsHandshake(b []byte) bool {
	return (len(b) < 1 || b[0] == recordHandshake) && (len(b) < 2 || b[1] == 3)
}

// next reads n more bytes, or fewer if they are hopeless.
func (p *peeker) next(n int, hopeless func([]byte) bool) ([]byte, error) {
	start := len(p.read)
	if start+n > MaxSize {
		return nil, ErrMalformed
	}
	p.read = slices.Grow(p.read, n)
	for len(p.read) < start+n && !hopeless(p.read[start:]) {
		got, err := p.r.Read(p.read[len(p.read) : start+n])
		p.read = p.read[:len(p.read)+got]
		switch {
		case err == nil || len(p.read) == start+n:
		case errors.Is(err, io.EOF) && len(p.read) == 0:
			return nil, io.EOF
		case errors.Is(err, io.EOF):
			return p.read[start:], fmt.Errorf("reading a TLS ClientHello: %w", io.ErrUnexpectedEOF)
		default:
			return p.read[start:], fmt.Errorf("reading a TLS ClientHello: %w", err)
		}
	}
	return p.read[start:], nil
}
