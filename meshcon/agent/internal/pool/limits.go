package pool

import (
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel/resume"
)

const (
	// redialInterval is the longest time between the starts of two dials while the
	// network is down. A dial that hangs does not delay the next: TCP's own
	// retries grow too far apart to notice soon that the path is back.
	redialInterval = 2 * time.Second
	// firstDelay is the first step of every backoff.
	firstDelay = 50 * time.Millisecond
	// maxRefusedDelay is the longest delay after a refusal, which usually lasts until someone changes the configuration.
	maxRefusedDelay = 10 * time.Second
	// busyDelay follows a refusal for a limit. It has no smaller steps, since it is the quick
	// retries of a crowd that keep a replica full.
	busyDelay = 8 * time.Second
	// maxSpareDelay is the last step of the search for a second replica, which goes on for
	// ever when there is only one, or behind a balancer that always picks the same.
	maxSpareDelay = time.Minute
	// searchSpread spreads the dials of agents that hear of a new replica at the same moment.
	searchSpread = 2 * time.Second
	// minRedialGap keeps tunnels that end as soon as they are admitted from making a busy loop.
	minRedialGap = 250 * time.Millisecond

	// reviewInterval is how often tunnels are checked for overdue pings.
	reviewInterval = time.Second
	// maxPause is the longest gap between reviews that a busy machine can explain. A longer one means that the process was frozen.
	maxPause = 5 * time.Second
	// flushTimeout bounds the wait for replicas to have read all that was sent.
	flushTimeout = 5 * time.Second
	// retireGrace is how long a retired tunnel stays open for calls that were already on their way.
	retireGrace = 10 * time.Second

	// maxMisses is how many dials in a row may reach a replica that has a tunnel, before the next asks to be passed on
	// to another. A tunnel that comes straight is worth a few tries, since it does not end with the replica in between.
	maxMisses = 4
	// rescueAnswerTimeout bounds the TLS handshake while streams are held. A hop may have taken
	// the connection during an outage, and lost it, and the next dial has to wait for this one.
	rescueAnswerTimeout = 4 * time.Second
	// keepExtras is how long extra tunnels stay after the load for them has gone.
	keepExtras = 10 * time.Second
	// keepIdleBundle outlasts the replica's hold, so that the next tunnel can tell it which streams are gone.
	keepIdleBundle = 2 * resume.LongHold

	// tunnelWait is how long a call waits while there is no tunnel.
	tunnelWait = 10 * time.Second
	// maxAttempts bounds the tunnels that one call tries.
	maxAttempts = 4
	// tokenTimeout bounds one read of the token's source.
	tokenTimeout = 30 * time.Second
	// receiveBudget bounds the bytes that all tunnels hold for slow readers.
	receiveBudget = 256 << 20
)
