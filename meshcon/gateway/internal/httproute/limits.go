package httproute

import "time"

// Bounds of a replica. Each is a quota, of which one workload can take four fifths.
const (
	// maxRequests bounds those under way, which includes open WebSockets and gRPC streams.
	maxRequests = 8192
	// Bodies are kept for retries and mirrors in blocks. A mirrored request holds at least one.
	blockSize         = 64 << 10
	maxKeptBlocks     = 1024
	maxMirroredBlocks = 1024
)

// Bounds of a workload.
const (
	// maxSeries bounds the sets of labels in its request metrics, and seriesIdle is how long an unused one is kept.
	maxSeries  = 256
	seriesIdle = time.Hour
	// maxProblems bounds those that its status lists.
	maxProblems = 5
)

// Bounds of a request.
const (
	// maxHeader and maxKeptBody are Envoy's defaults. A longer body passes, and is neither retried nor mirrored.
	maxHeader   = 60 << 10
	maxKeptBody = 1 << 20
	// maxFailovers bounds the endpoints and stale connections that one attempt passes over, having sent them nothing.
	maxFailovers = 4
	// mirrorTimeout bounds a mirrored request whose route has no timeout.
	mirrorTimeout = 30 * time.Second
	// mirrorWait is how long a request that has failed waits for the rest of its body, which its mirror needs.
	mirrorWait = 250 * time.Millisecond
	// continueWait is how long a backend may take to ask for a body that the caller has held back.
	continueWait = time.Second
)

// Bounds of a connection.
const (
	// callerIdle is Envoy's default.
	callerIdle = time.Hour
	// HTTP/2 buffers this much for a caller's connection, and for each answer of a backend's.
	callerWindow  = 1 << 20
	backendWindow = 256 << 10
	// An endpoint keeps up to maxIdle connections, each for backendIdle.
	maxIdle     = 256
	backendIdle = 30 * time.Second
	// remoteReuse is how long a connection to a remote workload gets new requests. It leads
	// to one instance, and nothing tells us when one at another replica is no longer ready.
	remoteReuse = 5 * time.Second
	// An HTTP/2 backend that has been silent for pingAfter is pinged.
	// gRPC servers close a connection that pings more often than every 5 minutes.
	pingAfter = 6 * time.Minute
	// shunTime is how long other endpoints are preferred to one that took no connection.
	shunTime = 2 * time.Second
)

const (
	sweepInterval = time.Second
	// quietSweeps is how many sweeps a connection that should leave must sit through idle, before it is closed.
	// Its caller may have a request on the way, and a busy one is told to leave in an answer.
	quietSweeps = 2
	// problemsInterval is how often problems are looked for when istiod has sent nothing, since they also depend on the mirror.
	problemsInterval = 5 * time.Second
	// targetLife is how long a cluster's endpoints, and the verdict on it, are reused. Revocation does not wait for it.
	targetLife = 250 * time.Millisecond
)
