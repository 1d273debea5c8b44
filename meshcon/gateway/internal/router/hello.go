package router

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/network"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/pkg/relay"
	"github.com/meshcon/meshcon/pkg/sni"
)

// helloTimeout runs from a connection to the end of its ClientHello.
const helloTimeout = 5 * time.Second

// peek reads a ClientHello. If there is none, it closes the connection and counts why.
func (r *Router) peek(conn net.Conn, about telemetry.Connection) (hello sni.Hello, peeked []byte, ok bool) {
	about.Began = time.Now()
	pass := r.enter(conn, about)
	if pass == nil {
		return hello, nil, false
	}
	defer r.gate.Leave(pass)
	_ = conn.SetReadDeadline(about.Began.Add(helloTimeout))
	hello, peeked, err := peekHello(conn)
	_ = conn.SetReadDeadline(time.Time{})

	var refused *refusal.Error
	switch {
	case err == nil:
		return hello, peeked, true
	case errors.Is(err, os.ErrDeadlineExceeded):
		refused = refusal.New(refusal.HelloTimeout, "no TLS ClientHello came in %v: this port takes only TLS", helloTimeout)
	case len(peeked) == 0 || errors.Is(err, io.EOF) || errors.Is(err, net.ErrClosed):
		// A health check, or one that the gate has counted.
	case errors.Is(err, sni.ErrNotTLS):
		refused = refusal.New(refusal.NotTLS, "the caller sent plaintext, and this port takes only TLS: if it has a sidecar, see what disables mTLS")
	default:
		refused = refusal.New(refusal.BadHello, "%v", err)
	}
	if refused != nil {
		r.Telemetry.Fail(&about, refused)
	}
	relay.Reset(conn)
	return hello, nil, false
}

// helloReaders hold enough for a ClientHello with a post-quantum key share.
var helloReaders = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, 4<<10) }}

// peekHello is [sni.Peek] in one system call. It also returns whatever came along with the hello.
func peekHello(conn io.Reader) (sni.Hello, []byte, error) {
	reader := helloReaders.Get().(*bufio.Reader)
	defer helloReaders.Put(reader)
	reader.Reset(conn)
	defer reader.Reset(nil)
	hello, peeked, err := sni.Peek(reader)
	rest, _ := reader.Peek(reader.Buffered()) // these are there, so it cannot fail
	return hello, append(peeked, rest...), err
}

// enter counts a connection that has yet to say who it is. If there is no room, it resets the connection and returns nil.
func (r *Router) enter(conn net.Conn, about telemetry.Connection) *network.Pass {
	pass, turnedAway := r.gate.Enter(conn, about.Source)
	if turnedAway != nil {
		r.Telemetry.Fail(&telemetry.Connection{Flow: telemetry.Flow{Path: about.Path}, Source: turnedAway.Source, Began: time.Now()},
			refusal.New(refusal.Limit, "%d connections have yet to send their TLS hello, and this source has the most of them", network.MaxPending))
		relay.Reset(turnedAway.Conn.(net.Conn))
	}
	return pass
}
