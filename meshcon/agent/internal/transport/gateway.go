// Package transport reaches a gateway: over TCP or a WebSocket, directly or
// through a proxy, and always with the gateway's own TLS innermost.
package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"syscall"

	"github.com/meshcon/meshcon/meshcon/agent/internal/shortage"
	"github.com/meshcon/meshcon/meshcon/internal/congestion"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/hbone"
)

// Address is where a gateway listens.
type Address struct {
	host, port string
	webSocket  *url.URL // nil for plain TCP
}

// ParseAddress reads HOST[:PORT], or a wss:// or ws:// URL.
func ParseAddress(s string) (Address, error) {
	const forms = "write HOST:PORT or wss://HOST[:PORT]/PATH"
	if strings.Contains(s, "@") {
		return Address{}, errors.New("an address takes no user name or password: " + forms)
	}
	text := s
	s, _, _ = strings.Cut(s, "?") // as in String
	if ip, err := netip.ParseAddr(s); err == nil && ip.Is6() {
		text = "[" + s + "]"
	}
	isURL := strings.Contains(s, "://")
	if !isURL {
		text = "//" + text
	}
	u, err := url.Parse(text)
	if err != nil || !isHost(u.Hostname()) || !isURL && "//"+u.Host != text {
		return Address{}, fmt.Errorf("%q is not an address: %s", s, forms)
	}
	a := Address{host: u.Hostname(), port: strconv.Itoa(tunnel.DefaultPort)}
	switch u.Scheme {
	case "":
	case "wss":
		a.port, a.webSocket = "443", u
	case "ws":
		a.port, a.webSocket = "80", u
	default:
		return Address{}, fmt.Errorf("%q has the scheme %s://: %s", s, u.Scheme, forms)
	}
	if u.Port() != "" {
		a.port = u.Port()
	}
	if n, err := strconv.ParseUint(a.port, 10, 16); err != nil || n == 0 {
		return Address{}, fmt.Errorf("%q has no valid port: use a number from 1 to 65535", s)
	}
	return a, nil
}

func isHost(s string) bool {
	_, err := netip.ParseAddr(s)
	return s != "" && !strings.ContainsAny(s, "[]") && (err == nil || !strings.Contains(s, ":"))
}

// IsWebSocket reports whether the address is a wss:// or ws:// URL.
func (a Address) IsWebSocket() bool { return a.webSocket != nil }

// String leaves out a URL's query, which an ingress may use for a secret.
func (a Address) String() string {
	if u := a.webSocket; u != nil {
		return u.Scheme + "://" + u.Host + u.EscapedPath()
	}
	return net.JoinHostPort(a.host, a.port)
}

// A RejectedError is a failure that a person must mend, such as a wrong CA or proxy
// password. Unlike a network that is down, it is not worth retrying quickly.
type RejectedError struct{ error }

func (r RejectedError) Unwrap() error { return r.error }

func reject(format string, args ...any) error { return RejectedError{fmt.Errorf(format, args...)} }

// Gateway is one address of a gateway, with the means to reach and check it.
type Gateway struct {
	Address
	// Header is added to a WebSocket's request.
	Header  http.Header
	Network *Network
	Trust   *Trust
	// Dial, if set, takes the place of the network.
	Dial func(context.Context) (net.Conn, error)
	// BBR asks for that congestion control on the socket.
	BBR bool
}

// Reach returns a connection that should lead to a replica. ctx bounds only the dial.
func (g Gateway) Reach(ctx context.Context) (net.Conn, error) {
	raw, err := g.carrier(ctx)
	if err != nil {
		return nil, explainDial(err)
	}
	return raw, nil
}

// Secure starts TLS on what Reach returned, and verifies the replica. If it fails, it closes raw.
func (g Gateway) Secure(ctx context.Context, raw net.Conn, aim tunnel.Aim) (net.Conn, error) {
	conn := tls.Client(hbone.Batch(raw), g.Trust.gatewayConfig(g.host, aim))
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, explainHandshake(err)
	}
	return conn, nil
}

func (g Gateway) carrier(ctx context.Context) (net.Conn, error) {
	if g.Dial != nil {
		return g.Dial(ctx)
	}
	if g.IsWebSocket() {
		return g.dialWebSocket(ctx)
	}
	return g.dialSocket(ctx, g.String())
}

// dialSocket connects to a replica or an ingress, directly or through a proxy.
func (g Gateway) dialSocket(ctx context.Context, addr string) (net.Conn, error) {
	conn, err := g.Network.dialGateway(ctx, addr)
	if err == nil && g.BBR {
		congestion.PreferBBR(conn)
	}
	return conn, err
}

// explainDial adds advice to the failures that a mistyped address causes.
func explainDial(err error) error {
	if err = shortage.Explain(err); shortage.Is(err) {
		return err
	}
	if _, noName := errors.AsType[*net.DNSError](err); noName || errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("%w: check that the gateway runs, and that --gateway and any HTTPS_PROXY are right", err)
	}
	return err
}

func explainHandshake(err error) error {
	if _, ok := errors.AsType[RejectedError](err); ok {
		return err
	}
	if tunnel.IsBusyAlert(err) {
		return tunnel.Busy()
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return reject("what answers there does not speak TLS: use the gateway's tunnel port (%d by default), or wss:// for an ingress", tunnel.DefaultPort)
	}
	return fmt.Errorf("TLS handshake: %w", err)
}
