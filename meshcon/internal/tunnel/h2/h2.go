// Package h2 carries streams on HTTP/2, as [tunnel.Stream] values: those of a
// tunnel between an agent and a replica, and those of Istio's HBONE.
package h2

import (
	"cmp"
	"context"
	"errors"
	"net"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/hbone"
)

// Config is the settings of one end of a tunnel.
type Config struct {
	// Accept owns each stream that the peer opens, on a goroutine of its own.
	Accept func(tunnel.Stream)
	// Budget bounds the bytes that are held for slow readers.
	Budget *hbone.Budget
}

// Client starts the agent's end of a tunnel on conn, which it then owns.
func Client(conn net.Conn, cfg Config) tunnel.Session {
	return session{hbone.Client(conn, cfg.settings())}
}

// Server starts the replica's end of a tunnel on conn, which it then owns.
func Server(conn net.Conn, cfg Config) tunnel.Session {
	settings := cfg.settings()
	settings.MaxStreams++ // for the notes of package resume, which must not take a connection's place
	return session{hbone.Server(conn, settings)}
}

func (cfg Config) settings() hbone.Config {
	return hbone.Config{
		Handler:      func(s *hbone.Stream) { cfg.Accept(stream{s}) },
		Symmetric:    true,
		MaxStreams:   tunnel.MaxStreams,
		Budget:       cfg.Budget,
		PingInterval: tunnel.PingInterval,
		PingTimeout:  tunnel.PingTimeout,
	}
}

type session struct{ *hbone.Conn }

func (s session) Open(req tunnel.Request) (tunnel.Stream, error) {
	opened, err := s.Conn.Open(req)
	if errors.Is(err, hbone.ErrStreamLimit) {
		return nil, tunnel.ErrStreamLimit
	} else if err != nil {
		return nil, err
	}
	return stream{opened}, nil
}

// A stream converts refusals to and from HTTP answers. It must not override
// Read, which package relay bypasses by calling the embedded stream's Deliver.
type stream struct{ *hbone.Stream }

func (s stream) Await(ctx context.Context) error {
	err := s.Stream.Await(ctx)
	if answer, ok := errors.AsType[*hbone.RefusedError](err); ok {
		return refusalOf(answer)
	}
	return err
}

func (s stream) Refuse(r *refusal.Error) { s.refuse(r.Reason.Status(), r) }

func (s stream) refuse(status int, r *refusal.Error) {
	// This fails only if the opener has left, and then nobody is there to tell.
	_ = s.Stream.Refuse(status, tunnel.RefusalHeader(r))
}

func refusalOf(answer *hbone.RefusedError) *refusal.Error {
	r := tunnel.RefusalIn(answer.Header)
	r.Message = cmp.Or(r.Message, answer.Error())
	return r
}
