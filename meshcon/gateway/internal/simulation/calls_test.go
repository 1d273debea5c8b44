package simulation

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/relay"
)

const (
	port = "http"
	// Calls overlap, so a tunnel that is given new ones is never idle.
	callInterval = 2 * time.Second
	callLength   = 5 * time.Second
)

// serve is the app and the Service alike. It reads a call's number, and sends it back a while later.
func (w *world) serve(s tunnel.Stream) {
	if strings.HasPrefix(s.Request().Authority, lastingPort) {
		if s.Accept(nil) == nil {
			_, _ = io.Copy(s, s)
		}
		s.Reset()
		return
	}
	var number uint64
	if s.Accept(nil) != nil || binary.Read(s, binary.BigEndian, &number) != nil {
		s.Reset()
		return
	}
	if _, again := w.served.LoadOrStore(number, true); again {
		w.fail("call %d ran twice", number)
	}
	sleep(w.ctx, callLength)
	_ = binary.Write(s, binary.BigEndian, number) // the caller sees any failure
	_ = s.Close()
}

// exchange makes one call on a stream. It may fail, but never with wrong bytes or a clean end.
func (w *world) exchange(s net.Conn) error {
	defer s.Close()
	s.SetDeadline(time.Now().Add(tunnel.AnswerTimeout))
	request := binary.BigEndian.AppendUint64(nil, w.calls.Add(1))
	if _, err := s.Write(request); err != nil {
		return err
	}
	answer, err := io.ReadAll(s)
	if err == nil && !slices.Equal(answer, request) {
		w.fail("a call ended cleanly with %x, want %x", answer, request)
	}
	return err
}

// callOut calls a Service from the workload.
func (w *world) callOut() error {
	s, err := w.currentAgent().Dial(w.ctx, tunnel.Target{Name: "db", Port: 80}, nil)
	if err != nil {
		return err
	}
	return w.exchange(s)
}

// callIn calls the workload through a replica.
func (w *world) callIn(r *replica) error {
	s, err := w.connectIn(r, port)
	if err == nil {
		err = w.exchange(s)
	}
	if err != nil {
		return fmt.Errorf("through %s: %w", r.name, err)
	}
	return nil
}

// connectIn tries a replica's ways in the router's order.
func (w *world) connectIn(r *replica, name string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(w.ctx, tunnel.AnswerTimeout)
	defer cancel()
	view, to := r.roster.View(workload), tunnel.Port{Name: name}
	err := errors.New("it has no tunnel")
	for _, way := range slices.AppendSeq(slices.Collect(view.Ready(to)), view.LastResort(to)) {
		var s relay.Pending
		if s, err = way.Open(ctx, tunnel.Inbound{Port: to}); err != nil {
			continue
		}
		if err = s.Await(ctx); err != nil {
			relay.Reset(s)
		}
		return s, err
	}
	return nil, err
}

// keepCalling calls out, and in through each replica that publishes the workload, until the world ends.
func (w *world) keepCalling() {
	for turn := 0; sleep(w.ctx, callInterval); turn++ {
		w.wg.Go(func() { _ = w.callOut() }) // during faults, calls may fail
		if replicas := w.liveReplicas(); len(replicas) > 0 {
			w.wg.Go(func() { _ = w.callIn(replicas[turn%len(replicas)]) })
		}
	}
}
