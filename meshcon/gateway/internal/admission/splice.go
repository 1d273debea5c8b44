package admission

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/network"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/peer"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/hbone"
	"github.com/meshcon/meshcon/pkg/relay"
	"github.com/meshcon/meshcon/pkg/sni"
)

// spliceOwner is whose share of the file descriptors the connections to other replicas use.
const spliceOwner = "spliced tunnels"

// HandleSpliced is [Server.Handle] for a connection that the replica named via has passed on from source.
func (s *Server) HandleSpliced(conn net.Conn, source netip.AddrPort, via string) {
	if p := s.enter(conn, source, tunnel.BusyAlert); p != nil {
		s.serve(conn, p, via)
	}
}

// readHello returns the ClientHello's bytes, and the replicas that it is aimed at. What is
// no ClientHello has no aim, and is left to the TLS handshake to answer.
func readHello(raw net.Conn) (read []byte, aim tunnel.Aim) {
	hello, read, _ := sni.Peek(raw)
	return read, tunnel.AimIn(hello.Protocols)
}

// splice passes a connection on to a replica that its aim takes, and returns when it has ended. That replica
// does the handshake and admits the agent, or closes the connection in time, so nothing is trusted here.
func (s *Server) splice(handshake context.Context, raw net.Conn, read []byte, aim tunnel.Aim, p *network.Pass, deadline *time.Timer) {
	far, err := s.dialAimed(handshake, aim, p.Source)
	if err != nil {
		s.Log.Debug("cannot pass a tunnel on to another replica", "source", p.Source.String(), "error", err)
		_, _ = io.WriteString(raw, tunnel.NoSuchReplicaAlert) // the agent tries again either way
		return
	}
	deadline.Stop()
	s.gate.Leave(p)
	s.spliced.Add(1)
	defer s.spliced.Add(-1)
	relay.NewCaller(splicedConn{raw}, read).Join(s.life, far, nil)
}

func (s *Server) dialAimed(handshake context.Context, aim tunnel.Aim, source netip.AddrPort) (net.Conn, error) {
	replicas := slices.DeleteFunc(s.Mirror.Replicas(), func(r *discovery.Replica) bool {
		return r.Gateway == s.Replica || r.PeerPort == 0 || len(r.Addrs) == 0 || !aim.Takes(r.Gateway)
	})
	if len(replicas) == 0 {
		return nil, errors.New("there is no such replica with a peer port")
	}
	ctx, cancel := context.WithTimeout(handshake, spliceTimeout)
	defer cancel()
	to := replicas[rand.IntN(len(replicas))]
	conn, err := s.Dial(ctx, spliceOwner, netip.AddrPortFrom(to.Addrs[0], to.PeerPort))
	if err != nil {
		return nil, err
	}
	if err = peer.Write(conn, peer.Request{Tunnel: &peer.Tunnel{Source: source}}); err == nil {
		err = (&peer.Pending{Conn: conn}).Await(ctx)
	}
	if err != nil {
		relay.Reset(conn)
		return nil, err
	}
	return conn, nil
}

// A splicedConn is the agent's side of a splice. It has no CloseWrite, so it is closed when the other
// replica hangs up, whatever the agent does. It needs no real reset: the TLS inside tells a cut from an end.
type splicedConn struct{ net.Conn }

func (c splicedConn) Reset() { _ = c.Close() }

func (c splicedConn) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(tunnel.PingTimeout)) // fails only if the write will
	return c.Conn.Write(p)
}

// A rewound connection gives the ClientHello again, to the TLS handshake.
type rewound struct {
	net.Conn
	read []byte
}

func rewind(raw net.Conn, read []byte) *rewound { return &rewound{hbone.Batch(raw), read} }

func (c *rewound) Read(p []byte) (int, error) {
	if len(c.read) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.read)
	if c.read = c.read[n:]; len(c.read) == 0 {
		c.read = nil
	}
	return n, nil
}

// NetConn lets package hbone find its batch.
func (c *rewound) NetConn() net.Conn { return c.Conn }
