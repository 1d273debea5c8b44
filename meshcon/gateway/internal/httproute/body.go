package httproute

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"net/http"
	"sync"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/quota"
)

// chunkSize is the most that is read of a body at once.
const chunkSize = 32 << 10

var errAttemptOver = errors.New("the attempt has ended")

// A body streams a request's body to one attempt at a time. While there is room it keeps what has passed, for a retry or a
// mirror. It reads on a goroutine of its own, so that an attempt can end while the caller is silent. A nil one is empty.
type body struct {
	source io.Reader
	left   int64 // of the source, or negative if that is unknown
	// The server fills in trailer as the source ends, which can be while an attempt begins. So each gets a copy of declared.
	trailer, declared http.Header
	room              *quota.Quota
	holder            quota.Holder

	mu      sync.Mutex
	changed sync.Cond
	chunk   []byte
	// held follows the dropped bytes, and ends with the last that were read.
	held    []byte
	dropped int
	err     error // of the source
	reading bool
	reader  *bodyReader // the current attempt's
	// The body is kept for as long as one of these wants it.
	forRetry, forMirror bool
	// ahead is whether it is read, and so kept, without waiting for a backend to take it.
	ahead  bool
	blocks int
	atEnd  []func()
}

// newBody takes over a request's, of which nothing may have been read.
func newBody(req *http.Request, room *quota.Quota, holder quota.Holder, forRetry, forMirror bool) *body {
	length := req.ContentLength
	fits := length <= maxKeptBody
	b := &body{
		source: req.Body, left: length, trailer: req.Trailer, declared: req.Trailer.Clone(),
		room: room, holder: holder, forRetry: forRetry && fits, forMirror: forMirror && fits,
	}
	b.chunk = make([]byte, cmp.Or(min(max(length, 0), chunkSize), chunkSize))
	b.changed.L, b.reader = &b.mu, b.newReader()
	return b
}

func (b *body) newReader() *bodyReader { return &bodyReader{body: b, sentTrailer: b.declared.Clone()} }

// readAhead reads as much as can be kept, so that the end is seen while no backend takes the body.
// It comes before the first attempt, and reports false for a body that is empty or known to be too long.
func (b *body) readAhead() bool {
	if b == nil || b.left > maxKeptBody {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ahead, b.reading = true, true
	go b.fill()
	return true
}

// attach gives the next attempt its body and its trailer.
func (b *body) attach(req *http.Request) {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	req.Body, req.Trailer = b.reader, b.reader.sentTrailer
	if req.ContentLength < 0 {
		req.TransferEncoding = []string{"chunked"} // or net/http may read the body while it writes the head
	}
}

// rewind ends the current attempt's reading, and lets the next start at the beginning. If that is gone it does nothing, and reports false.
func (b *body) rewind() bool {
	if b == nil {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.dropped > 0 || b.err != nil && !errors.Is(b.err, io.EOF) {
		return false
	}
	b.reader.closed, b.reader = true, b.newReader()
	b.changed.Broadcast()
	return true
}

// whenRead calls f, which must not block, once the caller has sent all.
func (b *body) whenRead(f func()) {
	if b != nil {
		b.mu.Lock()
		waiting := b.err == nil
		if waiting {
			b.atEnd = append(b.atEnd, f)
		}
		b.mu.Unlock()
		if waiting {
			return
		}
	}
	f()
}

// whole returns all of a body that has been read, if it was kept for a mirror. It is then kept for that no longer.
func (b *body) whole() (_ []byte, ok bool) {
	if b == nil {
		return nil, true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	ok = b.forMirror && errors.Is(b.err, io.EOF)
	b.keep(b.forRetry, false)
	return b.held, ok
}

// settle says that there will be no retry, and with over that there will be no mirror either.
func (b *body) settle(over bool) {
	if b != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.ahead = b.ahead && b.forMirror && !over
		b.keep(false, b.forMirror && !over)
		if over {
			b.freeBlocks()
		}
	}
}

// keep needs the lock. What was read ahead holds its room until a backend has taken it.
func (b *body) keep(forRetry, forMirror bool) {
	b.forRetry, b.forMirror = forRetry, forMirror
	if unsent := b.dropped + len(b.held) - b.reader.offset; !b.keeping() && unsent <= chunkSize {
		b.freeBlocks()
	}
}

func (b *body) freeBlocks() {
	for ; b.blocks > 0; b.blocks-- {
		b.room.Leave(b.holder)
	}
}

func (b *body) keeping() bool { return b.forRetry || b.forMirror || b.ahead }

// fill reads one chunk, and goes on to the next while reading ahead.
func (b *body) fill() {
	n, err := b.source.Read(b.chunk)
	if b.left -= int64(n); b.left == 0 && err == nil {
		_, err = b.source.Read(make([]byte, 1)) // a backend that knows the length may answer before anyone has read the end
	}
	b.mu.Lock()
	for size := len(b.held) + n; b.keeping() && size > b.blocks*blockSize; {
		if size <= maxKeptBody && b.room.Enter(b.holder) {
			b.blocks++
		} else {
			b.ahead = false
			b.keep(false, false)
		}
	}
	if len(b.held) == 0 && !b.keeping() {
		b.held = b.chunk[:n] // it is dropped before the next read
	} else {
		b.held = append(b.held, b.chunk[:n]...)
	}
	b.err = err
	if err != nil {
		// These run before the end is passed on, so before an answer that waits for it can end the request.
		atEnd := b.atEnd
		b.mu.Unlock()
		for _, f := range atEnd {
			f()
		}
		b.mu.Lock()
	}
	b.ahead = b.ahead && err == nil
	b.reading = b.ahead
	if b.reading {
		go b.fill()
	}
	b.changed.Broadcast()
	b.mu.Unlock()
}

// A bodyReader is one attempt's. Its Close ends a Read that waits, as net/http expects.
type bodyReader struct {
	*body
	sentTrailer http.Header
	offset      int
	closed      bool
}

func (r *bodyReader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for !r.closed {
		switch unread := r.held[r.offset-r.dropped:]; {
		case r.reading && r.err != nil: // atEnd is running
		case len(unread) > 0:
			n := copy(p, unread)
			r.offset += n
			return n, nil
		case r.reading:
		case r.err != nil:
			if r.sentTrailer != nil && errors.Is(r.err, io.EOF) {
				maps.Copy(r.sentTrailer, r.trailer)
			}
			return 0, r.err
		default:
			if !r.keeping() {
				r.held, r.dropped = nil, r.offset
				r.freeBlocks()
			}
			r.reading = true
			go r.fill()
		}
		r.changed.Wait()
	}
	return 0, errAttemptOver
}

func (r *bodyReader) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	r.changed.Broadcast()
	return nil
}
