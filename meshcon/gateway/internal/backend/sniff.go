package backend

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/pkg/relay"
)

// A sniffer is a connection to a sidecar, on a port that names no protocol.
//
// The sidecar applies its HTTP policies only if the handshake offered HTTP. But many callers send nothing until
// they are answered, and some servers speak first. So the call starts as TCP, which delays nobody.
// If the caller speaks first, and in HTTP, it moves to a new connection before any byte is sent.
type sniffer struct {
	net.Conn // the first, for its addresses
	// cancel ends a move that is under way.
	cancel context.CancelFunc

	mu      sync.Mutex // held throughout a move
	current *tls.Conn
	move    func(alpn []string) (*tls.Conn, error) // nil once either end has spoken
	err     error                                  // of a move that failed
}

func (c *Connector) sniffing(first *tls.Conn, owner discovery.Key, h *handshake) *sniffer {
	ctx, cancel := context.WithCancel(context.Background())
	return &sniffer{Conn: first, current: first, cancel: cancel, move: func(alpn []string) (*tls.Conn, error) {
		conn, err := c.cfg.Dial(ctx, owner.String(), h.Addr)
		if err != nil {
			return nil, err
		}
		peer := *h.Peer
		peer.Protocols = alpn
		secure, err := mtls.Connect(ctx, conn, h.own, h.trust, peer)
		if err != nil {
			relay.Reset(conn)
		}
		return secure, err
	}}
}

// settle returns the connection for good, after moving if these are the call's first bytes and are HTTP.
func (s *sniffer) settle(sending []byte) (*tls.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	move := s.move
	s.move = nil
	if move == nil {
		return s.current, s.err
	}
	if alpn := route.SniffALPN(sending); alpn != nil {
		_ = s.current.Close() // first, since the app may serve one connection at a time
		if next, err := move(alpn); err != nil {
			s.err = fmt.Errorf("calling the sidecar again, for HTTP: %w", err)
		} else {
			s.current = next
		}
	}
	return s.current, s.err
}

func (s *sniffer) now() *tls.Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

func (s *sniffer) Write(p []byte) (int, error) {
	conn, err := s.settle(p)
	if err != nil {
		return 0, err
	}
	return conn.Write(p)
}

func (s *sniffer) Read(p []byte) (int, error) {
	conn := s.now()
	n, err := conn.Read(p)
	switch settled, errMove := s.settle(nil); {
	case errMove != nil:
		return 0, errMove
	case settled != conn:
		return settled.Read(p)
	}
	return n, err
}

func (s *sniffer) CloseWrite() error {
	conn, err := s.settle(nil)
	if err != nil {
		return err
	}
	// crypto/tls gives its closing alert 5 s, but the alert may stand behind a slow reader's bytes.
	patience := time.AfterFunc(time.Second, func() { _ = conn.SetWriteDeadline(time.Time{}) })
	defer patience.Stop()
	return conn.CloseWrite()
}

func (s *sniffer) Close() error {
	s.cancel()
	return s.now().Close()
}

func (s *sniffer) Reset() {
	s.cancel()
	relay.Reset(s.now())
}

// A deadline holds only for the connection of the moment. Package relay sets none on TLS.

func (s *sniffer) SetDeadline(t time.Time) error      { return s.now().SetDeadline(t) }
func (s *sniffer) SetReadDeadline(t time.Time) error  { return s.now().SetReadDeadline(t) }
func (s *sniffer) SetWriteDeadline(t time.Time) error { return s.now().SetWriteDeadline(t) }
