// Package peer is the protocol by which one replica forwards a call to another.
//
// A connection to a replica's peer port carries one call. It begins with a [Request] one way and
// an [Answer] the other, each as JSON after two bytes of length. The call's bytes follow. Replicas
// of different versions meet during an upgrade, so fields may be added and never changed.
package peer

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

const (
	// Timeout is how long the sender has to send its request, or to hang up after a refusal.
	Timeout = 5 * time.Second
	// maxDiscard is more than a request and a caller's early bytes.
	maxDiscard = 256 << 10
)

// A Request names the workload and the port that a call is for.
type Request struct {
	Namespace string         `json:"namespace"`
	Workload  string         `json:"workload"`
	Port      tunnel.Port    `json:"port"`
	Affinity  route.Affinity `json:"affinity,omitzero"`
	// Caller is who called the sender. An older replica leaves it out.
	Caller tunnel.Caller `json:"caller,omitzero"`
	// Tunnel, if set, takes the place of the rest. An older replica refuses it, as a call to a workload with no name.
	Tunnel *Tunnel `json:"tunnel,omitempty"`
}

// A Tunnel is an agent's connection that was aimed at the peer, and came to the sender. Its TLS handshake follows the answer.
type Tunnel struct {
	Source netip.AddrPort `json:"source"`
}

// An Answer with no refusal accepts the call. With one, none of its bytes were used.
type Answer struct {
	Refusal *refusal.Error `json:"refusal,omitempty"`
	// NoTunnel means that the peer had no instance to ask.
	NoTunnel bool `json:"noTunnel,omitempty"`
	// Stranger means that the peer does not know the sender as a replica.
	Stranger bool `json:"stranger,omitempty"`
}

// Write sends a message.
func Write[M Request | Answer](w io.Writer, m M) error {
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	// Names and refusals are bounded far below 64 KiB.
	_, err = w.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(text))), text...))
	return err
}

// Read takes a message, and no byte past it.
func Read[M Request | Answer](r io.Reader, m *M) error {
	var length [2]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return err
	}
	text := make([]byte, binary.BigEndian.Uint16(length[:]))
	if _, err := io.ReadFull(r, text); err != nil {
		return err
	}
	return json.Unmarshal(text, m)
}

// A Pending is a forwarded call whose request has been sent.
type Pending struct {
	net.Conn
	// Answer is set by Await.
	Answer Answer
}

// NetConn lets a reset reach the socket.
func (p *Pending) NetConn() net.Conn { return p.Conn }

// Await reads the answer, and returns its refusal if it has one.
func (p *Pending) Await(ctx context.Context) error {
	stop := context.AfterFunc(ctx, func() { _ = p.SetReadDeadline(time.Unix(1, 0)) })
	err := Read(p.Conn, &p.Answer)
	switch {
	case !stop():
		return context.Cause(ctx)
	case err == nil && p.Answer.Refusal != nil:
		return p.Answer.Refusal
	}
	return err
}

// Refuse answers, and lets the sender hang up first. Closing with its early
// bytes unread would send a reset, which could overtake the answer.
func Refuse(conn net.Conn, answer Answer) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(Timeout))
	answer.Refusal = &refusal.Error{Reason: answer.Refusal.Reason, Message: answer.Refusal.Error()}
	if Write(conn, answer) == nil {
		_, _ = io.CopyN(io.Discard, conn, maxDiscard)
	}
}
