package resume

import (
	"io"
	"strings"
	"testing"
	"time"
)

// A budget that is smaller than the receiver's window makes the sender wait, and costs no stream its hold.
func TestASmallBudgetSlowsAStreamAndStillLetsItResume(t *testing.T) {
	const budget = 2 << 20
	eitherWay(t, budget, func(t *testing.T, r *rig, w *wire, opener, acceptor *stream) {
		text := strings.Repeat("0123456789abcdef", 1<<20)
		go func() { _, _ = io.WriteString(opener, text) }()
		go func() {
			for range 100 {
				if time.Sleep(time.Millisecond); opener.b.account.kept.Load() > budget/2 {
					t.Errorf("%d bytes are kept", opener.b.account.kept.Load())
				}
			}
			w.cut()
			r.connect()
		}()
		began := time.Now()
		if r.reads(acceptor, text); time.Since(began) > 2*time.Second {
			t.Errorf("16 MiB took %v, as if each confirmation waited for the timer", time.Since(began))
		}
	})
}

func TestPastTheBudgetStreamsFlowOnButCannotBeResumed(t *testing.T) {
	const budget, streams = 1 << 20, 32
	test(t, budget, func(t *testing.T, r *rig) {
		w := r.connect()
		text := strings.Repeat("x", 64<<10)
		var readers []*stream
		for range streams {
			writer, reader := r.open(w.agent)
			_, _ = io.WriteString(writer, text)
			readers = append(readers, reader)
		}
		if kept := r.agent.keeper.kept.Load(); kept == 0 || kept > budget/2 {
			t.Errorf("%d bytes are kept, want at most %d", kept, budget/2)
		}
		pass(time.Second)

		// A move is declined, and the stream stays where it is.
		w.agent.Retire()
		second := r.connect()
		r.agent.Review()
		pass(time.Second)
		r.reads(readers[streams-1], text)

		w.cut()
		pass(time.Second)
		r.reads(readers[0], text)
		if r.failsAfter(readers[streams-2]); second.agent.Err() != nil || r.replica.keeper.lost.Load() == 0 {
			t.Error("a stream with a gap should be reset and counted, and nothing else")
		}
	})
}

func TestAnOwnerThatKeepsAllItCanLeavesRoomForAnother(t *testing.T) {
	test(t, ample, func(t *testing.T, r *rig) {
		greedy, other := r.agent.keeper.open("greedy"), r.agent.keeper.open("other")
		for !greedy.spent() {
			greedy.charge(1 << 20)
		}
		defer greedy.charge(-int(greedy.own.Load()))
		if other.spent() || !other.mayGrow(4<<20) || greedy.mayGrow(minBacklog) {
			t.Errorf("with %d bytes kept by one owner, the other has no room", greedy.own.Load())
		}
	})
}
