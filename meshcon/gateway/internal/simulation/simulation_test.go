package simulation

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the first schedule")
	schedules = flag.Uint64("schedules", 200, "how many schedules to run")
)

const tunnelsPerAgent = 2

func TestTheWorkloadRecoversFromAnyScheduleOfFaults(t *testing.T) {
	runSchedules(t, drawSchedule)
}

func runSchedules(t *testing.T, draw func(seed uint64) schedule) {
	debug.SetGCPercent(1000) // the heap is tiny, so collections would follow each other without a pause
	var taken atomic.Uint64
	for worker := range runtime.GOMAXPROCS(0) {
		t.Run(fmt.Sprint("worker ", worker), func(t *testing.T) {
			t.Parallel()
			for n := taken.Add(1); n <= *schedules; n = taken.Add(1) {
				run(t, draw(*firstSeed+n-1))
			}
		})
	}
}

// A stall that is long enough for the agent to redial, and too short to end its first tunnels,
// leaves it with two tunnels to one replica. Both ends must agree on which of them to keep.
func TestTheWorkloadRecoversFromAStallOfAnyLength(t *testing.T) {
	for length := time.Second; length <= 20*time.Second; length += time.Second / 2 {
		for replicas := 1; replicas <= 2; replicas++ {
			run(t, schedule{
				replicas: replicas, delay: 10 * time.Millisecond, tokenLife: time.Hour,
				faults: []fault{{kind: stall, at: 3 * time.Second, length: length}},
			})
		}
	}
}

// A schedule is all that a seed decides.
type schedule struct {
	seed     uint64
	replicas int
	// delay is the path's, one way.
	delay                 time.Duration
	tokenDelay, tokenLife time.Duration
	faults                []fault
	// hashes says that the balancer always picks the same replica, and drains that one is draining throughout.
	hashes, drains bool
	// survivable says that no fault may reset an open connection.
	survivable bool
}

func drawSchedule(seed uint64) schedule {
	r := rand.New(rand.NewPCG(seed, 0))
	oneOf := func(ds ...time.Duration) time.Duration { return ds[r.IntN(len(ds))] }
	return schedule{
		seed:       seed,
		replicas:   1 + r.IntN(3),
		delay:      oneOf(0, 5*time.Millisecond, 50*time.Millisecond),
		tokenDelay: oneOf(0, 0, 100*time.Millisecond, time.Second),
		tokenLife:  oneOf(30*time.Second, time.Hour),
		faults:     drawFaults(r),
		hashes:     r.IntN(3) == 0,
	}
}

func (s schedule) String() string {
	text := fmt.Sprintf("seed %d: %d replicas, a delay of %v, tokens that take %v and last %v", s.seed, s.replicas, s.delay, s.tokenDelay, s.tokenLife)
	text += fmt.Sprintf("; the balancer hashes: %t; a replica drains: %t", s.hashes, s.drains)
	for _, f := range s.faults {
		text += "\n  " + f.String()
	}
	return text
}

// A world is one run of a schedule.
type world struct {
	schedule
	ctx      context.Context
	wg       sync.WaitGroup
	began    time.Time
	log      *slog.Logger
	up, down direction
	calls    atomic.Uint64
	served   sync.Map // the numbers of the calls that ran

	mu               sync.Mutex
	picks            *rand.Rand
	replicas         []*replica // in the balancer
	started, struck  []*replica
	hidden           []*replica
	agent            *agent
	agentsStarted    int
	appFaults        int
	tokensStuckUntil time.Time
	tunnels          []dialled

	report   sync.Mutex
	history  strings.Builder
	failures []string
}

type dialled struct {
	connection
	to  *replica
	via *replica // the one that passes it on, or nil
}

func (w *world) dialledSoFar() []dialled {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.tunnels)
}

