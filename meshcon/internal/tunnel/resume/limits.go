package resume

import (
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// How long a stream waits for a new leg.
const (
	// LongHold runs from the moment that a tunnel fell silent.
	LongHold = time.Minute
	// ShortHold follows a tunnel's close or reset. It is short, since a killed process looks the same.
	ShortHold = 10 * time.Second

	// Meanwhile it looks for a tunnel every rescueInterval, and leaves at most maxAttempts requests unanswered.
	rescueInterval = time.Second
	maxAttempts    = 16
)

// Confirming what was received.
const (
	// Bytes are confirmed after ackDelay, so that one note serves many streams, or at once when they add up to ackBytes.
	ackDelay = 50 * time.Millisecond
	ackBytes = 2 << 20
	// hurriedAckBytes takes the place of ackBytes once the sender has said that it is short of room.
	hurriedAckBytes = minBacklog / 4
	// minBacklog is what a stream may keep however short of room the others are.
	minBacklog = 256 << 10
	// maxWrite is how much is written before the room for more is checked.
	maxWrite = 256 << 10

	// A closed stream waits so long for its last bytes to be confirmed, and so many may wait: of one owner, and in all.
	maxLinger       = 2 * time.Minute
	maxOwnLingering = tunnel.MaxStreams
	maxLingering    = 4 * maxOwnLingering
	// A peer that leaves this many notes unread loses its tunnel.
	maxNotes = 8 * tunnel.MaxStreams
)

// Spreading streams over tunnels.
const (
	// MaxTunnels is how many an agent opens to one replica.
	MaxTunnels = 8
	// ReviewInterval is how often the agent must call [Bundle.Review] while the bundle has streams.
	ReviewInterval = 250 * time.Millisecond

	// Bytes count as bulk when they come in pieces of bulkPiece or more. A stream is a bulk transfer while it
	// has had bulkBytes of those lately: at each review, an eighth of its earlier ones are forgotten.
	bulkPiece = 4 << 10
	bulkBytes = 48 << 10
	// A stream that has so many small messages between two reviews, and no bulk, is unlikely to turn into a transfer.
	chatty = 8
	// bulkFor is how long new streams keep clear of a tunnel after it has carried bulk.
	bulkFor = 2 * time.Second

	// A tunnel is strained if a ping waits behind its bulk for a quarter of a round trip, and at least minQueueing,
	// or if it carries coreRate bytes a second, which is a fair part of what one core can decrypt.
	minQueueing = 5 * time.Millisecond
	coreRate    = 100 << 20

	// A stream is moved at most once in moveGap, and one review moves at most maxMoves to spread the load.
	moveGap  = 2 * time.Second
	maxMoves = 128
)
