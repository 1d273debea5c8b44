package soak

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

var (
	seed   = flag.Uint64("seed", 1, "decides the schedule of faults")
	period = flag.Duration("for", 2*time.Minute, "how long to go on starting rounds of faults")
)

const (
	roundLength = 40 * time.Second
	cutsEvery   = 4 // rounds
)

func TestMain(m *testing.M) { lab.Main(m, lab.Options{}) }

func TestEveryGuaranteeHoldsUnderRandomFaults(t *testing.T) {
	w := newWorld(t)
	w.awaitHealth()
	_, before := w.usage()
	stopCalling := w.keepCalling(w.routes)
	defer stopCalling()

	cards := &deck{Rand: rand.New(rand.NewPCG(*seed, 0))}
	struck := 0
	for began, round := time.Now(), 0; time.Since(began) < *period && !t.Failed(); round++ {
		w.noteUsersSlices()
		// Other faults may reset a connection, and a restart often hides what a cut has left behind. So some rounds have only cuts.
		var faults []fault
		if round%cutsEvery == 0 {
			faults = w.dealCuts(cards.Rand)
			finish := w.keepOpen(w.routes)
			w.play(faults)
			finish()
		} else {
			faults = cards.deal(w, roundLength)
			w.play(faults)
		}
		struck += len(faults)
		t.Logf("seed %d, after %v: healed in %v; so far %d faults, %d calls that succeeded and %d that failed", *seed,
			time.Since(began).Round(time.Second), w.awaitHealth().Round(100*time.Millisecond), struck, w.succeeded.Load(), w.failed.Load())
		w.checkUsersObjects()
	}

	w.checkStatusFollowsAnOutage(w.joined)
	stopCalling()
	w.checkProgramsAreAtRest(before)
	w.checkNothingIsLeft()
	w.checkUsersObjects()
}

// play begins and ends each fault at its time, or as soon after it as it can.
func (w *world) play(faults []fault) {
	type step struct {
		at time.Duration
		do func()
	}
	var steps []step
	for _, f := range faults {
		var end func()
		steps = append(steps, step{f.from, func() {
			w.t.Logf("%s  %s %d: %s, for %v", time.Now().Format(time.StampMilli), f.subject, f.member+1, f.name, f.to-f.from)
			end = f.begin(w, f.member)
		}}, step{f.to, func() { end() }})
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	began := time.Now()
	for _, s := range steps {
		time.Sleep(time.Until(began.Add(s.at)))
		s.do()
	}
}
