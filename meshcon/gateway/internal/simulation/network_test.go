package simulation

import (
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/wake"
)

// Linux's first waits before it sends a lost packet again. Each later one is twice the last.
const (
	dataRetransmit = 200 * time.Millisecond
	synRetransmit  = time.Second
)

// A direction is one way of the path between the agent and the replicas.
type direction struct {
	delay time.Duration
	// losses are the periods in which it drops every packet.
	losses []period
}

type period struct{ from, until time.Time }

func (d *direction) drops(at time.Time) bool {
	return slices.ContainsFunc(d.losses, func(p period) bool { return !at.Before(p.from) && at.Before(p.until) })
}

// arrival is when a packet arrives that is sent now, and sent again until it gets through.
func (d *direction) arrival(wait time.Duration) time.Time {
	sent := time.Now()
	for ; d.drops(sent); wait *= 2 {
		sent = sent.Add(wait)
	}
	return sent.Add(d.delay)
}

// A socket is one end of a simulated TCP connection. Writes never block.
type socket struct {
	out   *direction
	peer  *socket
	woken chan struct{}

	mu       sync.Mutex
	inbox    []packet
	err      error // the socket has ended
	silenced bool  // nothing that it sends arrives any more
	deadline time.Time
}

// A packet holds data, or the error with which the stream ends.
type packet struct {
	arrives time.Time
	data    []byte
	end     error
}

// A connection is both ends.
type connection struct{ agent, replica *socket }

func newConnection(up, down *direction) connection {
	agent := &socket{out: up, woken: make(chan struct{}, 1)}
	replica := &socket{out: down, woken: make(chan struct{}, 1), peer: agent}
	agent.peer = replica
	return connection{agent, replica}
}

// forget drops all later packets, as a NAT that has lost the connection does.
func (c connection) forget() {
	for _, s := range []*socket{c.agent, c.replica} {
		s.mu.Lock()
		s.silenced = true
		// What still waits to be sent again is lost too, and all that stands behind it.
		if i := slices.IndexFunc(s.inbox, func(p packet) bool { return time.Until(p.arrives) > s.peer.out.delay }); i >= 0 {
			s.inbox = s.inbox[:i]
		}
		s.mu.Unlock()
	}
}

func (s *socket) send(p packet) {
	s.mu.Lock()
	silenced := s.silenced
	s.mu.Unlock()
	if silenced {
		return
	}
	p.arrives = s.out.arrival(dataRetransmit)
	s.peer.mu.Lock()
	s.peer.inbox = append(s.peer.inbox, p)
	s.peer.mu.Unlock()
	wake.Nudge(s.peer.woken)
}

// fail ends this socket alone, and reports whether it was still open.
func (s *socket) fail(err error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return false
	}
	s.err = err
	wake.Nudge(s.woken)
	return true
}

// abort is what the kernel does to the socket of a killed process.
func (s *socket) abort() {
	if s.fail(net.ErrClosed) {
		s.send(packet{end: syscall.ECONNRESET})
	}
}

func (s *socket) Close() error {
	if s.fail(net.ErrClosed) {
		s.send(packet{end: io.EOF})
	}
	return nil
}

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	err := s.err
	s.mu.Unlock()
	if err != nil {
		return 0, err
	}
	s.send(packet{data: slices.Clone(p)})
	return len(p), nil
}

func (s *socket) Read(p []byte) (int, error) {
	for {
		n, next, err := s.take(p)
		if n > 0 || err != nil {
			return n, err
		}
		if next.IsZero() {
			<-s.woken
			continue
		}
		select {
		case <-s.woken:
		case <-time.After(time.Until(next)):
		}
	}
}

// take reads what has arrived. If nothing has, it says when to look again, where that is known.
// Only the first packet is looked at, so a late one holds up those behind it, as in TCP.
func (s *socket) take(p []byte) (n int, next time.Time, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	switch {
	case s.err != nil:
		return 0, next, s.err
	case !s.deadline.IsZero() && !now.Before(s.deadline):
		return 0, next, os.ErrDeadlineExceeded
	case len(s.inbox) == 0:
		return 0, s.deadline, nil
	}
	first := &s.inbox[0]
	if first.arrives.After(now) {
		if next = first.arrives; !s.deadline.IsZero() && s.deadline.Before(next) {
			next = s.deadline
		}
		return 0, next, nil
	}
	if first.end != nil {
		return 0, next, first.end
	}
	n = copy(p, first.data)
	if first.data = first.data[n:]; len(first.data) == 0 {
		s.inbox = s.inbox[1:]
	}
	return n, next, nil
}

func (s *socket) SetReadDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deadline = t
	wake.Nudge(s.woken)
	return nil
}

func (s *socket) SetDeadline(t time.Time) error  { return s.SetReadDeadline(t) }
func (*socket) SetWriteDeadline(time.Time) error { return nil }
func (*socket) LocalAddr() net.Addr              { return loopback }
func (*socket) RemoteAddr() net.Addr             { return &net.TCPAddr{IP: loopback.IP, Port: 15441} }

var loopback = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}
