package reverse

import (
	"bufio"
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/meshcon/meshcon/pkg/relay"
)

// flushTimeout lets the last bytes of finished requests leave.
const flushTimeout = 500 * time.Millisecond

// Serve runs server on l until ctx ends, and then resets the connections that are in mid-request.
// The server would close them, and to an HTTP/1.0 caller a close is the end of the body.
// After the server's Shutdown, requests under way may still finish until then.
// Serve sets the server's BaseContext and ConnState.
func Serve(ctx context.Context, server *http.Server, l net.Listener) error {
	requests, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	busy := busyConns{conns: map[net.Conn]struct{}{}}
	server.BaseContext = func(net.Listener) context.Context { return requests }
	server.ConnState = busy.note
	defer server.Close()
	defer busy.reset()

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(l) }()
	select {
	case err := <-failed:
		if ctx.Err() == nil && !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		<-ctx.Done()
	case <-ctx.Done():
	}
	flush, cancelFlush := context.WithTimeout(requests, flushTimeout)
	defer cancelFlush()
	if err := server.Shutdown(flush); !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// busyConns are the connections of a server that have a request under way.
type busyConns struct {
	mu    sync.Mutex
	conns map[net.Conn]struct{}
}

func (b *busyConns) note(conn net.Conn, state http.ConnState) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if state == http.StateActive {
		b.conns[conn] = struct{}{}
	} else {
		delete(b.conns, conn)
	}
}

func (b *busyConns) reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for conn := range b.conns {
		relay.Reset(conn)
	}
}

// hijack takes over an HTTP/1 caller's connection, and returns what the server had read ahead.
func hijack(w http.ResponseWriter) (conn net.Conn, early []byte, err error) {
	var buffered *bufio.ReadWriter
	if conn, buffered, err = http.NewResponseController(w).Hijack(); err != nil {
		return nil, nil, err
	}
	early, _ = buffered.Peek(buffered.Reader.Buffered()) // cannot fail: it is there
	return conn, early, nil
}
