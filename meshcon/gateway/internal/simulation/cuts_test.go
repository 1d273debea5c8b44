package simulation

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/relay"
)

// What docs/guarantees.md promises of open connections.
const (
	longestSilence = 45 * time.Second
	flowsWithin    = 8 * time.Second
)

const (
	// lastingPort marks a connection that stays open to the end of the run.
	lastingPort  = "lasting"
	beatInterval = 500 * time.Millisecond
)

func TestOpenConnectionsSurviveAnyScheduleOfCuts(t *testing.T) {
	runSchedules(t, drawCuts)
}

// drawCuts draws faults of the path alone. Each begins once the last is due to have healed.
func drawCuts(seed uint64) schedule {
	s, r := drawSchedule(seed), rand.New(rand.NewPCG(seed, 2))
	s.faults, s.survivable = nil, true
	// A tunnel whose token expires is ended on purpose, and a cut can hold up the renewal of a short one.
	s.tokenDelay, s.tokenLife = min(s.tokenDelay, 100*time.Millisecond), time.Hour
	at := 5 * time.Second
	for range 1 + r.IntN(3) {
		at += upTo(r, 6*time.Second)
		f := fault{kind: cuts[r.IntN(len(cuts))], at: at, length: min(upTo(r, time.Minute), longestSilence), choice: r.IntN(1 << 16)}
		s.faults, at = append(s.faults, f), at+f.length+flowsWithin
	}
	// A replica that drains leaves the balancer, and its connections must survive all the same.
	s.drains = s.replicas > 1 && r.IntN(3) == 0
	return s
}

// A lasting connection has each number from 1 up sent back.
type lasting struct {
	name   string
	echoed atomic.Int64 // when the last number came back, since the run began
}

// openLasting opens a connection from the workload, and one to it through each replica that has a tunnel.
func (w *world) openLasting() (all []*lasting) {
	keep := func(name string, conn net.Conn, err error) {
		if err != nil {
			w.fail("the connection %s did not open: %v", name, err)
			return
		}
		c := &lasting{name: name}
		all = append(all, c)
		w.wg.Go(func() { w.beat(conn) })
		w.wg.Go(func() { w.listen(c, conn) })
	}
	out, err := w.currentAgent().Dial(w.ctx, tunnel.Target{Name: lastingPort, Port: 80}, nil)
	keep("from the workload", out, err)
	for _, r := range w.liveReplicas() {
		if r.ready() {
			in, err := w.connectIn(r, lastingPort)
			keep("through "+r.name, in, err)
		}
	}
	return all
}

func (w *world) beat(conn net.Conn) {
	context.AfterFunc(w.ctx, func() { relay.Reset(conn) })
	for n := uint64(1); binary.Write(conn, binary.BigEndian, n) == nil && w.ctx.Err() == nil; n++ {
		sleep(w.ctx, beatInterval)
	}
}

func (w *world) listen(c *lasting, conn net.Conn) {
	defer relay.Reset(conn)
	for want := uint64(1); ; want++ {
		var got uint64
		switch err := binary.Read(conn, binary.BigEndian, &got); {
		case w.ctx.Err() != nil:
			return
		case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
			w.fail("the connection %s ended cleanly", c.name)
			return
		case err != nil:
			w.fail("at %v the connection %s was reset: %v", time.Since(w.began), c.name, err)
			return
		case got != want:
			w.fail("the connection %s brought %d, want %d", c.name, got, want)
			return
		}
		c.echoed.Store(int64(time.Since(w.began)))
	}
}

// checkLasting holds every connection to flowing again soon after each fault.
func (w *world) checkLasting() {
	w.sleepUntil(4 * time.Second)
	all := w.openLasting()
	if w.drains {
		r := w.claimReplica(0)
		r.admission.Drain()
		w.hide(r)
	}
	for _, f := range w.faults {
		ended := f.at + f.length
		w.sleepUntil(ended + flowsWithin)
		for _, c := range all {
			if last := time.Duration(c.echoed.Load()); last <= ended+2*w.delay {
				w.fail("nothing has come back on the connection %s since %v, and the path was back at %v", c.name, last, ended)
			}
		}
	}
}
