package resume

import (
	"errors"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

const ample = 256 << 20

func TestAStreamOutlivesASilenceOfAMinute(t *testing.T) {
	eitherWay(t, ample, func(t *testing.T, r *rig, w *wire, opener, acceptor *stream) {
		r.passes(opener, acceptor, "before")
		w.silent.Store(true)
		_, _ = io.WriteString(opener, "ping")
		_, _ = io.WriteString(acceptor, "pong")
		pass(LongHold - time.Second)
		r.connect()
		r.reads(acceptor, "ping")
		r.reads(opener, "pong")
		if resumed := r.agent.keeper.resumed.Load(); resumed != 1 || opener.Context().Err() != nil {
			t.Errorf("%d streams count as resumed, and the context has ended with %v", resumed, opener.Context().Err())
		}
	})
}

func TestBothEndsAreResetWhenTheHoldRunsOut(t *testing.T) {
	for name, c := range map[string]struct {
		strike      func(*wire)
		least, most time.Duration
	}{
		"silence": {func(w *wire) { w.silent.Store(true) }, LongHold, LongHold + tunnel.PingInterval + time.Second},
		"a cut":   {func(w *wire) { w.cut() }, ShortHold, ShortHold + time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			eitherWay(t, ample, func(t *testing.T, r *rig, w *wire, opener, acceptor *stream) {
				c.strike(w)
				if took := r.failsAfter(opener); took < c.least || took > c.most {
					t.Errorf("it was held for %v, want %v to %v", took, c.least, c.most)
				}
				if took := r.failsAfter(acceptor); took > time.Second {
					t.Errorf("the other end was held for %v more", took)
				}
			})
		})
	}
}

func TestAStreamEndsAtOnceWithATunnelThatIsClosedOnPurpose(t *testing.T) {
	eitherWay(t, ample, func(t *testing.T, r *rig, w *wire, opener, acceptor *stream) {
		w.agent.Abandon()
		w.agent.Close()
		if took := r.failsAfter(opener) + r.failsAfter(acceptor); took > time.Second {
			t.Errorf("it was held for %v", took)
		}
	})
}

func TestAResetIsNotHeld(t *testing.T) {
	eitherWay(t, ample, func(t *testing.T, r *rig, _ *wire, opener, acceptor *stream) {
		ended := acceptor.Context()
		_, _ = io.WriteString(opener, "last words")
		opener.Reset()
		<-ended.Done()
		r.reads(acceptor, "last words")
		if _, err := acceptor.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("got %v, want a reset", err)
		}
	})
}

func TestAResetDuringACutArrivesWithTheNextTunnel(t *testing.T) {
	for _, resets := range []string{"opener", "acceptor"} {
		t.Run("by the "+resets, func(t *testing.T) {
			eitherWay(t, ample, func(t *testing.T, r *rig, w *wire, one, other *stream) {
				if resets == "acceptor" {
					one, other = other, one
				}
				w.cut()
				pass(time.Second)
				one.Reset()
				r.connect()
				if took := r.failsAfter(other); took > time.Second {
					t.Errorf("the other end learnt of it after %v", took)
				}
			})
		})
	}
}

func TestTheLastBytesOfAClosedStreamOutliveACut(t *testing.T) {
	eitherWay(t, ample, func(t *testing.T, r *rig, w *wire, opener, acceptor *stream) {
		_, _ = io.WriteString(acceptor, "goodbye")
		acceptor.Close()
		w.cut()
		pass(time.Second)
		r.connect()
		if got, err := io.ReadAll(opener); err != nil || string(got) != "goodbye" {
			t.Errorf("got %q and %v", got, err)
		}
		opener.Close()
		if pass(time.Second); r.agent.Busy() || r.replica.Busy() {
			t.Error("a stream that both ends have closed is still kept")
		}
	})
}

// A replica that drains leaves once its last bytes have arrived, however slowly the app then reads them.
func TestWhatHasArrivedCanBeReadAfterTheHold(t *testing.T) {
	eitherWay(t, ample, func(t *testing.T, _ *rig, w *wire, opener, acceptor *stream) {
		_, _ = io.WriteString(acceptor, "goodbye")
		acceptor.Close()
		pass(time.Second)
		w.cut()
		pass(2 * LongHold)
		if got, err := io.ReadAll(opener); err != nil || string(got) != "goodbye" {
			t.Errorf("got %q and %v", got, err)
		}
	})
}

