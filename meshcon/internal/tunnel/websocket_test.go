package tunnel

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
)

// webSocketPair returns our end of a WebSocket, and the peer's.
func webSocketPair(t *testing.T) (net.Conn, *websocket.Conn) {
	t.Helper()
	accepted := make(chan *websocket.Conn, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		peer, _ := websocket.Accept(w, r, nil) // the dial reports a failure
		accepted <- peer
	}))
	t.Cleanup(server.Close)
	socket, err := net.Dial("tcp", server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return socket, nil }}
	ws, _, err := websocket.Dial(t.Context(), server.URL, &websocket.DialOptions{HTTPClient: &http.Client{Transport: transport}}) //nolint:bodyclose // Dial closes it
	if err != nil {
		t.Fatal(err)
	}
	ours, peer := OverWebSocket(ws, socket), <-accepted
	t.Cleanup(func() { _, _ = ours.Close(), peer.CloseNow() })
	return ours, peer
}

func TestAWebSocketIsReadAsOneStreamHoweverAHopFramesIt(t *testing.T) {
	ours, peer := webSocketPair(t)
	sent := make([]byte, 1<<20)
	rand.Read(sent)
	go func() {
		// A failure here shows as bytes that are missing.
		ctx := peer.CloseRead(t.Context())
		_ = peer.Write(ctx, websocket.MessageBinary, nil)
		_ = peer.Write(ctx, websocket.MessageBinary, sent[:1])
		_ = peer.Ping(ctx)
		if fragments, err := peer.Writer(ctx, websocket.MessageBinary); err == nil {
			_, _ = fragments.Write(sent[1:100])
			_, _ = fragments.Write(sent[100:])
			_ = fragments.Close()
		}
		_ = peer.Close(websocket.StatusGoingAway, "")
	}()
	if got, err := io.ReadAll(ours); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d of %d bytes, or the wrong ones: %v", len(got), len(sent), err)
	}
}

func TestTextInAWebSocketIsAnError(t *testing.T) {
	ours, peer := webSocketPair(t)
	if err := peer.Write(t.Context(), websocket.MessageText, []byte("hello")); err != nil {
		t.Fatal(err)
	}
	if n, err := ours.Read(make([]byte, 5)); n != 0 || err == nil || !strings.Contains(err.Error(), "text") {
		t.Errorf("got %d bytes and %v", n, err)
	}
}

func TestAWriteToAWebSocketThatNobodyReadsCanBeEnded(t *testing.T) {
	for want, end := range map[error]func(net.Conn) error{
		os.ErrDeadlineExceeded: func(c net.Conn) error { return c.SetWriteDeadline(time.Now()) },
		net.ErrClosed:          net.Conn.Close,
	} {
		ours, _ := webSocketPair(t)
		time.AfterFunc(50*time.Millisecond, func() { _ = end(ours) })
		if _, err := ours.Write(make([]byte, 64<<20)); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}