// run ends only once every goroutine of the pool and the replicas has, so it also finds leaks.
func run(t *testing.T, s schedule) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		w := &world{schedule: s, ctx: ctx, began: time.Now(), picks: rand.New(rand.NewPCG(s.seed, 1))}
		w.log = slog.New(slog.NewTextHandler(w, nil))
		readyAt, quietAt := w.start()
		if s.survivable {
			w.checkLasting()
			w.sleepUntil(quietAt + secondTunnelWithin) // a connection may still be reset late
		} else {
			w.check(readyAt, quietAt)
		}

		w.report.Lock()
		if len(w.failures) > 0 {
			t.Errorf("%s\n%s\n%s", strings.Join(w.failures, "\n"), s, &w.history)
		}
		w.report.Unlock()
		cancel()
		for _, r := range w.started {
			r.admission.Close()
		}
		w.wg.Wait()
		time.Sleep(time.Minute) // for the last timers
	})
}

// start starts the programs, the calls and the faults. It returns when the workload must be
// ready, and when the last fault ends.
func (w *world) start() (readyAt, quietAt time.Duration) {
	w.up.delay, w.down.delay = w.delay, w.delay
	for _, f := range w.faults {
		loss := period{w.began.Add(f.at), w.began.Add(f.at + f.length)}
		if f.lossUp {
			w.up.losses = append(w.up.losses, loss)
		}
		if f.lossDown {
			w.down.losses = append(w.down.losses, loss)
		}
		quietAt, readyAt = max(quietAt, f.at+f.length), max(readyAt, f.at+f.length+f.recovery)
	}
	for range w.schedule.replicas {
		w.startReplica()
	}
	w.startAgent()
	w.wg.Go(w.keepCalling)
	for _, f := range w.faults {
		w.wg.Go(func() {
			w.sleepUntil(f.at)
			if w.log.Info("FAULT", "what", f.String()); f.strike != nil {
				f.strike(w, f)
			}
		})
	}
	return readyAt, quietAt
}

// check holds the workload to each promise, from the moment that it falls due.
func (w *world) check(readyAt, quietAt time.Duration) {
	var calls sync.WaitGroup
	for at := readyAt; at < quietAt+secondTunnelWithin; at += afterFault {
		w.sleepUntil(at)
		calls.Go(func() { w.checkInbound(at >= quietAt+goneWithin) })
		calls.Go(func() {
			if err := w.callOut(); err != nil {
				w.fail("a call to a Service, begun at %v, failed: %v", at, err)
			}
		})
	}
	w.sleepUntil(quietAt + secondTunnelWithin)
	replicas := w.liveReplicas()
	ready := slices.DeleteFunc(slices.Clone(replicas), func(r *replica) bool { return !r.ready() })
	if want := min(len(replicas), tunnelsPerAgent); len(ready) != want {
		w.fail("%d replicas publish the workload as ready, want %d", len(ready), want)
	}
	calls.Wait()
}

// checkInbound calls through each ready endpoint. One must serve, and all once dead tunnels are due to be gone.
func (w *world) checkInbound(all bool) {
	at := time.Since(w.began)
	ready := slices.DeleteFunc(w.liveReplicas(), func(r *replica) bool { return !r.ready() })
	errs := make([]error, len(ready))
	var calls sync.WaitGroup
	for i, r := range ready {
		calls.Go(func() { errs[i] = w.callIn(r) })
	}
	calls.Wait()
	switch err := errors.Join(errs...); {
	case len(ready) == 0:
		w.fail("at %v the workload had no ready endpoint", at)
	case err != nil && (all || !slices.Contains(errs, nil)):
		w.fail("calls to the workload, begun at %v, failed: %v", at, err)
	}
}

func (w *world) fail(format string, args ...any) {
	w.report.Lock()
	defer w.report.Unlock()
	w.failures = append(w.failures, fmt.Sprintf(format, args...))
}

// Write keeps the log, which is shown after a failure.
func (w *world) Write(line []byte) (int, error) {
	w.report.Lock()
	defer w.report.Unlock()
	return w.history.Write(line)
}

func (w *world) sleepUntil(at time.Duration) { sleep(w.ctx, time.Until(w.began.Add(at))) }

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
