package listen

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"github.com/meshcon/meshcon/meshcon/internal/retry"
)

const (
	// A failed accept is retried after a delay that doubles between these bounds.
	minAcceptDelay = 5 * time.Millisecond
	maxAcceptDelay = 500 * time.Millisecond

	// maxQueries bounds the connections of one listener for [Queries].
	maxQueries = 1024
	// queryBuffer bounds what the kernel holds for one of those that does not read.
	queryBuffer = 64 << 10
)

// A Kind says what a listener's connections are for, and so how they are treated when descriptors run short.
type Kind int

const (
	// Callers carry users' bytes. They never take from the reserve.
	Callers Kind = iota
	// Tunnels may take half of the reserve.
	Tunnels
	// Queries are short and can be repeated, as health checks are. A new one is never refused:
	// the source with the most loses its oldest, until they hold only an eighth of the reserve.
	Queries
)

// Config describes a listener.
type Config struct {
	Kind Kind
	// Owner names whom the listener serves, such as a workload. An owner's listeners and
	// dials have one share. Empty gives the listener a share of its own.
	Owner string
	// Log gets at most one warning a minute.
	Log *slog.Logger
}

// Open listens on a TCP address. Give the result to [Guard].
func Open(ctx context.Context, addr string) (net.Listener, error) {
	cfg := net.ListenConfig{Control: fitsListener}
	cfg.SetMultipathTCP(false) // its sockets lack options that the data path sets
	return cfg.Listen(ctx, "tcp", addr)
}

func fitsListener(_, _ string, raw syscall.RawConn) error {
	if limit := descriptorLimit(); int(number(raw)) >= limit-reserve(limit)/2 {
		return ErrShort
	}
	return nil
}

// Guard makes a listener fair to its sources. Its TCP connections are each a *[Conn], and must be
// closed. Its Accept retries after a failure, and so returns an error only once it is closed.
func Guard(l net.Listener, cfg Config) net.Listener {
	cfg.Owner = cmp.Or(cfg.Owner, l.Addr().String())
	return &guard{Listener: l, Config: cfg, warnings: rate.Sometimes{Interval: time.Minute}}
}

type guard struct {
	net.Listener
	Config
	warnings rate.Sometimes

	mu      sync.Mutex
	queries []*Conn // oldest first
}

func (g *guard) Accept() (net.Conn, error) {
	backoff := retry.Backoff{First: minAcceptDelay, Max: maxAcceptDelay}
	for {
		conn, err := g.Listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil, err
		} else if err != nil {
			g.warn("cannot accept connections; retrying", "error", err)
			time.Sleep(backoff.NextExact())
			continue
		}
		tcp, ok := conn.(*net.TCPConn)
		if !ok {
			return conn, nil
		}
		if admitted := g.admit(tcp); admitted != nil {
			return admitted, nil
		}
	}
}

// admit returns nil if it has refused the connection.
func (g *guard) admit(tcp *net.TCPConn) *Conn {
	limit := descriptorLimit()
	h, ceiling := holder{g.Owner, Source(tcp).Addr()}, limit-reserve(limit)
	if g.Kind == Tunnels {
		h.source, ceiling = Site(h.source), limit-reserve(limit)/2
	}
	raw, _ := tcp.SyscallConn() // fails only for a nil connection
	fits := sockets.fits(h, number(raw), ceiling)
	sockets.add(h, 1)
	conn := newConn(tcp, h)
	switch {
	case g.Kind == Queries && fits:
		g.addQuery(conn, maxQueries)
	case g.Kind == Queries:
		g.addQuery(conn, min(maxQueries, max(2, reserve(limit)/8)))
	case !fits:
		g.refuse(conn)
		return nil
	}
	return conn
}

// addQuery resets older connections until the listener has no more than most.
//
// Resetting only one would not stop a flood: the next connection would get the low descriptor
// that this frees, and so seem to fit.
func (g *guard) addQuery(conn *Conn, most int) {
	_ = conn.SetWriteBuffer(queryBuffer)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.queries = slices.DeleteFunc(g.queries, func(c *Conn) bool { return c.closed.Load() })
	for len(g.queries) >= most {
		i := sockets.heaviest(g.queries)
		g.refuse(g.queries[i])
		g.queries = slices.Delete(g.queries, i, i+1)
	}
	g.queries = append(g.queries, conn)
}

func (g *guard) refuse(conn *Conn) {
	source := Source(conn)
	refusals.Add(1)
	conn.reset()
	g.warn("cannot accept connections from every source, so the heaviest is refused: stop it, or raise the limit on open files",
		"source", source.Addr().String(), "limit", descriptorLimit(), "error", syscall.EMFILE)
}

func (g *guard) warn(message string, args ...any) {
	g.warnings.Do(func() { g.Log.With("address", g.Addr().String()).Warn(message, args...) })
}

// Source returns the address that a TCP connection or a UDP flow came from.
func Source(conn net.Conn) netip.AddrPort {
	remote, ok := conn.RemoteAddr().(interface{ AddrPort() netip.AddrPort })
	if !ok {
		return netip.AddrPort{}
	}
	addr := remote.AddrPort()
	return netip.AddrPortFrom(addr.Addr().Unmap().WithZone(""), addr.Port())
}

// Site counts an IPv6 /64 as one source, since one machine on the internet can have it all.
func Site(addr netip.Addr) netip.Addr {
	if addr.Is6() {
		return netip.PrefixFrom(addr, 64).Masked().Addr()
	}
	return addr
}
