package duplex

import (
	"context"
	"io"
	"net/http"
	"time"
)

const (
	// lastWords is how long a broken connection's last bytes and its reset record may take to leave.
	lastWords = time.Second
	// handoffTimeout is how long an answer is kept open for the app to take the end of the request.
	handoffTimeout = 30 * time.Second
)

// Call joins c to an exchange that was answered with 200, and returns when that is
// over. The request's body is the other end of upload.
func (c *Conn) Call(resp *http.Response, upload *io.PipeWriter) {
	framed := Framed(resp.Header)
	defer resp.Body.Close()
	defer c.breakWith(resp.Request.Context())()
	defer c.afterLastWords(func() { _ = resp.Body.Close() })()

	// If this fails, the answer may still be whole: reading it will tell.
	go func() { _ = upload.CloseWithError(c.send(upload, framed)) }()
	var err error
	if framed {
		err = c.receiveRecords(resp.Body)
	} else if _, err = io.Copy(c, resp.Body); err != nil {
		err = cut(err)
	}
	if err != nil {
		c.Break(err)
	}
	_ = c.Close()
}

// Answer says 200 to an HTTP/2 request and joins c to it. The handler must return when Answer does.
func (c *Conn) Answer(w http.ResponseWriter, r *http.Request) {
	framed := Framed(r.Header)
	if framed {
		w.Header().Set(HeaderFraming, Framing)
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	control := http.NewResponseController(w)
	abort := func() { _ = control.SetWriteDeadline(time.Unix(1, 0)) } // resets the stream
	defer c.breakWith(r.Context())()
	defer c.afterLastWords(abort)()

	go c.receiveRequest(r.Body, framed)
	err := control.Flush()
	if err == nil {
		err = c.send(flusher{w, control}, framed)
	}
	if err != nil {
		c.Break(cut(err))
		abort()
	} else if framed { // a raw answer must end now, as that is the app's half-close
		c.awaitHandoff(r.Context())
	}
}

// awaitHandoff waits for the other end of c to close. Until then it may hold bytes, a half-close or a reset
// that it has read and not yet passed on, and Cloud Run takes the CPU away when the last answer ends.
func (c *Conn) awaitHandoff(ctx context.Context) {
	select {
	case <-c.peer.closed:
	case <-ctx.Done():
	case <-time.After(handoffTimeout):
	}
}

func (c *Conn) send(body io.Writer, framed bool) error {
	if framed {
		return c.sendRecords(body)
	}
	_, err := io.Copy(body, c)
	return err
}

func (c *Conn) receiveRequest(body io.Reader, framed bool) {
	if framed {
		if err := c.receiveRecords(body); err != nil {
			c.Break(err)
		}
		_ = c.Close()
	} else if _, err := io.Copy(lenient{c}, body); err != nil {
		c.Break(cut(err))
	} else {
		_ = c.CloseWrite()
	}
}

// breakWith notices the end of a request even while nobody is reading its body.
func (c *Conn) breakWith(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { c.Break(cut(context.Cause(ctx))) })
}

// afterLastWords calls abort a moment after c breaks. It is not called once stop has returned.
func (c *Conn) afterLastWords(abort func()) (stop func()) {
	stopped, done := make(chan struct{}), make(chan struct{})
	cancel := context.AfterFunc(c.broken, func() {
		defer close(done)
		select {
		case <-time.After(lastWords):
			abort()
		case <-stopped:
		}
	})
	return func() {
		if close(stopped); !cancel() {
			<-done
		}
	}
}

type flusher struct {
	w       io.Writer
	control *http.ResponseController
}

func (f flusher) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err == nil {
		err = f.control.Flush()
	}
	return n, err
}
