package resume

import (
	"slices"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// Config is the settings of one end of a bundle.
type Config struct {
	Keeper *Keeper
	// Owner says whose part of the Keeper the streams use.
	Owner string
	// Agent is set at the agent's end.
	Agent bool
	// Busy, if set, is called when a stream comes and there was none. It must not block, nor call the bundle.
	Busy func()
	// Idle, if set, is called when the last tunnel or the last stream has gone, and none of the other is left.
	// It runs on a goroutine of its own, so another tunnel may have been added by then.
	Idle func()
}

// A Bundle is the tunnels between one agent and one replica, and the streams that they carry.
// It is safe for concurrent use.
type Bundle struct {
	cfg     Config
	account *account
	born    time.Time // times are kept as durations since then

	mu        sync.Mutex // guards what follows, and every Tunnel and stream of the bundle
	tunnels   []*Tunnel  // those that have not been lost, oldest first
	streams   map[uint64]*stream
	nextID    uint64
	retrying  bool // a timer will call rescue
	sinceBulk int  // the streams that this end has opened since the bundle last carried bulk
	reviewed  time.Duration
}

// New returns a bundle with no tunnel. Its owner must call Close.
func New(cfg Config) *Bundle {
	b := &Bundle{cfg: cfg, account: cfg.Keeper.open(cfg.Owner), born: time.Now(), streams: map[uint64]*stream{}, nextID: 2}
	if cfg.Agent {
		b.nextID = 1
	}
	return b
}

func (b *Bundle) now() time.Duration { return time.Since(b.born) }

// ours reports whether a stream's number is of the kind that this end gives.
func (b *Bundle) ours(id uint64) bool { return (id%2 == 1) == b.cfg.Agent }

// Add takes in an admitted tunnel, and moves to it the streams that have none.
// The streams that the peer opens on it must go through [Tunnel.Receive].
func (b *Bundle) Add(session tunnel.Session) (*Tunnel, error) {
	t := &Tunnel{Session: session, b: b}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cfg.Agent {
		notes, err := session.Open(tunnel.Request{Authority: notesAuthority})
		if err != nil {
			return nil, err
		}
		t.startNotes(notes.(carrier))
	}
	b.tunnels = append(b.tunnels, t)
	b.rescue()
	return t, nil
}

// Size returns how many tunnels there are.
func (b *Bundle) Size() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.tunnels)
}

// Idle reports whether there is neither a tunnel nor a stream.
func (b *Bundle) Idle() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.tunnels)+len(b.streams) == 0
}

func (b *Bundle) noticeIdle() {
	if len(b.tunnels)+len(b.streams) == 0 && b.cfg.Idle != nil {
		go b.cfg.Idle()
	}
}

// Unsettled counts the streams whose bytes would be lost if the tunnels were closed after one more round trip:
// those that are between tunnels, and closed ones whose tunnel has fallen silent.
func (b *Bundle) Unsettled() (n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range b.streams {
		if s.pinned() || s.closed && s.leg.tunnel.unfit() {
			n++
		}
	}
	return n
}

// Close fails the streams that are held, with a cause. The others end with the tunnel that they are on.
// It may be called once, and no tunnel may be added afterwards.
func (b *Bundle) Close(cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range b.streams {
		s.giveUp(cause)
	}
	for _, t := range b.tunnels {
		t.abandoned = true
	}
	b.account.close()
}

// lose takes a tunnel out of the bundle, and holds its streams.
func (b *Bundle) lose(t *Tunnel) {
	if t.lost {
		return
	}
	t.lost = true
	t.stopNotes()
	b.tunnels = slices.DeleteFunc(b.tunnels, func(other *Tunnel) bool { return other == t })
	hold := t.hold()
	for _, s := range b.streams {
		switch {
		case s.leg.tunnel != t:
		case s.accepted:
			s.hold(hold)
		default: // a new call does not wait
			s.giveUp(nil)
		}
	}
	b.rescue()
	b.noticeIdle()
}

// rescue looks for a new leg for each detached stream that is not getting one already.
func (b *Bundle) rescue() {
	fit := b.fit()
	if len(fit) == 0 {
		return
	}
	next := 0
	for _, s := range b.streams {
		if s.detached != nil && !slices.Contains(fit, s.detached.asked) {
			s.moveTo(fit[next%len(fit)])
			next++
		}
	}
}

// keepRescuing calls rescue for as long as a stream is detached, since a tunnel can become fit with no event.
func (b *Bundle) keepRescuing() {
	if b.retrying {
		return
	}
	b.retrying = true
	time.AfterFunc(rescueInterval, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.retrying = false
		b.rescue()
		for _, s := range b.streams {
			if s.detached != nil {
				b.keepRescuing()
				return
			}
		}
	})
}

// fit returns the tunnels that streams may move to. Those that are being retired serve only if there is no other.
func (b *Bundle) fit() []*Tunnel {
	answering := slices.DeleteFunc(slices.Clone(b.tunnels), (*Tunnel).unfit)
	if staying := slices.DeleteFunc(slices.Clone(answering), func(t *Tunnel) bool { return t.retired }); len(staying) > 0 {
		return staying
	}
	return answering
}
