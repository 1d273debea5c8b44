package fleet

import (
	"slices"
	"time"
)

const (
	// renewInterval is the time between a replica's renewals, and bounds each of them.
	renewInterval = 3 * time.Second
	// deathAfter is how long a Lease must stand still.
	deathAfter = 18 * time.Second
	// deathAfterEnd takes its place while the replica's container is reported to have ended.
	// That report may be stale, but a process that has started since would renew in this time.
	deathAfterEnd = renewInterval * 3 / 2
	// maxGap is the longest between two rounds that still count as unbroken.
	maxGap = 3 * renewInterval
	// forgetAfter bounds the memory of replicas that have no Lease.
	forgetAfter = 10 * time.Minute
)

const (
	causeEnded       = "its container has ended"
	causeRefused     = "its address refuses connections, and its Lease stands still"
	causeUnreachable = "its address is unreachable, and its Lease stands still"
	causeStillLease  = "its Lease stands still"
	causeCutOff      = "it answers, but its Lease stands still"
)

// pulses times the other replicas' Leases on this replica's clock alone.
//
// A Lease also goes unrenewed when the API server is down. So that time counts
// only while this replica can renew its own Lease, and list the others.
type pulses struct {
	byName    map[string]*pulse
	lastRound time.Time
}

type pulse struct {
	version string    // of its Lease; empty if there is none
	since   time.Time // when that version was first seen
	cause   string    // of its death; empty while it counts as alive
	podGone bool
	renewed time.Time // as the mirror last showed it
	// judgedEnd is the last end of its container that was taken for its death. Each
	// counts once, so that a node's clock that jumps back cannot keep a live replica dead.
	judgedEnd time.Time
	contact   contact
}

func (p *pulse) dead() bool { return p.cause != "" || p.podGone }

// refuses reports whether it was taken for dead because its address refuses connections, and still does.
// What the mirror then shows of it was written before it died.
func (p *pulse) refuses() bool { return p.cause == causeRefused && p.contact.last == refused }

// cutOff reports whether it counts as dead only because it cannot reach the API server.
func (p *pulse) cutOff() bool { return p.cause == causeCutOff && !p.podGone }

// A sighting is what one round learns of a replica.
type sighting struct {
	// version and renewed are its Lease's, and started is when the process that wrote that began.
	version          string
	started, renewed time.Time
	// down is whether its Pod's status says that the container has ended, and lastEnd is when it last did.
	down    bool
	lastEnd time.Time
}

// round takes in a sighting of each replica that has a Lease, made after a renewal that named the
// doubted. It returns the replicas that have just died, or that were cut off and have now ended.
func (ps *pulses) round(now time.Time, seen map[string]sighting, doubted []string) (died []string) {
	gap := now.Sub(ps.lastRound)
	unbroken := gap <= maxGap
	if !unbroken {
		ps.broken()
	}
	ps.lastRound = now
	for name := range seen {
		ps.of(now, name)
	}
	for name, p := range ps.byName {
		s, wasDead, wasCutOff := seen[name], p.dead(), p.cutOff()
		// A Lease that disappears is no sign of life, since the leader deletes those of dead replicas.
		if s.version != "" && s.version != p.version || !unbroken && p.cause == "" {
			p.since, p.cause = now, ""
		}
		p.version = s.version
		if slices.Contains(doubted, name) && !p.overtook(now, s) {
			if cause := p.contact.weigh(s.version, gap); cause != "" {
				p.cause = cause
			}
		}
		p.judge(now, s)
		if p.dead() && !p.cutOff() {
			p.contact.discredit()
		}
		if p.dead() && (!wasDead || wasCutOff && !p.cutOff()) {
			died = append(died, name)
		} else if s.version == "" && now.Sub(p.since) >= forgetAfter {
			delete(ps.byName, name)
		}
	}
	return died
}

// overtook reports whether it has renewed since the Leases were listed, perhaps from a new process.
func (p *pulse) overtook(now time.Time, s sighting) bool {
	return s.version != "" && p.renewed.After(s.renewed) && now.Sub(p.since) < renewInterval
}

func (p *pulse) judge(now time.Time, s sighting) {
	switch still := now.Sub(p.since); {
	// It answers again, and cannot publish, so what it has published must be kept while it is the last path.
	case (p.cause == causeStillLease || p.cause == causeUnreachable) && s.version != "" && p.contact.last == answered && p.contact.heard:
		p.cause = causeCutOff
	case p.cause != "" && p.cause != causeCutOff:
	case p.overtook(now, s):
	// Both times are from the clock of the replica's node. A process that started
	// after the end is the container's next one, whatever the Pod's status still says.
	case !s.started.IsZero() && s.started.Before(s.lastEnd) && !s.lastEnd.Equal(p.judgedEnd):
		p.cause, p.judgedEnd = causeEnded, s.lastEnd
	case s.down && still >= deathAfterEnd:
		p.cause = causeEnded
	case still >= deathAfter && s.version != "" && p.contact.answering(now):
		p.cause = causeCutOff
	case p.cause == causeCutOff && s.version != "" && p.contact.last == unclear && p.contact.silence(now) < deathAfter:
		// It may only be starved, and gets as long as any other replica would.
	case still >= deathAfter:
		p.cause = causeStillLease
	}
}

// published notes that a replica has created a slice, which shows that it lives although its Lease
// stood still. One that regains the API server can publish seconds before its next renewal. If it
// stayed dead until then, it and the leader would create and delete its slices as fast as they could.
func (ps *pulses) published(now time.Time, name string) {
	if p := ps.byName[name]; p != nil && p.cause != "" && p.cause != causeEnded && !p.refuses() {
		p.since, p.cause = now, ""
	}
}

// broken notes a round that failed. Doubts end with it: after an outage,
// a live replica may regain the API server too late to meet one.
func (ps *pulses) broken() {
	ps.lastRound = time.Time{}
	for _, p := range ps.byName {
		p.contact.discredit()
	}
}

func (ps *pulses) connected() bool { return !ps.lastRound.IsZero() }

// doubted returns the replicas that must renew to show that they live.
func (ps *pulses) doubted() (names []string) {
	for name, p := range ps.byName {
		if p.contact.doubt != nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// of returns a replica's pulse. One that has no Lease is timed from the first question about it.
func (ps *pulses) of(now time.Time, name string) *pulse {
	if ps.byName == nil {
		ps.byName = map[string]*pulse{}
	}
	if ps.byName[name] == nil {
		ps.byName[name] = &pulse{since: now}
	}
	return ps.byName[name]
}
