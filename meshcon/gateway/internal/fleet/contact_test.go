package fleet

import (
	"slices"
	"testing"
	"time"
)

// watch asks "gw" and makes rounds for a period, at the pace of a Fleet.
// It returns when gw was last reported dead, and how many rounds doubted it.
func (tl *timeline) watch(period time.Duration, got reply, version func() string) (died time.Duration, doubts int) {
	const step = 100 * time.Millisecond
	for elapsed := step; elapsed <= period; elapsed += step {
		tl.now = tl.now.Add(step)
		raised := elapsed%askInterval == 0 && tl.of(tl.now, "gw").contact.hear(tl.now, got, tl.connected())
		doubted, gap := tl.doubted(), tl.now.Sub(tl.lastRound)
		if raised || gap >= renewInterval || len(doubted) > 0 && gap >= doubtInterval {
			doubts += len(doubted)
			if slices.Contains(tl.round(tl.now, map[string]sighting{"gw": {version: version()}}, doubted), "gw") {
				died = elapsed
			}
		}
	}
	return died, doubts
}

// eager is the version of a Lease whose holder renews when doubted.
func (tl *timeline) eager() string { return tl.now.String() }

// acquainted returns a timeline on which gw has answered and renewed until now.
func acquainted() *timeline {
	tl := newTimeline()
	tl.watch(time.Minute, answered, tl.eager)
	return tl
}

func TestHowSoonAStillLeaseIsDeadDependsOnTheReply(t *testing.T) {
	for _, c := range []struct {
		got         reply
		least, most time.Duration
		cause       string
	}{
		{refused, refusedWait, 2 * time.Second, causeRefused},
		{unreachable, renewInterval, 5 * time.Second, causeUnreachable},
		{unclear, deathAfter, 25 * time.Second, causeStillLease},
		{answered, deathAfter, 25 * time.Second, causeCutOff},
	} {
		tl := acquainted()
		died, _ := tl.watch(time.Minute, c.got, still)
		if cause := tl.of(tl.now, "gw").cause; died < c.least || died > c.most || cause != c.cause {
			t.Errorf("got %q after %v, want %q after %v to %v", cause, died, c.cause, c.least, c.most)
		}
		if len(tl.doubted()) > 0 {
			t.Errorf("%s, and it is still doubted", c.cause)
		}
	}
}

func TestAPartitionRaisesOneDoubtAndIsThenNoWitness(t *testing.T) {
	for _, got := range []reply{refused, unreachable} {
		tl := acquainted()
		if died, doubts := tl.watch(time.Hour, got, tl.eager); died != 0 || doubts != 2 {
			t.Errorf("it died after %v, and was doubted in %d rounds", died, doubts)
		}
		if died, _ := tl.watch(time.Minute, got, still); died < deathAfter {
			t.Errorf("it died after a stall of %v", died)
		}
		tl.watch(time.Minute, answered, tl.eager)
		if died, _ := tl.watch(time.Minute, got, still); died == 0 || died > 5*time.Second {
			t.Errorf("once the partition had healed, its death took %v", died)
		}
	}
}

func TestAReplicaThatNeverAnsweredIsJudgedByItsLease(t *testing.T) {
	if died, doubts := newTimeline().watch(time.Minute, refused, still); died < deathAfter || doubts > 0 {
		t.Errorf("it died after %v, and was doubted in %d rounds", died, doubts)
	}
}

func TestNoDoubtOutlastsABreak(t *testing.T) {
	for name, interrupt := range map[string]func(*timeline){
		"a failed round":       func(tl *timeline) { tl.broken() },
		"a frozen own process": func(tl *timeline) { tl.now = tl.now.Add(time.Minute) },
		"a partition that began in an outage": func(tl *timeline) {
			tl.broken()
			tl.of(tl.now, "gw").contact.hear(tl.now, answered, tl.connected())
		},
	} {
		tl := acquainted()
		tl.watch(2*askInterval, refused, still)
		interrupt(tl)
		if died, _ := tl.watch(time.Minute, refused, still); died < deathAfter {
			t.Errorf("it died %v after %s", died, name)
		}
	}
}

func TestOneSlowRoundIsNoVerdict(t *testing.T) {
	tl := acquainted()
	tl.watch(askInterval, refused, still)
	tl.now = tl.now.Add(renewInterval)
	if died := tl.round(tl.now, map[string]sighting{"gw": {version: still()}}, tl.doubted()); len(died) > 0 {
		t.Error("it died, though it may have been held up as long as this replica")
	}
}

func TestAReplicaThatWasCutOffIsReportedAgainWhenItEnds(t *testing.T) {
	for got, wait := range map[reply]time.Duration{refused: answerLife, unreachable: answerLife, unclear: deathAfter} {
		tl := acquainted()
		tl.watch(time.Minute, answered, still)
		if died, _ := tl.watch(time.Minute, got, still); died == 0 || died > wait+renewInterval+askInterval || tl.of(tl.now, "gw").cutOff() {
			t.Errorf("with reply %d, it ended after %v", got, died)
		}
	}
}

func TestAReplicaThatIsCutOffOutlastsAPause(t *testing.T) {
	tl := acquainted()
	tl.watch(time.Minute, answered, still)
	if died, _ := tl.watch(10*time.Second, unclear, still); died > 0 {
		t.Errorf("it ended after %v", died)
	}
}

func TestAReplicaThatAnswersAgainIsOnlyCutOff(t *testing.T) {
	for _, got := range []reply{unreachable, unclear} {
		tl := acquainted()
		tl.watch(time.Minute, got, still)
		if tl.watch(10*time.Second, answered, still); !tl.of(tl.now, "gw").cutOff() {
			t.Errorf("after reply %d, the cause is %q", got, tl.of(tl.now, "gw").cause)
		}
	}
}

func TestALateSliceDoesNotReviveAReplicaThatRefuses(t *testing.T) {
	tl := acquainted()
	tl.watch(3*time.Second, refused, still)
	if tl.published(tl.now, "gw"); !tl.of(tl.now, "gw").dead() {
		t.Error("it counts as alive")
	}
}
