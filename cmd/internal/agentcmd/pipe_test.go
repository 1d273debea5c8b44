package agentcmd

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/meshcon/meshcon/pkg/relay"
)

// pipeTo pipes in to a Service on loopback, and waits for both to end.
func pipeTo(ctx context.Context, t *testing.T, in io.Reader, service func(*net.TCPConn)) (string, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	conn, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan struct{})
	defer func() { <-done }()
	go func() {
		defer close(done)
		if accepted, err := l.Accept(); err == nil {
			defer accepted.Close()
			service(accepted.(*net.TCPConn))
		}
	}()
	var out strings.Builder
	err = pipe(ctx, conn, in, &out)
	return out.String(), err
}

// terminal is input that never ends.
func terminal(t *testing.T) io.Reader {
	r, w := io.Pipe()
	t.Cleanup(func() { w.Close() })
	return r
}

func TestTheEndOfInputIsAHalfClose(t *testing.T) {
	out, err := pipeTo(t.Context(), t, strings.NewReader("ping"), func(conn *net.TCPConn) {
		all, _ := io.ReadAll(conn)
		_, _ = conn.Write(all)
	})
	if out != "ping" || err != nil {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestAServiceThatHalfClosesFirstGetsAllTheInput(t *testing.T) {
	const size = 16 << 20
	var got int64
	_, err := pipeTo(t.Context(), t, strings.NewReader(strings.Repeat("x", size)), func(conn *net.TCPConn) {
		_ = conn.CloseWrite()
		got, _ = io.Copy(io.Discard, conn)
	})
	if got != size || err != nil {
		t.Errorf("%d of %d bytes arrived: %v", got, size, err)
	}
}

func TestSilentInputIsNotWaitedFor(t *testing.T) {
	if out, err := pipeTo(t.Context(), t, terminal(t), func(conn *net.TCPConn) { _, _ = io.WriteString(conn, "bye") }); out != "bye" || err != nil {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestAFailureOnOneSideIsAFailureOnTheOther(t *testing.T) {
	if _, err := pipeTo(t.Context(), t, terminal(t), func(conn *net.TCPConn) { relay.Reset(conn) }); err == nil {
		t.Error("a reset looked like a clean end")
	}
	wantReset := func(conn *net.TCPConn) {
		if _, err := io.ReadAll(conn); err == nil {
			t.Error("cut input looked complete")
		}
	}
	if _, err := pipeTo(t.Context(), t, iotest.ErrReader(io.ErrNoProgress), wantReset); !errors.Is(err, io.ErrNoProgress) {
		t.Errorf("broken input: %v", err)
	}
	interrupted, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := pipeTo(interrupted, t, terminal(t), wantReset); err != nil {
		t.Errorf("an interruption: %v", err)
	}
}

func TestInputThatWasNotDeliveredIsNoCleanEnd(t *testing.T) {
	if _, err := pipeTo(t.Context(), t, rand.Reader, func(conn *net.TCPConn) {
		_ = conn.CloseWrite()
		_, _ = io.CopyN(io.Discard, conn, 32<<20)
		relay.Reset(conn)
	}); err == nil {
		t.Error("a reset after the Service's half-close looked clean")
	}
	_, _ = pipeTo(t.Context(), t, io.MultiReader(strings.NewReader("half"), terminal(t)), func(conn *net.TCPConn) {
		_ = conn.CloseWrite()
		if _, err := io.ReadAll(conn); err == nil {
			t.Error("input that was given up looked complete")
		}
	})
}

func TestOutputThatNobodyReadsDoesNotOutlastAnInterruption(t *testing.T) {
	conn, service := net.Pipe()
	unread, out := io.Pipe()
	defer unread.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	go func() {
		_, _ = io.WriteString(service, "data")
		interrupt()
	}()
	if err := pipe(ctx, conn, terminal(t), out); err != nil {
		t.Errorf("got %v", err)
	}
}
