package hbone

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/meshcon/meshcon/pkg/internal/socket"
)

// Config is the settings of one end. The zero value opens streams and accepts none.
type Config struct {
	// Handler runs on its own goroutine for each stream that the peer opens; nil refuses them.
	// It owns the stream, which outlives its return.
	Handler func(*Stream)
	// Symmetric lets the server open streams too. Both ends must set it. Off is standard HTTP/2.
	Symmetric bool
	// MaxStreams is how many streams the peer may hold open; 0 means 16,384.
	MaxStreams int
	// Budget bounds receive buffers; nil means 256 MiB for this Conn alone.
	Budget *Budget
	// PingInterval is the time between pings; 0 sends none.
	PingInterval time.Duration
	// PingTimeout is the silence after which the Conn fails; 0 means three intervals.
	PingTimeout time.Duration
}

// A Conn is one HTTP/2 connection. Its methods may be called from any goroutine.
type Conn struct {
	conn   net.Conn
	batch  *batchConn // under conn, or nil
	cfg    Config
	client bool
	framer *http2.Framer // readLoop reads with it; writing needs mu

	born  time.Time    // times are kept as durations since then
	heard atomic.Int64 // when a byte was last read

	done, retiring      chan struct{}
	readDone, writeDone chan struct{}

	mu       sync.Mutex // guards what follows, and every Stream of this Conn
	err      error
	farewell error       // why the peer said that it would hang up
	watchdog *time.Timer // for the preface, then for pings, at last for closing
	out      sender
	pings    pinger
	account  *account // of its Budget, for new streams

	crowdedUntil time.Duration // by the last small message
	crowdedBy    uint32        // its stream

	streams          map[uint32]*Stream // until both directions have ended, or a reset
	opened, accepted int                // of those, ours and the peer's
	handlers         int
	nextID           uint32
	lastPeerID       uint32
	lastServedID     uint32

	greeted, goAwaySent, goAwayReceived bool
	peer                                peerSettings

	idleFrames, earlyResets, ownResets, badRequests allowance
}

type peerSettings struct{ maxStreams, frameSize, window int }

// Client starts the dialling end on conn, which it then owns. Failures show in Done and Err.
func Client(conn net.Conn, cfg Config) *Conn { return start(conn, cfg, true) }

// Server starts the listening end on conn, which it then owns. Failures show in Done and Err.
func Server(conn net.Conn, cfg Config) *Conn { return start(conn, cfg, false) }

func start(conn net.Conn, cfg Config, client bool) *Conn {
	if cfg.MaxStreams <= 0 {
		cfg.MaxStreams = defaultMaxStreams
	}
	if cfg.Budget == nil {
		cfg.Budget = NewBudget(defaultBudget)
	}
	if cfg.PingTimeout <= 0 {
		cfg.PingTimeout = 3 * cfg.PingInterval
	}
	c := &Conn{
		conn: conn, batch: findBatch(conn), cfg: cfg, client: client, born: time.Now(),
		done: make(chan struct{}), retiring: make(chan struct{}),
		readDone: make(chan struct{}), writeDone: make(chan struct{}),
		out:     sender{wake: make(chan struct{}, 1), window: protocolWindow},
		streams: map[uint32]*Stream{},
		nextID:  2,
		account: &cfg.Budget.common,
		peer:    peerSettings{maxStreams: defaultMaxStreams, frameSize: protocolFrameSize, window: protocolWindow},
	}
	c.out.encoder = hpack.NewEncoder(&c.out.block)
	r := newReceiver(c)
	c.framer = http2.NewFramer(&c.out, r)
	c.framer.SetMaxReadFrameSize(maxFrameSize)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.greet()
	c.watchdog = time.AfterFunc(prefaceTimeout, c.watch)
	c.rearm()
	go r.readLoop()
	go c.writeLoop()
	return c
}

