package resume

import (
	"io"
	"testing"
	"time"
)

// download keeps a bulk transfer going until the test ends.
func (r *rig) download(on *Tunnel) *stream {
	reader, writer := r.open(on)
	go func() {
		for piece := make([]byte, 32<<10); ; {
			if _, err := writer.Write(piece); err != nil {
				return
			}
		}
	}()
	go func() { _, _ = io.Copy(io.Discard, reader) }()
	return reader
}

func TestBulkIsSpreadOverTheTunnelsAndSmallCallsGetOneOfTheirOwn(t *testing.T) {
	test(t, ample, func(t *testing.T, r *rig) {
		r.rate = 512 << 10
		w := r.connect()
		caller, app := r.open(w.replica)
		go func() { _, _ = io.Copy(app, app) }()
		bulk := []*stream{r.download(w.agent), r.download(w.agent), r.download(w.agent)}
		roundTrip := func() time.Duration {
			began := time.Now()
			r.passes(caller, caller, "ping")
			return time.Since(began)
		}
		var load Load
		for range 4 {
			roundTrip()
			pass(ReviewInterval)
			load = r.agent.Review()
		}
		if load != (Load{Useful: 4, Strained: true}) || roundTrip() < 20*delay {
			t.Fatalf("on one tunnel the load is %+v, and a round trip takes %v", load, roundTrip())
		}

		for range 3 {
			r.connect()
		}
		r.review()
		for began := time.Now(); time.Since(began) < 3*time.Second; {
			roundTrip()
		}
		tunnels := map[*Tunnel]bool{}
		for _, s := range bulk {
			tunnels[s.current().tunnel] = true
			defer s.Reset()
		}
		if took := roundTrip(); len(tunnels) != len(bulk) || took > 3*delay {
			t.Errorf("the transfers use %d tunnels, and a round trip takes %v", len(tunnels), took)
		}
		began := time.Now()
		if r.open(w.agent); time.Since(began) > 3*delay {
			t.Errorf("a new call took %v", time.Since(began))
		}
	})
}

func TestATransferThatNothingHoldsUpIsNoStrain(t *testing.T) {
	test(t, ample, func(t *testing.T, r *rig) {
		reader, writer := r.open(r.connect().agent)
		go func() { _, _ = io.Copy(io.Discard, reader) }()
		for range 20 {
			_, _ = writer.Write(make([]byte, 32<<10))
			pass(ReviewInterval)
			if load := r.agent.Review(); load.Strained {
				t.Fatalf("the load is %+v", load)
			}
		}
		for range 20 {
			r.agent.Review()
		}
		if load := r.agent.Review(); load.Useful != 1 {
			t.Errorf("5 s after the transfer, the load is %+v", load)
		}
	})
}

func TestSmallCallsShareATunnelOnceTheBulkHasGone(t *testing.T) {
	test(t, ample, func(t *testing.T, r *rig) {
		w := r.connect()
		r.connect()
		r.connect()
		r.review()
		var callers []*stream
		for range 4 {
			caller, app := r.open(w.replica)
			go func() { _, _ = io.Copy(app, app) }()
			callers = append(callers, caller)
		}
		tunnels := func() int {
			used := map[*Tunnel]bool{}
			for _, s := range callers {
				used[s.current().tunnel] = true
			}
			return len(used)
		}
		if tunnels() != 3 {
			t.Fatalf("new streams, which might be bulk, took %d tunnels", tunnels())
		}
		for began := time.Now(); time.Since(began) < time.Second; {
			for _, s := range callers {
				r.passes(s, s, "ping")
			}
		}
		if tunnels() != 1 {
			t.Errorf("they use %d tunnels", tunnels())
		}
	})
}

func TestANewCallKeepsOffATunnelThatWasReplaced(t *testing.T) {
	test(t, ample, func(t *testing.T, r *rig) {
		r.connect().silent.Store(true)
		w, began := r.connect(), time.Now()
		for range 3 {
			r.open(w.replica)
		}
		if took := time.Since(began); took > time.Second {
			t.Errorf("the calls took %v", took)
		}
	})
}
