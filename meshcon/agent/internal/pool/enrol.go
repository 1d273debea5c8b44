package pool

import (
	"context"
	"fmt"
	"net"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/h2"
)

// A Prover signs one connection with a machine's key.
type Prover func(secure net.Conn) (*tunnel.Proof, error)

// Enrol asks a gateway to enrol a machine, on a connection of its own. It fills in the request's proof.
func Enrol(ctx context.Context, gateway Gateway, request tunnel.Enrol, prove Prover) error {
	handshake, cancel := context.WithTimeout(ctx, tunnel.HandshakeTimeout)
	defer cancel()
	if err := enrol(handshake, gateway, request, prove); err != nil {
		return explainTimeout(handshake, err)
	}
	return nil
}

func enrol(handshake context.Context, gateway Gateway, request tunnel.Enrol, prove Prover) error {
	raw, err := gateway.Reach(handshake)
	if err != nil {
		return err
	}
	secure, err := gateway.Secure(handshake, raw, nil)
	if err != nil {
		return err
	}
	conn := h2.Client(secure, h2.Config{Accept: tunnel.Stream.Reset})
	defer conn.Close()
	stream, err := openControl(handshake, conn, nil)
	if err != nil {
		return err
	}
	defer context.AfterFunc(handshake, stream.Reset)()
	proof, err := prove.on(secure, stream)
	if err != nil {
		return err
	}
	request.Proof = *proof
	control := tunnel.NewControl(stream, tunnel.MaxMessageSize)
	if err := control.Send(tunnel.Message{Enrol: &request}); err != nil {
		return err
	}
	for {
		switch m, err := control.Receive(); {
		case err != nil:
			return fmt.Errorf("waiting for the gateway's answer: %w", err)
		case m.Refusal != nil:
			return m.Refusal
		case m.Enrolled != nil:
			return nil
		}
	}
}

// on makes the proof, unless the replica would only complain that there is no token.
func (prove Prover) on(secure net.Conn, control tunnel.Stream) (*tunnel.Proof, error) {
	if control.ResponseHeader().Get(tunnel.HeaderMachines) == "" {
		return nil, refusal.New(refusal.Other, "the gateway is too old for enrolled machines: upgrade it, and apply its CRDs")
	}
	return prove(secure)
}
