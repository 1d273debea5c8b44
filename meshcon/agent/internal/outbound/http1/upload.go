package http1

import (
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// An upload sends a request while its response is read, since a server may answer before it has read the body.
// If the server stops taking the body, the rest is read and dropped: many clients read nothing until they have sent it all.
type upload struct {
	client  *client
	backend net.Conn
	// sent is closed when the body has ended or broken off. After that, cut says which.
	sent chan struct{}
	cut  error
	// left is true if the client hung up, or broke off its body.
	left atomic.Bool
	// answered is true once nothing but the upload keeps the exchange open.
	answered atomic.Bool
	done     chan struct{}

	mu      sync.Mutex // held during a write
	refused error      // why the backend takes no more
	giveUp  time.Time  // when to stop dropping
}

func startUpload(c *client, b *backend, r *request) *upload {
	u := &upload{client: c, backend: b.Conn, sent: make(chan struct{}), done: make(chan struct{})}
	go func() {
		defer close(u.done)
		u.cut = body{in: c.in, framing: r.framing()}.send(u, r.head(b.via), r.framing())
		close(u.sent)
		err := u.cut
		if err == nil {
			_, err = c.in.Peek(1)
		}
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			u.left.Store(true)
			_ = b.SetReadDeadline(expired) // nobody waits for the response
		}
	}()
	return u
}

func (u *upload) Write(p []byte) (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.refused == nil {
		if _, u.refused = u.backend.Write(p); u.refused != nil {
			u.giveUp = time.Now().Add(maxLinger)
		}
	} else if time.Now().After(u.giveUp) {
		return 0, u.refused
	}
	if u.answered.Load() {
		u.allowGrace()
	}
	return len(p), nil
}

func (u *upload) allowGrace() {
	deadline := time.Now().Add(uploadGrace)
	_ = u.client.SetReadDeadline(deadline)
	_ = u.backend.SetWriteDeadline(deadline)
}

// reset returns an error if the server has reset the connection. A socket reports
// that only once, so after a write has met it, a read finds what looks like a clean end.
func (u *upload) reset() error {
	_ = u.backend.SetWriteDeadline(time.Now().Add(uploadGrace))
	u.mu.Lock()
	defer u.mu.Unlock()
	if errors.Is(u.refused, syscall.ECONNRESET) {
		return u.refused
	}
	return nil
}

// finish lets the body go on for as long as it moves, and reports whether it was all read, and all delivered.
func (u *upload) finish() (read, delivered bool) {
	u.answered.Store(true)
	u.allowGrace()
	<-u.sent
	_ = u.client.SetReadDeadline(expired)
	<-u.done
	_ = u.client.SetReadDeadline(time.Time{})
	return u.cut == nil, u.cut == nil && u.refused == nil
}