func (c *Conn) greet() {
	settings := []http2.Setting{
		{ID: http2.SettingMaxConcurrentStreams, Val: uint32(min(c.cfg.MaxStreams, maxStreamID))},
		{ID: http2.SettingInitialWindowSize, Val: minWindow},
		{ID: http2.SettingMaxFrameSize, Val: maxFrameSize},
		{ID: http2.SettingMaxHeaderListSize, Val: maxHeaderBytes},
	}
	if c.client {
		c.nextID = 1
		c.out.queue = c.out.queue.Append([]byte(http2.ClientPreface))
		settings = append(settings, http2.Setting{ID: http2.SettingEnablePush})
	}
	c.queued(c.framer.WriteSettings(settings...))
	c.queued(c.framer.WriteWindowUpdate(0, connWindow-protocolWindow))
}

func (c *Conn) now() time.Duration { return time.Since(c.born) }

// ours reports whether a stream ID is of the kind that this end opens.
func (c *Conn) ours(id uint32) bool { return (id%2 == 1) == c.client }

// Open starts a stream without waiting for the peer. An error means that nothing was sent.
func (c *Conn) Open(req Request) (*Stream, error) {
	if err := req.check(); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.nextID > maxStreamID {
		c.fail(errors.New("the connection has used up its stream IDs"))
	}
	switch {
	case c.err != nil:
		return nil, c.err
	case !c.client && !c.cfg.Symmetric:
		return nil, errors.New("a server opens streams only if it is symmetric")
	case c.goAwayReceived:
		return nil, ErrGoingAway
	case c.opened >= c.peer.maxStreams || c.out.queue.Len() > sendQueueOpen:
		return nil, ErrStreamLimit
	}
	s := c.addStream(c.nextID, req)
	s.answer = make(chan struct{})
	c.nextID += 2
	c.queueHeaders(s.id, false, req.Header, Field{":method", "CONNECT"}, Field{":authority", req.Authority})
	return s, nil
}

// Streams returns the number of open streams, whichever end opened them.
func (c *Conn) Streams() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.streams)
}

// GoAway tells the peer to open no more streams. Open ones carry on, and this end may still open more.
func (c *Conn) GoAway() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil && !c.goAwaySent {
		c.goAwaySent = true
		c.queued(c.framer.WriteGoAway(c.lastServedID, http2.ErrCodeNo, nil))
	}
}

// Retiring is closed when it is time to replace the Conn: the peer is going away, or either end is
// near the last of its billion stream IDs.
func (c *Conn) Retiring() <-chan struct{} { return c.retiring }

func (c *Conn) retire() {
	select {
	case <-c.retiring:
	default:
		close(c.retiring)
	}
}

// Done is closed when the Conn has failed or been closed.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Err returns why the Conn ended, or nil while it lives. After Close it is net.ErrClosed.
// If either end gave up for hearing nothing, it matches syscall.ETIMEDOUT.
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Close fails the open streams, gives what is queued half a second to leave, and waits for the Conn's
// own goroutines. It does not wait for handlers.
func (c *Conn) Close() error {
	c.mu.Lock()
	c.fail(net.ErrClosed)
	c.mu.Unlock()
	<-c.writeDone
	<-c.readDone
	return nil
}

// fail ends the Conn and leaves writeLoop to hang up. Only the first cause counts.
func (c *Conn) fail(err error) {
	if c.err != nil {
		return
	}
	c.err = err
	c.cfg.Budget.leave(c.account)
	code, reason := http2.ErrCodeNo, ""
	if v, ok := errors.AsType[*violation](err); ok {
		code, reason = v.code, v.reason
	} else if errors.Is(err, errSilent) { // which the peer hears if only one direction has failed
		code, reason = silenceCode, err.Error()
	}
	// Not wrapped: whatever ended the connection, no stream may take it for its own EOF or deadline.
	lost := fmt.Errorf("the stream's connection ended: %s", err.Error())
	for _, s := range c.streams {
		if s.resetDue {
			c.queued(c.framer.WriteRSTStream(s.id, s.resetCode))
		}
		s.abort(lost)
		s.remove()
	}
	c.queued(c.framer.WriteGoAway(c.lastServedID, code, []byte(reason)))
	c.watchdog.Stop()
	c.watchdog = time.AfterFunc(closeTimeout, func() {
		// From the bottom, since a polite layer would try to write its own goodbye.
		bottom := socket.Bottom(c.conn)
		_ = bottom.SetDeadline(time.Unix(1, 0))
		_ = bottom.Close()
	})
	close(c.done)
}
