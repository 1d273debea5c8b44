package outbound

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
)

// RFC 1928.
const (
	socksVersion = 5
	socksConnect = 1

	methodNone         = 0
	methodUnacceptable = 0xff

	addrIPv4 = 1
	addrName = 3
	addrIPv6 = 4

	replySucceeded       = 0
	replyFailure         = 1
	replyNotAllowed      = 2
	replyHostUnreachable = 4
	replyRefused         = 5
	replyBadCommand      = 7
	replyBadAddressType  = 8
)

// serveSOCKS serves a client whose version byte has been read. handOver is called
// before the relay takes charge of closing conn.
func (p *Proxy) serveSOCKS(ctx context.Context, conn net.Conn, handOver func() bool) {
	target, err := readSOCKSRequest(conn)
	if err != nil {
		p.Log.Debug("bad SOCKS5 request", "error", err)
		_ = conn.Close()
		return
	}
	backend, err := p.Dialer.Dial(ctx, target)
	if err != nil {
		_, _ = conn.Write(socksReply(socksCode(err)))
		_ = conn.Close()
		return
	}
	handOver()
	backend.Join(ctx, conn, socksReply(replySucceeded), nil)
}

const socks4Version = 4

// refuseSOCKS4 answers a client that the HTTP server would leave waiting for a line's end.
func (p *Proxy) refuseSOCKS4(conn net.Conn) {
	const rejected = 0x5b
	p.Dialer.Calls.Failed("SOCKS4", refusal.New(refusal.BadName, "a client of the proxy speaks SOCKS4: have it use socks5h:// or http://"))
	_, _ = conn.Read(make([]byte, 512)) // an unread request would turn the close into a reset
	_, _ = conn.Write([]byte{0, rejected, 0, 0, 0, 0, 0, 0})
	_ = conn.Close()
}

// readSOCKSRequest returns the HOST:PORT that a client asks for, and reads no
// further. It answers a request that cannot be served.
func readSOCKSRequest(conn io.ReadWriter) (string, error) {
	r := fieldReader{r: conn}
	refuse := func(answer []byte, why string) (string, error) {
		if r.err != nil {
			return "", r.err
		}
		_, _ = conn.Write(answer)
		return "", errors.New(why)
	}
	if !slices.Contains(r.counted(), methodNone) {
		return refuse([]byte{socksVersion, methodUnacceptable}, "the client insists on authentication")
	}
	if _, err := conn.Write([]byte{socksVersion, methodNone}); err != nil {
		return "", err
	}

	head := r.next(4)
	version, command, addrType := head[0], head[1], head[3]
	var host string
	switch addrType {
	case addrIPv4:
		host = netip.AddrFrom4([4]byte(r.next(4))).String()
	case addrIPv6:
		host = netip.AddrFrom16([16]byte(r.next(16))).String()
	case addrName:
		host = string(r.counted())
	default:
		return refuse(socksReply(replyBadAddressType), "unknown address type")
	}
	port := binary.BigEndian.Uint16(r.next(2))
	switch {
	case version != socksVersion || command != socksConnect:
		return refuse(socksReply(replyBadCommand), "only CONNECT is served")
	case host == "" || strings.ContainsFunc(host, func(c rune) bool { return c <= ' ' || c > '~' || c == '[' || c == ']' }):
		return refuse(socksReply(replyFailure), "the host name is malformed")
	}
	return net.JoinHostPort(host, strconv.Itoa(int(port))), r.err
}

// A fieldReader yields zeros after its first error, which it keeps.
type fieldReader struct {
	r   io.Reader
	err error
}

func (f *fieldReader) next(n int) []byte {
	field := make([]byte, n)
	if f.err == nil {
		_, f.err = io.ReadFull(f.r, field)
	}
	return field
}

// counted reads a field that starts with its length.
func (f *fieldReader) counted() []byte { return f.next(int(f.next(1)[0])) }

func socksReply(code byte) []byte {
	return []byte{socksVersion, code, 0, addrIPv4, 0, 0, 0, 0, 0, 0}
}

func socksCode(err error) byte {
	var reason refusal.Reason
	if refused := refusal.As(err); refused != nil {
		reason = refused.Reason
	}
	switch {
	case reason == refusal.Forbidden:
		return replyNotAllowed
	case reason == refusal.NoPort, reason == refusal.NoEndpoint, reason == refusal.DialFailed, errors.Is(err, syscall.ECONNREFUSED):
		return replyRefused
	}
	return replyHostUnreachable
}
