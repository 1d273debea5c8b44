package resolver

import (
	"context"
	"net/netip"
	"time"

	dns "golang.org/x/net/dns/dnsmessage"

	"github.com/meshcon/meshcon/meshcon/internal/direct"
)

const (
	// forwardTimeout is how long clients wait for a nameserver by default.
	forwardTimeout = 5 * time.Second
	// failoverAfter is how long a nameserver has if another could answer.
	failoverAfter = 1500 * time.Millisecond
)

// forward passes a query on to the nameserver that the client chose, or else to each of the machine's in turn.
func (s *Server) forward(ctx context.Context, q query, server netip.AddrPort, network string) ([]byte, Result) {
	servers := []netip.AddrPort{server}
	if server.Addr() == s.cfg.Ranges.Resolver() {
		servers = s.cfg.Nameservers()
	}
	for i, server := range servers {
		last, timeout := i == len(servers)-1, failoverAfter
		if last {
			timeout = forwardTimeout
		}
		reply, code, err := exchange(ctx, q, server, network, timeout)
		if err == nil && (last || code != dns.RCodeServerFailure && code != dns.RCodeRefused) {
			return reply, Forwarded
		}
		s.cfg.Log.Debug("a nameserver gave no answer", "nameserver", server.String(), "code", code.String(), "error", err)
	}
	return q.reply(dns.RCodeServerFailure), Failed
}

func exchange(ctx context.Context, q query, server netip.AddrPort, network string, timeout time.Duration) ([]byte, dns.RCode, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := direct.Dial(ctx, network, server.String())
	if err != nil {
		return nil, 0, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	request, read := framed(q.raw), func() ([]byte, error) { return readFramed(conn) }
	if network == "udp" {
		buffer := make([]byte, maxMessage)
		request, read = q.raw, func() ([]byte, error) {
			n, err := conn.Read(buffer)
			return buffer[:n], err
		}
	}
	for _, err = conn.Write(request); err == nil; {
		var reply []byte
		if reply, err = read(); err == nil {
			if header, err := new(dns.Parser).Start(reply); err == nil && header.Response && header.ID == q.header.ID {
				return reply, header.RCode, nil
			}
		}
	}
	return nil, 0, err
}
