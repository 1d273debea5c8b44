package datagram

import (
	"encoding/binary"
	"errors"
)

// A capsule (RFC 9297) is a type, a length and a value. A datagram's value (RFC 9298) is a context ID
// and the payload. The type, the length and the ID are QUIC's variable-length integers.
const (
	typeDatagram = 0
	contextUDP   = 0

	maxVarint = 8
	// maxHeader is the most that AppendCapsule puts before a payload.
	maxHeader = 6
)

var errMalformed = errors.New("a datagram's capsule is malformed")

// AppendCapsule appends a datagram of at most [MaxSize] bytes, as a [Flow] carries it.
func AppendCapsule(b, payload []byte) []byte {
	b = append(b, typeDatagram)
	switch length := 1 + len(payload); {
	case length < 1<<6:
		b = append(b, byte(length))
	case length < 1<<14:
		b = binary.BigEndian.AppendUint16(b, 1<<14|uint16(length))
	default:
		b = binary.BigEndian.AppendUint32(b, 2<<30|uint32(length))
	}
	return append(append(b, contextUDP), payload...)
}

// varint reads an integer, whose first two bits give its size. The size is 0 if b holds only a part of it.
func varint(b []byte) (value uint64, size int) {
	if len(b) == 0 || len(b) < 1<<(b[0]>>6) {
		return 0, 0
	}
	value, size = uint64(b[0]&0x3f), 1<<(b[0]>>6)
	for _, next := range b[1:size] {
		value = value<<8 | uint64(next)
	}
	return value, size
}

// A decoder finds the datagrams in a stream of capsules. Between writes it holds less than one.
type decoder struct {
	partial []byte
	skip    uint64 // what is left of a capsule that is being discarded
}

// write calls deliver for each datagram that p completes. After an error the decoder is unusable.
func (d *decoder) write(p []byte, deliver func([]byte) error, dropped func(Drop)) error {
	continued := len(d.partial) > 0
	if continued {
		p = append(d.partial, p...)
	}
	for len(p) > 0 {
		used, err := d.next(p, deliver, dropped)
		if err != nil {
			return err
		}
		if used == 0 {
			break
		}
		p, continued = p[used:], false
	}
	if d.partial = p; !continued {
		d.partial = append([]byte(nil), p...) // p is the caller's, or the tail of a large buffer
	}
	return nil
}

// next handles what p starts with, and returns how many bytes that took. With 0, it needs more.
func (d *decoder) next(p []byte, deliver func([]byte) error, dropped func(Drop)) (int, error) {
	if d.skip > 0 {
		n := min(d.skip, uint64(len(p)))
		d.skip -= n
		return int(n), nil
	}
	kind, kindSize := varint(p)
	length, lengthSize := varint(p[kindSize:])
	header := kindSize + lengthSize
	switch {
	case kindSize == 0 || lengthSize == 0:
		return 0, nil
	case kind != typeDatagram: // a newer peer's, which the RFC says to ignore
		d.skip = length
		return header, nil
	case length > maxVarint+MaxSize:
		dropped(DropTooLarge)
		d.skip = length
		return header, nil
	case uint64(len(p)-header) < length:
		return 0, nil
	}
	value := p[header : header+int(length)]
	id, idSize := varint(value)
	var err error
	switch payload := value[idSize:]; {
	case idSize == 0:
		dropped(DropMalformed)
		err = errMalformed
	case id != contextUDP:
		dropped(DropMalformed)
	case len(payload) > MaxSize:
		dropped(DropTooLarge)
	default:
		err = deliver(payload)
	}
	return header + len(value), err
}