func TestAClosedStreamIsUnsettledUntilItsLastBytesHaveLeftOnTheNewTunnel(t *testing.T) {
	eitherWay(t, ample, func(t *testing.T, r *rig, w *wire, opener, acceptor *stream) {
		text := strings.Repeat("x", 60<<10)
		w.silent.Store(true)
		_, _ = io.WriteString(acceptor, text)
		acceptor.Close()
		for _, wait := range []time.Duration{7 * time.Second, tunnel.PingTimeout} { // until it is overdue, and until it is lost
			if pass(wait); acceptor.b.Unsettled() != 1 {
				t.Fatal("it counts as settled")
			}
		}
		last := r.connect()
		for acceptor.b.Unsettled() > 0 {
			time.Sleep(time.Millisecond)
		}
		_ = acceptor.current().tunnel.Ping(t.Context())
		last.cut()
		r.reads(opener, text)
	})
}

func TestAPeerCannotPileUpRequestsForLegs(t *testing.T) {
	test(t, ample, func(t *testing.T, r *rig) {
		opener, _ := r.open(r.connect().replica)
		silent := []*wire{r.connect(), r.connect()}
		pass(time.Second)
		r.replica.mu.Lock()
		defer r.replica.mu.Unlock()
		for i := range 1000 {
			silent[i%2].silent.Store(true)
			silent[i%2].replica.act(note{kind: noteMove, id: opener.id})
		}
		if open := silent[0].replica.Streams() + silent[1].replica.Streams(); open > maxAttempts {
			t.Errorf("%d requests are open", open)
		}
	})
}

func TestAMoveThatGetsNoAnswerIsTriedAgainElsewhere(t *testing.T) {
	test(t, ample, func(t *testing.T, r *rig) {
		opener, acceptor := r.open(r.connect().replica)
		second := r.connect()
		pass(time.Second)
		second.silent.Store(true)
		r.replica.mu.Lock()
		opener.moveTo(second.replica)
		r.replica.mu.Unlock()
		began := time.Now()
		if r.passes(opener, acceptor, "after"); time.Since(began) > 8*time.Second {
			t.Errorf("it stalled for %v", time.Since(began))
		}
	})
}

func TestDeadlinesApplyWhileAStreamIsHeld(t *testing.T) {
	eitherWay(t, ample, func(t *testing.T, r *rig, w *wire, opener, acceptor *stream) {
		w.cut()
		pass(time.Second)
		_ = opener.SetDeadline(time.Now().Add(time.Second))
		_, readErr := opener.Read(make([]byte, 1))
		n, writeErr := opener.Write([]byte("never sent"))
		if !errors.Is(readErr, os.ErrDeadlineExceeded) || !errors.Is(writeErr, os.ErrDeadlineExceeded) || n != 0 {
			t.Errorf("a read gave %v, and a write %d and %v", readErr, n, writeErr)
		}
		_ = opener.SetDeadline(time.Time{})
		r.connect()
		r.passes(opener, acceptor, "after")
	})
}

func TestANewCallAndAUDPFlowAreNotHeld(t *testing.T) {
	test(t, ample, func(t *testing.T, r *rig) {
		w := r.connect()
		flow, _ := w.agent.Open(tunnel.Target{Name: "dns", Port: 53, Protocol: tunnel.UDP}.Request())
		_ = (<-r.replica.calls).Accept(nil)
		_ = flow.Await(t.Context())
		unanswered, _ := w.agent.Open(tunnel.Target{Name: "db", Port: 80}.Request())
		pass(time.Second)
		w.cut()
		began := time.Now()
		if err := unanswered.Await(t.Context()); err == nil || refusal.As(err) != nil {
			t.Errorf("the call ended with %v, want an error that is no refusal", err)
		}
		if r.failsAfter(flow); time.Since(began) > time.Second {
			t.Errorf("they were held for %v", time.Since(began))
		}
	})
}

// A refusal promises that no byte was used, so the error must not be one.
func TestClosingTheBundleEndsItsHeldStreams(t *testing.T) {
	test(t, ample, func(t *testing.T, r *rig) {
		w := r.connect()
		opener, _ := r.open(w.replica)
		w.cut()
		pass(time.Second)
		r.replica.Close(refusal.New(refusal.NotPrincipal, "it may no longer connect"))
		if _, err := opener.Read(make([]byte, 1)); err == nil || refusal.As(err) != nil || !strings.Contains(err.Error(), "no longer connect") {
			t.Errorf("got %v, want a plain error with the cause", err)
		}
	})
}
