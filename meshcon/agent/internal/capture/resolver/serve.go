package resolver

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"
)

// clientIdle is how long a TCP client may take over a query or a reply.
const clientIdle = 10 * time.Second

// slots bound how many of something there are at once.
type slots chan struct{}

func (s slots) take() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s slots) release() { <-s }

// Query answers a datagram that a client sent to server. It does not wait, and keeps no part of message.
func (s *Server) Query(ctx context.Context, message []byte, server netip.AddrPort, send func([]byte)) {
	j := s.plan(bytes.Clone(message), server, "udp")
	switch {
	case j.slots == nil:
		s.run(ctx, j, send)
	case j.slots.take():
		s.pending.Go(func() {
			defer j.slots.release()
			s.run(ctx, j, send)
		})
	default:
		s.cfg.Count(Dropped)
	}
}

func (s *Server) run(ctx context.Context, j job, send func([]byte)) {
	reply, result := j.reply(ctx)
	s.cfg.Count(result)
	if reply != nil {
		send(reply)
	}
}

// Wait follows the last Query, and returns once each has been answered.
func (s *Server) Wait() { s.pending.Wait() }

// ServeUDP answers the queries that reach a socket, until it is closed.
func (s *Server) ServeUDP(ctx context.Context, socket *net.UDPConn) {
	server, message := socket.LocalAddr().(*net.UDPAddr).AddrPort(), make([]byte, maxMessage)
	for {
		n, client, err := socket.ReadFromUDPAddrPort(message)
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err == nil {
			s.Query(ctx, message[:n], server, func(reply []byte) { _, _ = socket.WriteToUDPAddrPort(reply, client) })
		}
	}
}

// ServeTCP answers the queries of one client in turn, and closes its connection.
func (s *Server) ServeTCP(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	if !s.clients.take() {
		s.cfg.Count(Dropped)
		return
	}
	defer s.clients.release()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	server := conn.LocalAddr().(*net.TCPAddr).AddrPort()
	for {
		_ = conn.SetReadDeadline(time.Now().Add(clientIdle))
		message, err := readFramed(conn)
		if err != nil {
			return
		}
		s.run(ctx, s.plan(message, server, "tcp"), func(reply []byte) {
			_ = conn.SetWriteDeadline(time.Now().Add(clientIdle))
			_, err = conn.Write(framed(reply))
		})
		if err != nil {
			return
		}
	}
}

// framed puts a message's length before it, as TCP needs.
func framed(message []byte) []byte {
	return append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...)
}

func readFramed(r io.Reader) ([]byte, error) {
	var length uint16
	if err := binary.Read(r, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	message := make([]byte, length)
	_, err := io.ReadFull(r, message)
	return message, err
}
