package fleet

import (
	"slices"
	"strconv"
	"testing"
	"time"
)

// A timeline runs rounds on a clock of its own.
type timeline struct {
	pulses
	now time.Time
	pod sighting // what each round sees, beside the version
}

// run makes a round every renewInterval for a period, and returns when "gw" died in it, if it did.
func (tl *timeline) run(period time.Duration, version func() string) (died time.Duration) {
	for elapsed := renewInterval; elapsed <= period; elapsed += renewInterval {
		tl.now = tl.now.Add(renewInterval)
		seen := map[string]sighting{}
		if tl.pod.version = version(); tl.pod.version != "" {
			seen["gw"] = tl.pod
		}
		if slices.Contains(tl.round(tl.now, seen, nil), "gw") {
			died = elapsed
		}
	}
	return died
}

func newTimeline() *timeline { return &timeline{now: time.Unix(1e9, 0)} }

func still() string  { return "1" }
func absent() string { return "" }

func (tl *timeline) renewed() string { return strconv.FormatInt(tl.now.Unix(), 10) }

func TestALeaseThatStandsStillIsDeadInTimeForTheSweep(t *testing.T) {
	tl := newTimeline()
	if died := tl.run(time.Hour, tl.renewed); died != 0 {
		t.Fatalf("a live replica died after %v", died)
	}
	if died := tl.run(time.Minute, still); died < deathAfter || died > 25*time.Second {
		t.Errorf("it died after %v, want from %v to 25s", died, deathAfter)
	}
	if tl.run(renewInterval, tl.renewed); tl.of(tl.now, "gw").dead() {
		t.Error("it is still dead after a renewal")
	}
}

func TestStillnessDoesNotCountThroughABreak(t *testing.T) {
	for name, interrupt := range map[string]func(*timeline){
		"a failed round":       func(tl *timeline) { tl.broken() },
		"a frozen own process": func(tl *timeline) { tl.now = tl.now.Add(time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			tl := newTimeline()
			for range 10 {
				if died := tl.run(deathAfter-renewInterval, still); died != 0 {
					t.Fatalf("it died %v after a break", died)
				}
				interrupt(tl)
			}
			if tl.run(time.Minute, still) == 0 {
				t.Error("it never died")
			}
		})
	}
}

func TestAReplicaWithNoLeaseIsTimedFromTheFirstQuestion(t *testing.T) {
	tl := newTimeline()
	tl.run(time.Minute, absent)
	if tl.of(tl.now, "gw").dead() {
		t.Fatal("it was dead at once")
	}
	if died := tl.run(time.Minute, absent); died != deathAfter {
		t.Errorf("it died after %v, want %v", died, deathAfter)
	}
	if tl.run(forgetAfter, absent); len(tl.byName) != 0 {
		t.Errorf("it is remembered for ever")
	}
}

func TestDeletingALeaseDoesNotReviveItsReplica(t *testing.T) {
	tl := newTimeline()
	tl.run(time.Minute, still)
	if tl.run(renewInterval, absent); !tl.of(tl.now, "gw").dead() {
		t.Error("it came alive")
	}
}

func TestAReplicaThatPublishesBeforeItRenewsIsAlive(t *testing.T) {
	tl := newTimeline()
	tl.run(time.Minute, still)
	if tl.published(tl.now, "gw"); tl.of(tl.now, "gw").dead() {
		t.Error("it is still dead")
	}
	if died := tl.run(time.Minute, absent); died != deathAfter {
		t.Errorf("with no renewal it died again after %v, want %v", died, deathAfter)
	}
}

func TestALateSliceDoesNotReviveAReplicaWhoseContainerEnded(t *testing.T) {
	tl := newTimeline()
	tl.pod.down = true
	tl.run(time.Minute, still)
	if tl.published(tl.now, "gw"); !tl.of(tl.now, "gw").dead() {
		t.Error("it came alive")
	}
}

func TestAReplicaDiesWithItsContainerAndTheNextProcessLives(t *testing.T) {
	tl := newTimeline()
	tl.pod.started = tl.now
	tl.run(time.Minute, tl.renewed)
	tl.pod.down, tl.pod.lastEnd = true, tl.now
	if died := tl.run(time.Minute, still); died != renewInterval {
		t.Errorf("it died after %v, want at the first round", died)
	}
	// The Pod's status still tells of the old process.
	tl.pod.started = tl.pod.lastEnd
	if died := tl.run(time.Hour, tl.renewed); died != 0 || tl.of(tl.now, "gw").dead() {
		t.Errorf("the next process was taken for dead, after %v", died)
	}
}

func TestAnEndThatCannotBePlacedShortensTheWait(t *testing.T) {
	tl := newTimeline()
	tl.pod = sighting{started: tl.now, down: true}
	if died := tl.run(time.Minute, still); died <= deathAfterEnd || died > 3*renewInterval {
		t.Errorf("it died after %v", died)
	}
}

func TestAClockThatJumpedBackCannotKeepAReplicaDead(t *testing.T) {
	tl := newTimeline()
	tl.pod = sighting{started: tl.now, lastEnd: tl.now.Add(time.Hour)}
	if tl.run(2*renewInterval, tl.renewed); tl.of(tl.now, "gw").dead() {
		t.Error("it is dead, though it renews")
	}
}

func TestARenewalThatOvertakesTheListIsNotJudgedByIt(t *testing.T) {
	tl := newTimeline()
	old := sighting{version: "1", started: tl.now.Add(-time.Hour), renewed: tl.now.Add(-2 * time.Second), lastEnd: tl.now.Add(-time.Second), down: true}
	*tl.of(tl.now, "gw") = pulse{version: "2", since: tl.now, renewed: tl.now}
	if died := tl.round(tl.now, map[string]sighting{"gw": old}, nil); len(died) > 0 {
		t.Error("the next process died of the old one's Lease")
	}
}
