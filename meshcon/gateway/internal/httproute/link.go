package httproute

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/rules"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/pkg/relay"
)

// A link is a connection to a backend. It is an [http.ClientConn] because a Transport repeats requests by rules of its own.
type link struct {
	client *http.ClientConn
	wire   *wire
	http2  bool
	// peer is the backend's identity, or empty for plaintext.
	peer string
	// These two are set for a remote workload. current is nil if its tunnel is on another replica.
	reuseUntil time.Time
	current    func() bool

	// The pool's lock guards these.
	endpoint  *endpoint
	requests  int
	idleSince time.Time
}

// A wire counts the writes that may have sent something.
type wire struct {
	net.Conn
	writes atomic.Int64
}

func (w *wire) Write(p []byte) (int, error) {
	w.writes.Add(1)
	n, err := w.Conn.Write(p)
	if n == 0 {
		w.writes.Add(-1)
	}
	return n, err
}

type wireKey struct{}

var transports = map[bool]*http.Transport{false: newTransport(false), true: newTransport(true)}

// newTransport returns one that only makes ClientConns, on the wire in their context.
func newTransport(http2 bool) *http.Transport {
	t := &http.Transport{
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return ctx.Value(wireKey{}).(*wire), nil },
		DisableCompression:     true,
		ExpectContinueTimeout:  continueWait,
		MaxResponseHeaderBytes: maxHeader,
		Protocols:              new(http.Protocols),
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: backendWindow, SendPingTimeout: pingAfter},
	}
	t.Protocols.SetHTTP1(!http2)
	t.Protocols.SetUnencryptedHTTP2(http2)
	return t
}

func (c *caller) dial(ctx context.Context, m *member, http2 bool) (*link, error) {
	to := m.route
	// A sidecar is told in the handshake what will be spoken, which may not be what the port declares.
	to.Port.AppProtocol = "http"
	if http2 {
		to.Port.AppProtocol = "http2"
	}
	found, err := c.cfg.Dial(ctx, c.key, to)
	if err != nil {
		return nil, err
	}
	l := &link{wire: &wire{Conn: found.Conn}, http2: http2, current: found.Current}
	var peer *mtls.Peer
	if mesh := c.cfg.Mesh.Mesh(); found.Remote != nil {
		l.reuseUntil, peer = time.Now().Add(remoteReuse), mesh.HopToRemote(to, *found.Remote).Peer
	} else {
		hop, _ := mesh.HopToPod(c.cfg.Mirror, to, m.key.addr)
		peer = hop.Peer
	}
	if peer != nil {
		l.peer = peer.Identity.String()
	}
	if l.client, err = transports[http2].NewClientConn(context.WithValue(ctx, wireKey{}, l.wire), "http", "backend:80"); err != nil {
		relay.Reset(found.Conn)
		return nil, err
	}
	return l, nil
}

func (l *link) reusable() bool {
	return l.client.Err() == nil && (l.reuseUntil.IsZero() || time.Now().Before(l.reuseUntil)) && (l.current == nil || l.current())
}

// reserve needs the pool's lock.
func (l *link) reserve() bool {
	if !l.reusable() || l.client.Reserve() != nil {
		return false
	}
	l.requests++
	return true
}

// close does not block, as a goodbye in TLS could.
func (l *link) close() {
	go func() {
		_ = l.client.Close()
		_ = l.wire.Close() // which the client has let go of, after an upgrade
	}()
}

// roundTrip sends a request once. After an error, it says how far that got.
func (l *link) roundTrip(req *http.Request) (*http.Response, rules.Failure, error) {
	if trace := httptrace.ContextClientTrace(req.Context()); trace != nil && trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{Conn: l.wire.Conn}) // package reverse relays it after an upgrade
	}
	writes := l.wire.writes.Load()
	resp, err := l.client.RoundTrip(req)
	if err == nil {
		return resp, rules.Answered, nil
	}
	stream, _ := errors.AsType[http2.StreamError](err)
	// net/http exports no value for the errors that are told by their text.
	switch {
	case !l.http2 && l.wire.writes.Load() == writes, l.http2 && err.Error() == "http2: client conn not usable":
		return nil, rules.NotConnected, err
	case stream.Code == http2.ErrCodeRefusedStream, l.http2 && strings.HasSuffix(err.Error(), "graceful shutdown GOAWAY"):
		return nil, rules.Refused, err
	}
	return nil, rules.Reset, err
}
