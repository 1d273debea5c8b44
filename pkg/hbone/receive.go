package hbone

import (
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/meshcon/meshcon/internal/buffer"
)

// A receiver is the state that only readLoop touches.
type receiver struct {
	*Conn
	decoder  *hpack.Decoder
	block    headerBlock
	received int // bytes of the connection's window to give back
}

func newReceiver(c *Conn) *receiver {
	r := &receiver{Conn: c}
	r.decoder = hpack.NewDecoder(headerTableSize, r.block.add)
	r.decoder.SetMaxStringLength(maxHeaderBytes)
	return r
}

// Read notes every sign of life, so that a large frame on a slow link is not taken for silence.
func (r *receiver) Read(p []byte) (int, error) {
	n, err := r.conn.Read(p)
	if n > 0 {
		r.heard.Store(int64(r.now()))
	}
	return n, err
}

func (r *receiver) readLoop() {
	defer close(r.readDone)
	err := r.readPreface()
	for err == nil {
		err = r.readFrame()
	}
	r.mu.Lock()
	closing := r.err != nil
	r.fail(r.explain(err))
	r.mu.Unlock()
	if closing {
		_, _ = io.Copy(io.Discard, r.conn) // until the peer hangs up, or closeTimeout
	}
}

func (r *receiver) explain(err error) error {
	if code, ok := errors.AsType[http2.ConnectionError](err); ok {
		return &violation{http2.ErrCode(code), "malformed or misplaced frame"}
	}
	switch _, ours := errors.AsType[*violation](err); {
	case ours:
		return err
	case errors.Is(err, http2.ErrFrameTooLarge):
		return &violation{http2.ErrCodeFrameSize, "frame too large, or not HTTP/2"}
	case r.farewell != nil:
		return r.farewell
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errPeerClosed
	}
	return fmt.Errorf("reading from the peer: %w", err)
}

func (r *receiver) readPreface() error {
	if r.client {
		return nil
	}
	got := make([]byte, len(http2.ClientPreface))
	if _, err := io.ReadFull(r, got); err != nil {
		return err
	}
	if string(got) != http2.ClientPreface {
		return protocolError("the peer does not speak HTTP/2")
	}
	return nil
}

func (r *receiver) readFrame() error {
	h, err := r.framer.ReadFrameHeader()
	switch {
	case err != nil:
		return err
	case !r.greeted && (h.Type != http2.FrameSettings || h.Flags.Has(http2.FlagSettingsAck)):
		return protocolError("the first frame is not SETTINGS")
	case h.Type == http2.FrameData:
		return r.readData(h)
	case h.Length > maxHeaderBytes:
		return flood(fmt.Sprintf("%v frame of %d bytes", h.Type, h.Length))
	}
	f, err := r.framer.ReadFrameForHeader(h)
	if _, ok := errors.AsType[http2.StreamError](err); ok {
		// Such as bad padding on HEADERS, after which the header table would be out of step.
		return protocolError(fmt.Sprintf("malformed %v frame", h.Type))
	} else if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err != nil {
		return r.err
	}
	before := r.out.queue.Len()
	if err := r.handle(f); err != nil {
		return err
	}
	r.out.replies += max(0, r.out.queue.Len()-before)
	return r.checkQueue()
}

// checkQueue drops a peer that keeps asking and does not read.
func (r *receiver) checkQueue() error {
	o := &r.out
	everOpened := int(min(r.nextID/2, defaultMaxStreams))
	if o.queue.Len() > sendQueueMax ||
		o.replies > unreadAnswers+replyPerStream*everOpened ||
		o.refusals > unreadAnswers+refusalPerStream*min(r.cfg.MaxStreams, defaultMaxStreams) {
		return flood("it does not read the answers to its frames")
	}
	return nil
}

func (r *receiver) readData(h http2.FrameHeader) error {
	b := buffer.Scratch(int(h.Length))
	defer b.Release()
	p := b.B[:h.Length]
	if _, err := io.ReadFull(r, p); err != nil {
		return err
	}
	if h.Flags.Has(http2.FlagDataPadded) {
		if len(p) == 0 || int(p[0]) >= len(p) {
			return protocolError("more padding than DATA")
		}
		p = p[1 : len(p)-int(p[0])]
	}
	r.mu.Lock()
	err := r.onData(h, p)
	r.mu.Unlock()
	r.cfg.Budget.enforce()
	return err
}

func (r *receiver) onData(h http2.FrameHeader, p []byte) error {
	if r.err != nil {
		return r.err
	}
	s, err := r.find(h.StreamID)
	if err != nil {
		return err
	}
	size, end := int(h.Length), h.Flags.Has(http2.FlagDataEndStream)
	if r.received += size; r.received >= connWindow/4 {
		r.queued(r.framer.WriteWindowUpdate(0, uint32(r.received)))
		r.received = 0
	}
	if len(p) > 0 {
		r.idleFrames.earn()
	} else if !end {
		if err := r.idleFrame("empty DATA"); err != nil {
			return err
		}
	}
	switch {
	case s == nil || s.resetDue: // sent before the peer knew that we had finished with it
		return nil
	case s.gotEnd:
		return r.breakStream(s, http2.ErrCodeStreamClosed, "DATA after the end of the stream")
	case r.ours(s.id) && !s.answered:
		return r.breakStream(s, http2.ErrCodeProtocol, "DATA before the answer")
	case size > s.window.open:
		return flowError("DATA beyond the stream's window")
	}
	if len(p) > 0 && size <= smallWrite && !s.window.grown() && !s.bookkeeping() {
		r.crowdedUntil, r.crowdedBy = time.Duration(r.heard.Load())+crowdedFor, s.id
	}
	s.window.open -= size
	s.receive(p, size-len(p), end)
	return r.checkQueue()
}

// find returns the stream that a frame is for, or nil if it has closed.
func (r *receiver) find(id uint32) (*Stream, error) {
	if s := r.streams[id]; s != nil {
		return s, nil
	}
	if id == 0 || r.ours(id) && id >= r.nextID || !r.ours(id) && id > r.lastPeerID {
		return nil, protocolError("frame for a stream that was never opened")
	}
	return nil, nil
}

func (r *receiver) idleFrame(kind string) error {
	if !r.idleFrames.take(idleFrameRate, r.now()) {
		return flood("too many " + kind + " frames")
	}
	return nil
}

func (r *receiver) earlyReset() error {
	if !r.earlyResets.take(earlyResetRate, r.now()) {
		return flood("too many streams reset as soon as opened")
	}
	return nil
}

// breakStream resets a stream on which the peer broke the protocol.
func (r *receiver) breakStream(s *Stream, code http2.ErrCode, reason string) error {
	s.abort(fmt.Errorf("stream reset: the peer sent %s", reason))
	s.sendReset(code)
	return r.earlyReset()
}
