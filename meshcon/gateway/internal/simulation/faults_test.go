package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// The times that docs/guarantees.md promises, from the end of a fault until the workload is ready.
const (
	// afterFault holds once the path, the app or a replica is back.
	afterFault = 5 * time.Second
	// afterSilence holds when connections are lost with no reset, so that only a timeout tells.
	afterSilence = tunnel.HandshakeTimeout + afterFault
	// goneWithin is how long a dead tunnel may stay published.
	goneWithin = 20 * time.Second
	// secondTunnelWithin is how long the search for another replica may take.
	secondTunnelWithin = 30 * time.Second
)

// A fault is one entry of a schedule.
type fault struct {
	*kind
	at, length time.Duration
	// choice picks the tunnel or the replica that it strikes.
	choice int
}

func (f fault) String() string { return fmt.Sprintf("at %v, for %v: %s", f.at, f.length, f.name) }

type kind struct {
	name string
	// recovery is the promised time from its end.
	recovery time.Duration
	// lossUp and lossDown say which directions drop packets while it lasts.
	lossUp, lossDown bool
	// strike, if set, runs when the fault begins, and returns when it has ended.
	strike func(*world, fault)
}

var stall = &kind{name: "the path stalls", recovery: afterFault, lossUp: true, lossDown: true}

// cuts are the faults of the path, which an open connection survives.
var cuts = []*kind{
	stall, stall, stall,
	{name: "packets to the gateway are lost", recovery: afterFault, lossUp: true},
	{name: "packets to the agent are lost", recovery: afterFault, lossDown: true},
	{name: "a hop resets tunnels", recovery: afterFault, strike: onTunnels(func(c connection) {
		c.agent.fail(syscall.ECONNRESET)
		c.replica.fail(syscall.ECONNRESET)
	})},
	{name: "a hop resets only the agent's end of tunnels", recovery: afterFault, strike: onTunnels(func(c connection) {
		c.forget()
		c.agent.fail(syscall.ECONNRESET)
	})},
	{name: "a hop resets only the gateway's end of tunnels", recovery: afterSilence, strike: onTunnels(func(c connection) {
		c.forget()
		c.replica.fail(syscall.ECONNRESET)
	})},
	{name: "a NAT forgets tunnels", recovery: afterSilence, strike: onTunnels(connection.forget)},
}

var kinds = slices.Concat(cuts, []*kind{
	{name: "the source of tokens is stuck", recovery: afterFault, strike: (*world).stickTokens},
	{name: "the app is down", recovery: afterFault, strike: (*world).stopApp},
	{name: "the app flaps", recovery: afterFault, strike: (*world).flapApp},
	{name: "the agent is killed and restarted", recovery: afterFault, strike: killAgent(func(c connection) { c.agent.abort() })},
	{name: "the agent's machine is reset", recovery: afterFault, strike: killAgent(connection.forget)},
	{name: "a replica is killed and restarted", recovery: afterFault, strike: killReplica(func(c connection) { c.replica.abort() })},
	{name: "a replica's node vanishes", recovery: afterSilence, strike: killReplica(connection.forget)},
	{name: "a replica is rolled", recovery: afterFault, strike: (*world).rollReplica},
})

func upTo(r *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(r.Int64N(int64(limit))).Round(time.Millisecond)
}

// drawFaults draws up to five faults, close enough to overlap.
func drawFaults(r *rand.Rand) []fault {
	var faults []fault
	var at time.Duration
	for range 1 + r.IntN(5) {
		at += upTo(r, 8*time.Second)
		// Most are about as long as the product's timers.
		longest := []time.Duration{2 * time.Second, 10 * time.Second, 10 * time.Second, 20 * time.Second, time.Minute}[r.IntN(5)]
		faults = append(faults, fault{kind: kinds[r.IntN(len(kinds))], at: at, length: upTo(r, longest), choice: r.IntN(1 << 16)})
	}
	return faults
}

// onTunnels strikes all tunnels, or every other one, when the fault ends.
func onTunnels(do func(connection)) func(*world, fault) {
	return func(w *world, f fault) {
		sleep(w.ctx, f.length)
		for i, d := range w.dialledSoFar() {
			if f.choice%3 == 2 || f.choice%3 == i%2 {
				do(d.connection)
			}
		}
	}
}

func (w *world) stickTokens(f fault) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if until := time.Now().Add(f.length); until.After(w.tokensStuckUntil) {
		w.tokensStuckUntil = until
	}
}

func (w *world) stopApp(f fault) {
	w.failApp(1)
	sleep(w.ctx, f.length)
	w.failApp(-1)
}

func (w *world) flapApp(f fault) {
	const probeInterval = time.Second
	for left := f.length; left >= probeInterval; left -= 2 * probeInterval {
		w.stopApp(fault{length: probeInterval})
		sleep(w.ctx, probeInterval)
	}
}

// killAgent kills the agent when the fault ends, and starts another.
func killAgent(leave func(connection)) func(*world, fault) {
	return func(w *world, f fault) {
		sleep(w.ctx, f.length)
		for _, d := range w.dialledSoFar() {
			leave(d.connection)
		}
		w.startAgent()
	}
}

func killReplica(leave func(connection)) func(*world, fault) {
	return func(w *world, f fault) {
		r := w.claimReplica(f.choice)
		if r == nil {
			return
		}
		w.removeReplica(r)
		for _, d := range w.dialledSoFar() {
			if d.to == r || d.via == r {
				leave(d.connection)
			}
		}
		r.admission.Close()
		sleep(w.ctx, f.length)
		w.startReplica()
	}
}

// rollReplica starts a replica, and drains another, which stays in the balancer until it ends.
func (w *world) rollReplica(f fault) {
	r := w.claimReplica(f.choice)
	if r == nil {
		return
	}
	w.startReplica()
	r.admission.Drain()
	sleep(w.ctx, f.length)
	w.removeReplica(r)
	r.admission.Close()
	for _, d := range w.dialledSoFar() {
		if d.via == r {
			d.agent.fail(syscall.ECONNRESET)
			d.replica.fail(syscall.ECONNRESET)
		}
	}
}

// claimReplica picks a replica that no other fault has struck, or returns nil.
func (w *world) claimReplica(choice int) *replica {
	w.mu.Lock()
	defer w.mu.Unlock()
	free := slices.DeleteFunc(slices.Clone(w.replicas), func(r *replica) bool { return slices.Contains(w.struck, r) })
	if len(free) == 0 {
		return nil
	}
	r := free[choice%len(free)]
	w.struck = append(w.struck, r)
	return r
}
