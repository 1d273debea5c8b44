package fleet

import "time"

const (
	// doubtInterval takes the place of renewInterval while a replica doubts another, or is doubted.
	doubtInterval = 400 * time.Millisecond
	// refusedWait is how long a doubted replica has to renew, if its address refuses connections.
	refusedWait = time.Second
	// unreachableWait is how long it has otherwise. Silence is weaker evidence,
	// so this outlasts a regular renewal, which needs no sight of the doubt.
	unreachableWait = renewInterval + time.Second
	// answerLife is how long a replica that is asked in vain still counts as answering.
	answerLife = 4 * time.Second
)

// A contact is what asking a replica directly has shown.
//
// A failed question proves nothing, since a NetworkPolicy or a partition has the same effect. It only raises
// a doubt, which this replica writes in its own Lease. A live replica that sees its name there renews
// at once. So a verdict needs two paths to fail together, the network between pods and the API server.
type contact struct {
	last reply
	// heard is whether it has ever answered, and silentSince when it stopped.
	heard       bool
	silentSince time.Time
	// credible is whether a failed question may raise a doubt. Only an answer makes it so. It ends
	// with a doubt that came to nothing, so a lasting partition raises one doubt and no more.
	credible bool
	doubt    *doubt
	// warned is whether the log has told of this silence.
	warned bool
}

// A doubt lasts from a failed question until the replica answers, renews, or is taken for dead.
type doubt struct {
	// version is that of the doubted Lease, once the doubt has been written.
	version string
	// waited is the time since. A round adds at most doubtInterval to it, so that
	// a slow API server or a starved machine gives the doubted replica longer.
	waited time.Duration
}

// hear takes in a reply, and reports whether it raises a doubt.
// connected is whether this replica can reach the API server.
func (c *contact) hear(now time.Time, got reply, connected bool) (raised bool) {
	if got == answered {
		*c = contact{last: got, heard: true, credible: connected}
		return false
	}
	if c.last = got; c.silentSince.IsZero() {
		c.silentSince = now
	}
	if got == unclear || !c.credible || c.doubt != nil {
		return false
	}
	c.doubt = &doubt{}
	return true
}

// weigh takes in the Lease's version from a round that wrote the doubt, gap after the
// round before. It returns the cause of the replica's death, if that is now known.
func (c *contact) weigh(version string, gap time.Duration) (cause string) {
	d := c.doubt
	switch {
	case d == nil:
		return ""
	case version == "" || d.version != "" && d.version != version:
		c.discredit()
		return ""
	case d.version == "":
		d.version = version
		return ""
	}
	d.waited += min(gap, doubtInterval)
	switch {
	case c.last == refused && d.waited >= refusedWait:
		return causeRefused
	case c.last == unreachable && d.waited >= unreachableWait:
		return causeUnreachable
	}
	return ""
}

func (c *contact) discredit() { c.credible, c.doubt = false, nil }

// silence is how long the replica has been asked in vain.
func (c *contact) silence(now time.Time) time.Duration {
	if c.silentSince.IsZero() {
		return 0
	}
	return now.Sub(c.silentSince)
}

func (c *contact) answering(now time.Time) bool { return c.heard && c.silence(now) < answerLife }
