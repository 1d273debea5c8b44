package reverse

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Of a body that nobody wants, up to maxDrain is read within drainWait, so that its HTTP/1 connection can be kept.
	maxDrain  = 256 << 10
	drainWait = 250 * time.Millisecond
	// uploadGrace is how long the server may go on reading after its last answer. A close with unread bytes is a reset, which can lose that answer.
	uploadGrace = 5 * time.Second
)

// An upload is a request's body whose Close ends a pending Read. ReverseProxy's
// does not, so a stream that the server had ended would hang until the caller sent more.
//
// It also decides whether an HTTP/1 connection is kept. In full duplex the server keeps it
// even if the body is unread or malformed, and takes the rest of that for the next request.
type upload struct {
	*io.PipeReader
	pipe    *io.PipeWriter
	w       http.ResponseWriter
	r       *http.Request
	source  source
	started sync.Once
	// pumped and drained are closed when those have stopped reading the source. drained is nil without a drain.
	pumped, drained chan struct{}
	closing         bool
}

func newUpload(w http.ResponseWriter, r *http.Request) *upload {
	u := &upload{w: w, r: r, source: source{body: r.Body}, pumped: make(chan struct{})}
	u.PipeReader, u.pipe = io.Pipe()
	return u
}

// Read starts the pump, since the first read of a body is what sends "100 Continue".
func (u *upload) Read(p []byte) (int, error) {
	u.started.Do(func() { go u.pump() })
	return u.PipeReader.Read(p)
}

func (u *upload) pump() {
	buf := buffers.Get()
	defer buffers.Put(buf)
	_, err := io.CopyBuffer(u.pipe, &u.source, buf)
	close(u.pumped)
	_ = u.pipe.CloseWithError(err)
}

// stop ends the pump, once any read that it has begun returns.
func (u *upload) stop() {
	_ = u.CloseWithError(errors.New("the request has been answered"))
	u.started.Do(func() { close(u.pumped) })
}

// unread reports whether a part of the body may still stand before the connection's next request.
func (u *upload) unread() bool {
	return u.r.ProtoMajor == 1 && u.r.ContentLength != 0 && !u.source.whole.Load()
}

// drain drops the rest of the body, if that is short and comes soon. It does not ask for one that the caller holds back.
func (u *upload) drain() {
	if !u.unread() || u.r.Header.Get("Expect") != "" {
		return
	}
	u.stop()
	u.drained = make(chan struct{})
	deadline := time.Now().Add(drainWait)
	go func() { // a read deadline would cancel the request's context
		defer close(u.drained)
		<-u.pumped
		buf := buffers.Get()
		defer buffers.Put(buf)
		for dropped := 0; dropped <= maxDrain && u.source.err == nil && time.Now().Before(deadline); {
			n, _ := u.source.Read(buf)
			dropped += n
		}
	}()
	select {
	case <-u.drained:
	case <-time.After(drainWait):
	}
}

// closeUnlessRead makes the answer, whose header must not have gone, the connection's last unless the body has ended cleanly.
func (u *upload) closeUnlessRead() {
	if u.unread() {
		u.closing = true
		u.w.Header().Set("Connection", "close")
	}
}

// finish leaves the rest of the body to the server, which reads some of it before it closes the connection.
// No read may be pending by then, since the server would clear the deadline as it interrupted that.
func (u *upload) finish() {
	u.stop()
	control := http.NewResponseController(u.w)
	if !u.closing || control.SetReadDeadline(time.Now().Add(drainWait)) != nil {
		return
	}
	<-u.pumped
	if u.drained != nil {
		<-u.drained
	}
	_ = control.SetReadDeadline(time.Now().Add(uploadGrace)) // it has just worked
}

// A source remembers how a body ended. net/http's may follow an error with io.EOF.
type source struct {
	body  io.Reader
	err   error
	whole atomic.Bool
}

func (s *source) Read(p []byte) (n int, _ error) {
	if s.err == nil {
		n, s.err = s.body.Read(p)
		s.whole.Store(errors.Is(s.err, io.EOF))
	}
	return n, s.err
}
