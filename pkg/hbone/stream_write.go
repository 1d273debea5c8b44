package hbone

import (
	"os"
	"slices"

	"golang.org/x/net/http2"
)

// Write queues p for the peer, waiting while flow control holds it back.
func (s *Stream) Write(p []byte) (int, error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	c, o := s.c, &s.c.out
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(p) == 0 {
		return 0, s.writable()
	}
	written := 0
	for written < len(p) {
		n, err := s.awaitRoom(len(p) - written)
		if err != nil {
			c.nextTurn()
			return written, err
		}
		var tail []byte
		if part := p[written : written+n]; n >= busyWrite && n <= c.peer.frameSize && c.canFlush() {
			c.queueDataHeader(s.id, 0, n, 0)
			tail = part
		} else {
			for frame := range slices.Chunk(part, c.peer.frameSize) {
				c.queueData(s.id, 0, frame)
			}
		}
		written += n
		s.sendWindow -= n
		o.window -= n
		s.wrote = true
		c.idleFrames.earn()
		c.nextTurn()
		// When streams alternate, more are likely to be about to write.
		shared := o.lastID != s.id
		o.lastID = s.id
		c.flush(shared && tail == nil, tail)
	}
	return written, nil
}

// AwaitRoom waits until the peer's reader has room, or until writing would fail, and returns a good
// size for the next Write. With it, one who copies to a stalled stream holds no buffer.
func (s *Stream) AwaitRoom() int {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	for s.sendWindow <= 0 {
		if s.writable() != nil {
			return busyWrite
		}
		s.changed.Wait()
	}
	if len(s.c.out.waiting) > 0 {
		return min(s.sendWindow, busyWrite)
	}
	return s.sendWindow
}

func (s *Stream) writable() error {
	switch {
	case s.err != nil:
		return s.err
	case s.sentEnd:
		return errWriteClosed
	case !s.answered && !s.c.ours(s.id):
		return errUnanswered
	case s.writeDeadline.passed:
		return os.ErrDeadlineExceeded
	}
	return nil
}

// awaitRoom waits until some of want bytes may be queued, and returns how many. Writers that find the
// queue or the connection's window full are served in order, and each wakes the next.
func (s *Stream) awaitRoom(want int) (int, error) {
	o := &s.c.out
	defer s.leaveLine()
	for {
		if err := s.writable(); err != nil {
			return 0, err
		}
		first := len(o.waiting) == 0 || o.waiting[0] == s
		switch {
		case s.sendWindow <= 0:
			// Its own reader is slow, which must not hold up the line.
			if s.inLine {
				s.leaveLine()
				s.c.nextTurn()
			}
		case first && o.hasRoom(), want <= smallWrite && o.window > 0 && (o.queue.Len() < sendQueueSmall || s.bookkeeping()):
			return min(want, s.sendWindow, o.window, maxFrameSize), nil
		case !s.inLine:
			s.inLine = true
			o.waiting = append(o.waiting, s)
		}
		s.changed.Wait()
	}
}

func (o *sender) hasRoom() bool { return o.window > 0 && o.queue.Len() < sendQueueBulk }

func (s *Stream) leaveLine() {
	if o := &s.c.out; s.inLine {
		s.inLine = false
		i := slices.Index(o.waiting, s)
		o.waiting = slices.Delete(o.waiting, i, i+1)
	}
}

// nextTurn wakes the first writer in line, if there is room for it.
func (c *Conn) nextTurn() {
	if o := &c.out; len(o.waiting) > 0 && o.hasRoom() {
		o.waiting[0].changed.Broadcast()
	}
}

// CloseWrite tells the peer that nothing more will be written. Reading goes on.
func (s *Stream) CloseWrite() error {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	switch {
	case s.err != nil:
		return s.err
	case !s.answered && !s.c.ours(s.id):
		return errUnanswered
	}
	s.queueEnd()
	return nil
}

func (s *Stream) queueEnd() {
	if !s.sentEnd {
		s.c.queueData(s.id, http2.FlagDataEndStream, nil)
		s.c.wakeWriter()
		s.endSent()
	}
}

func (s *Stream) endSent() {
	s.sentEnd = true
	s.changed.Broadcast()
	if s.gotEnd {
		s.remove()
	}
}
