package tunnel

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/pkg/hbone"
)

// ErrStreamLimit means that a tunnel holds [MaxStreams] already.
var ErrStreamLimit = errors.New("the peer is at its limit of streams")

// A stream opens with a request and an answer in HTTP's form, whatever carries it.
type (
	// Request says what a stream is for: see [Target.Request] and [Inbound.Request].
	Request = hbone.Request
	// Header is the fields of a request or an answer.
	Header = hbone.Header
)

// A Session is one end of a tunnel. The streams that the peer opens go to a
// handler, which is given when the Session is made. It is safe for concurrent use.
type Session interface {
	Health

	// Open starts a stream without waiting for its answer. An error means that nothing was sent.
	Open(Request) (Stream, error)
	// Streams counts the open streams, whichever end opened them.
	Streams() int
	// SetOwner says whose share of the receive buffers later streams use.
	SetOwner(name string)
	// GoAway tells the peer to open no more streams. Open ones go on.
	GoAway()
	// Close resets the open streams.
	Close() error
}

// Health tells whether a tunnel is fit for new streams.
type Health interface {
	// Ping returns once the peer has answered, and so has read all that was sent before.
	Ping(context.Context) error
	// RTT is the round-trip time, or zero until it is known.
	RTT() time.Duration
	// LastHeard is when the last byte came from the peer.
	LastHeard() time.Time
	// Overdue reports that a ping is late, which is an early sign of a dead path.
	Overdue() bool
	// Retiring is closed when the tunnel should be replaced, though it still works.
	Retiring() <-chan struct{}
	// Done is closed when the tunnel has ended, and Err then says why.
	Done() <-chan struct{}
	Err() error
}

// A Stream is one connection, or one UDP flow, inside a tunnel. Its owner must end it with Close, Reset or Refuse.
//
// It leaves out hbone's Deliver on purpose. Package relay calls Deliver in place of Read
// where it finds one, and so would bypass the Read of a wrapper that had inherited it.
type Stream interface {
	net.Conn
	// CloseWrite tells the peer that nothing more will be written.
	CloseWrite() error
	// Reset ends the stream so that the peer reads an error, and not a clean end.
	Reset()
	// Context ends when the stream is reset, refused or closed at this end, or its tunnel fails.
	Context() context.Context
	Request() Request

	// Await waits for the answer, at the end that opened the stream.
	// If the error is a *[refusal.Error], the peer has used none of the bytes that were written.
	Await(context.Context) error
	// ResponseHeader is the answer's, once Await has returned.
	ResponseHeader() Header

	// Accept answers at the other end. It must come before any Write.
	Accept(Header) error
	// Refuse answers with a refusal, and closes the stream.
	Refuse(*refusal.Error)
}
