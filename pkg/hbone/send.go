package hbone

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"runtime"
	"strings"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/meshcon/meshcon/internal/buffer"
)

// A sender is the frames on their way out. Anyone may queue one under Conn.mu, and whoever holds the
// wire writes all that are queued in one go.
type sender struct {
	queue   *buffer.Buffer
	encoder *hpack.Encoder
	block   bytes.Buffer // the encoder's output

	// Of the queue's bytes, those that a peer can cause at will: readLoop's replies, and refusals.
	replies, refusals int

	wake    chan struct{} // for writeLoop
	busy    bool          // someone holds the wire
	partial bool          // the batch has bytes that the kernel did not take
	direct  bool          // a write can be tried without any risk of waiting

	window  int       // the peer's window for the connection
	waiting []*Stream // writers in line for room
	lastID  uint32    // the stream that last wrote
}

// Write takes the Framer's output.
func (o *sender) Write(p []byte) (int, error) {
	o.queue = o.queue.Append(p)
	return len(p), nil
}

// queued has writeLoop send the frame that the Framer just made. The Framer writes to memory, so it
// fails only if given a frame that HTTP/2 forbids.
func (c *Conn) queued(err error) {
	if err != nil {
		c.fail(fmt.Errorf("making a frame: %w", err))
	}
	c.wakeWriter()
}

func (c *Conn) wakeWriter() {
	if c.out.busy {
		return // the holder looks at the queue when it lets go
	}
	select {
	case c.out.wake <- struct{}{}:
	default:
	}
}

// queueData makes its own frame, because the Framer would copy p twice and keep a buffer of its size.
func (c *Conn) queueData(id uint32, flags http2.Flags, p []byte) {
	c.queueDataHeader(id, flags, len(p), len(p))
	c.out.queue.B = append(c.out.queue.B, p...)
}

func (c *Conn) queueDataHeader(id uint32, flags http2.Flags, length, room int) {
	q := c.out.queue.Grow(frameHeaderLen + room)
	q.B = binary.BigEndian.AppendUint32(q.B, uint32(length)<<8|uint32(http2.FrameData))
	q.B = append(q.B, byte(flags))
	q.B = binary.BigEndian.AppendUint32(q.B, id)
	c.out.queue = q
}

// queueHeaders needs no CONTINUATION: headers that passed check fit the smallest frame.
func (c *Conn) queueHeaders(id uint32, endStream bool, h Header, pseudo ...Field) {
	o := &c.out
	o.block.Reset()
	for _, fields := range [...]Header{pseudo, h} {
		for _, f := range fields {
			_ = o.encoder.WriteField(hpack.HeaderField{Name: strings.ToLower(f.Name), Value: f.Value}) // to memory
		}
	}
	c.queued(c.framer.WriteHeaders(http2.HeadersFrameParam{
		StreamID: id, BlockFragment: o.block.Bytes(), EndStream: endStream, EndHeaders: true,
	}))
}

// canFlush reports whether flush would send the queue itself.
func (c *Conn) canFlush() bool { return !c.out.busy && c.out.direct && !c.out.partial && c.err == nil }

// flush sends the queue from this goroutine if that cannot make it wait, and else leaves it to
// writeLoop. With gather, it first lets other goroutines add their frames. It unlocks mu meanwhile.
//
// A tail is the payload of the last frame in the queue, spared a copy. It needs canFlush, and no gather.
func (c *Conn) flush(gather bool, tail []byte) {
	o := &c.out
	if o.busy || o.queue == nil {
		return
	}
	if c.canFlush() {
		frames := c.takeWire(gather)
		c.mu.Unlock()
		err := c.encode(frames, tail)
		complete := c.batch.tryFlush()
		c.mu.Lock()
		o.busy, o.partial = false, !complete
		if err != nil {
			c.fail(fmt.Errorf("writing to the peer: %w", err))
		}
	}
	if o.partial || o.queue != nil || c.err != nil {
		c.wakeWriter()
	}
}

// takeWire marks the wire as held, and returns the queued frames.
func (c *Conn) takeWire(gather bool) *buffer.Buffer {
	o := &c.out
	o.busy = true
	if gather && o.queue.Len() < smallWrite {
		c.mu.Unlock()
		runtime.Gosched()
		c.mu.Lock()
	}
	frames := o.queue
	o.queue, o.replies, o.refusals = nil, 0, 0
	c.nextTurn()
	return frames
}

// encode passes frames down through TLS. They stop in the batch, if there is one.
func (c *Conn) encode(frames *buffer.Buffer, tail []byte) error {
	defer frames.Release()
	if c.batch != nil {
		c.batch.hold(len(frames.B) + len(tail))
	}
	_, err := c.conn.Write(frames.B)
	if err == nil && len(tail) > 0 {
		_, err = c.conn.Write(tail)
	}
	return err
}

func (c *Conn) writeLoop() {
	defer close(c.writeDone)
	err := c.writeUntilDone()
	// Closing a socket with unread bytes resets it, and the peer could lose our last frames.
	// So say that we are done, and let it hang up first.
	if half, ok := c.conn.(interface{ CloseWrite() error }); ok && err == nil && half.CloseWrite() == nil {
		<-c.readDone
	}
	_ = c.conn.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchdog.Stop()
}

func (c *Conn) writeUntilDone() error {
	o := &c.out
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		if o.busy || !o.partial && o.queue == nil {
			if !o.busy && c.err != nil {
				return nil
			}
			c.mu.Unlock()
			<-o.wake
			c.mu.Lock()
			continue
		}
		var frames *buffer.Buffer
		if o.partial {
			o.busy = true
		} else {
			frames = c.takeWire(len(c.streams) > 1)
		}
		direct := o.direct
		c.mu.Unlock()
		err := c.write(frames, direct)
		c.mu.Lock()
		if err != nil {
			// A peer that hangs up may have said why: give readLoop the chance to learn it.
			c.mu.Unlock()
			c.awaitReader()
			c.mu.Lock()
			c.fail(fmt.Errorf("writing to the peer: %w", err))
			return err
		}
		o.busy, o.partial = false, false
		o.direct = c.batch != nil && c.batch.writer != nil
	}
}

func (c *Conn) awaitReader() {
	t := time.NewTimer(closeTimeout / 5)
	defer t.Stop()
	select {
	case <-c.done:
	case <-t.C:
	}
}

// write sends frames, or with nil the rest of the batch, and waits as long as the peer may make it.
func (c *Conn) write(frames *buffer.Buffer, direct bool) error {
	if direct && frames != nil {
		if err := c.encode(frames, nil); err != nil || c.batch.tryFlush() {
			return err
		}
		frames = nil
	}
	// A handshake that is still to come must not be held in the batch.
	if secure, ok := c.conn.(interface{ Handshake() error }); ok {
		if err := secure.Handshake(); err != nil {
			return err
		}
	}
	_ = c.conn.SetWriteDeadline(time.Now().Add(writeTimeout)) // fails only if the write will
	defer func() { _ = c.conn.SetWriteDeadline(time.Time{}) }()
	if frames != nil {
		if err := c.encode(frames, nil); err != nil || c.batch == nil {
			return err
		}
	}
	return c.batch.flush()
}
