// Package buffer lends byte buffers, so that memory is held only while bytes are in flight.
package buffer

import (
	"math/bits"
	"sync"
)

// Pooled capacities are the powers of two from 1 KiB to 1 MiB.
const (
	minShift = 10
	maxShift = 20
)

type pools [maxShift - minShift + 1]sync.Pool

var ordinary, scratch pools

// A Buffer belongs to whoever got it, until Release.
type Buffer struct {
	B []byte
	// Next lets the owner chain buffers without allocating.
	Next *Buffer
	from *pools
}

func class(size int) int {
	return max(bits.Len(uint(max(size, 1)-1)), minShift) - minShift
}

// Get returns an empty buffer with room for at least size bytes.
func Get(size int) *Buffer { return ordinary.get(size) }

// Scratch is Get for a buffer that is released within moments. Those are pooled apart, and so stay in the processor's cache.
func Scratch(size int) *Buffer { return scratch.get(size) }

func (p *pools) get(size int) *Buffer {
	c := class(size)
	if c < len(p) {
		if b, ok := p[c].Get().(*Buffer); ok {
			return b
		}
	}
	return &Buffer{B: make([]byte, 0, 1<<(c+minShift)), from: p}
}

// Release gives b back. It does nothing to a nil buffer.
func (b *Buffer) Release() {
	if b == nil {
		return
	}
	if c := class(cap(b.B)); c < len(b.from) {
		b.B, b.Next = b.B[:0], nil
		b.from[c].Put(b)
	}
}

// Len is the number of bytes held. A nil buffer holds none.
func (b *Buffer) Len() int {
	if b == nil {
		return 0
	}
	return len(b.B)
}

// Grow returns a buffer with the bytes of b, which may be nil, and room for n more. It replaces b.
func (b *Buffer) Grow(n int) *Buffer {
	if b == nil {
		return Get(n)
	}
	if cap(b.B)-len(b.B) >= n {
		return b
	}
	bigger := b.from.get(len(b.B) + n)
	bigger.B = append(bigger.B, b.B...)
	b.Release()
	return bigger
}

// Append returns a buffer with the bytes of b, which may be nil, and then p. It replaces b.
func (b *Buffer) Append(p []byte) *Buffer {
	b = b.Grow(len(p))
	b.B = append(b.B, p...)
	return b
}
