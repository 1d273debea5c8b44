// Package stack spares a goroutine the repeated growth of its stack.
package stack

// Grow gives a new goroutine 16 KiB of stack, which is enough to dial, relay and log a connection.
//
// Go starts it with less, and doubles that whenever it runs out. Each doubling walks and copies every
// frame, so one at the start costs far less than two or three deep in a call.
//
//go:noinline
func Grow() {
	var frame [10 << 10]byte
	keep(&frame[0])
}

//go:noinline
func keep(*byte) {}
