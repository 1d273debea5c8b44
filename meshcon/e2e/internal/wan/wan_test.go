package wan

import (
	"testing"
	"time"
)

// At this rate a full packet takes a millisecond.
var slow = Settings{BitsPerSecond: 8 * mtu * 1000, RoundTrip: 50 * time.Millisecond, Queue: 10 * time.Millisecond}

func TestABurstIsSpacedByTheRateAndCutAtTheQueue(t *testing.T) {
	w, now := newWire(slow, 1), time.Now()
	for i := range 20 {
		due, arrives := w.send(now, mtu)
		if want := i <= 10; arrives != want {
			t.Fatalf("packet %d arrives: %v, want %v", i, arrives, want)
		}
		if want := time.Duration(26+i) * time.Millisecond; arrives && due.Sub(now) != want {
			t.Errorf("packet %d takes %v, want %v", i, due.Sub(now), want)
		}
	}
}

func TestTheStatedShareOfPacketsIsLost(t *testing.T) {
	lossy := slow
	lossy.Loss = 0.01
	w, now, lost := newWire(lossy, 1), time.Now(), 0
	for range 100_000 {
		now = now.Add(time.Millisecond)
		if _, arrives := w.send(now, mtu); !arrives {
			lost++
		}
	}
	if lost < 900 || lost > 1100 {
		t.Errorf("%d of 100,000 were lost, want about 1,000", lost)
	}
}
