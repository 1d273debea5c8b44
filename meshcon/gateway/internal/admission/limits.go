package admission

import (
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel/resume"
)

// Before a tunnel is admitted. Its time for that is [tunnel.HandshakeTimeout].
const (
	// workloadWait is how long the mirror gets to learn of a RemoteWorkload that was just written.
	workloadWait = 500 * time.Millisecond
	// spliceTimeout bounds the wait for another replica to take a connection that was aimed at it.
	spliceTimeout = 2 * time.Second
)

// While a tunnel is open.
const (
	// maxTunnels is for one workload on one replica.
	maxTunnels = 1000
	// Past maxTunnelsForExtras, the rest are kept for agents that have none.
	maxTunnelsForExtras = maxTunnels * 3 / 4
	// maxBundled is for one agent. It is twice what an agent wants, since those that it has replaced may still be open.
	maxBundled = 2 * resume.MaxTunnels

	// An agent that sends more control messages than this is dropped.
	messageRate  = 20
	messageBurst = 200

	// flushTimeout bounds the wait for agents to have read all that was sent.
	flushTimeout = 5 * time.Second
	// farewellTimeout is how long a refusal may take to leave.
	farewellTimeout = 500 * time.Millisecond
)

// Its token.
const (
	// A new one is asked for at half the remaining life, within these bounds.
	minRenewDelay = 200 * time.Millisecond
	maxRenewDelay = 4 * time.Minute
	// reviewInterval is the longest that a revoked one goes unnoticed.
	reviewInterval = 5 * time.Minute
	// reviewRetry follows a review that got no answer.
	reviewRetry = 5 * time.Second
	// lastCall is how long an agent has to replace one that expired during an outage.
	lastCall = reviewRetry / 2
	// maxOverstay is how long a tunnel may outlive it while its verifier cannot be reached.
	maxOverstay = time.Hour
)

// What an agent says of itself.
const (
	maxLabelText  = 100
	maxReasonText = 300
	maxPorts      = 64
)
