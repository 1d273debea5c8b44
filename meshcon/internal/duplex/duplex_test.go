package duplex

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
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/net/nettest"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// An exchange is a connection through a real HTTP/2 request.
type exchange struct {
	caller, app *Conn
	cancel      context.CancelFunc
	over        chan struct{} // the handler has returned
	stop        func()
}

func open(t *testing.T, framed bool) *exchange {
	t.Helper()
	e := &exchange{over: make(chan struct{})}
	var client, server *Conn
	e.caller, client = Pipe()
	e.app, server = Pipe()
	web := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer close(e.over)
		server.Answer(w, r)
	}))
	web.Config.Protocols = new(http.Protocols)
	web.Config.Protocols.SetUnencryptedHTTP2(true)
	web.Start()
	transport := &http.Transport{Protocols: web.Config.Protocols}

	ctx, cancel := context.WithCancel(t.Context())
	e.cancel, e.stop = cancel, func() {
		e.caller.Reset()
		e.app.Reset()
		cancel()
		web.CloseClientConnections()
		web.Close()
	}
	t.Cleanup(e.stop)
	body, upload := io.Pipe()
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, web.URL, body)
	if framed {
		req.Header.Set(HeaderFraming, Framing)
	}
	resp, err := transport.RoundTrip(req) //nolint:bodyclose // Call closes it
	if err != nil || Framed(resp.Header) != framed {
		t.Fatalf("the answer is %v, %v", resp, err)
	}
	go client.Call(resp, upload)
	return e
}

func (e *exchange) awaitEnd(t *testing.T) {
	t.Helper()
	select {
	case <-e.over:
	case <-time.After(30 * time.Second):
		t.Fatal("the request is still open")
	}
}

// transfer sends a mebibyte and a half-close, and checks that both arrive.
func transfer(t *testing.T, from, to *Conn) {
	t.Helper()
	sent := make([]byte, 1<<20)
	rand.Read(sent)
	go func() {
		_, _ = from.Write(sent)
		_ = from.CloseWrite()
	}()
	if got, err := io.ReadAll(to); err != nil || !bytes.Equal(got, sent) {
		t.Fatalf("got %d of %d bytes, and %v", len(got), len(sent), err)
	}
}

func TestAnExchangeIsANetConn(t *testing.T) {
	nettest.TestConn(t, func() (a, b net.Conn, stop func(), err error) {
		e := open(t, true)
		return e.caller, e.app, e.stop, nil
	})
}

func TestTheCallersHalfClosePasses(t *testing.T) {
	for _, framed := range []bool{true, false} {
		e := open(t, framed)
		transfer(t, e.caller, e.app)
		transfer(t, e.app, e.caller)
		e.app.Close()
		e.awaitEnd(t)
	}
}

func TestTheAppsHalfClosePassesInRecords(t *testing.T) {
	e := open(t, true)
	transfer(t, e.app, e.caller)
	transfer(t, e.caller, e.app)
	e.caller.Close()
	e.app.Close()
	e.awaitEnd(t)
}

// Cloud Run takes the CPU away when the answer ends. What the app's end has read by then, but not passed on, would be stuck.
func TestTheAnswerLastsUntilTheAppsEndIsDoneWithTheRequest(t *testing.T) {
	for name, c := range map[string]struct {
		end  string
		then func(app *Conn)
		took time.Duration
	}{
		"the caller closes":        {"\x01\x00\x00\x00", func(app *Conn) { app.Close() }, lastWords / 2},
		"the caller resets":        {"\x02\x00\x00\x00", (*Conn).Reset, lastWords / 2},
		"the app's end never does": {"\x01\x00\x00\x00", func(*Conn) {}, handoffTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				app, server := Pipe()
				req := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader("\x00\x00\x00\x04last"+c.end))
				req.Header.Set(HeaderFraming, Framing)
				go func() {
					_ = app.CloseWrite()
					synctest.Wait()
					if got, _ := io.ReadAll(app); string(got) != "last" {
						t.Errorf("the app's end read %q", got)
					}
					time.Sleep(lastWords / 2)
					c.then(app)
				}()
				began := time.Now()
				server.Answer(httptest.NewRecorder(), req)
				if took := time.Since(began); took != c.took {
					t.Errorf("the answer ended after %v, want %v", took, c.took)
				}
				time.Sleep(lastWords)
			})
		})
	}
}

func TestTheAppsCloseEndsARawExchange(t *testing.T) {
	e := open(t, false)
	transfer(t, e.app, e.caller)
	e.awaitEnd(t)
	if _, err := io.ReadAll(e.app); err == nil {
		t.Error("the app read a clean end that the caller never sent")
	}
}

func TestAResetIsNeverACleanEnd(t *testing.T) {
	for _, framed := range []bool{true, false} {
		for name, run := range map[string]func(*exchange) []*Conn{
			"the caller's":    func(e *exchange) []*Conn { e.caller.Reset(); return []*Conn{e.app} },
			"the app's":       func(e *exchange) []*Conn { e.app.Reset(); return []*Conn{e.caller} },
			"a cut in flight": func(e *exchange) []*Conn { e.cancel(); return []*Conn{e.caller, e.app} },
		} {
			e := open(t, framed)
			for _, reader := range run(e) {
				_ = reader.SetDeadline(time.Now().Add(30 * time.Second))
				if _, err := io.ReadAll(reader); err == nil || errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded) {
					t.Errorf("framed %v: %s was read as %v", framed, name, err)
				}
			}
			e.awaitEnd(t)
		}
	}
}

func TestAResetEndsAnExchangeThatNobodyReads(t *testing.T) {
	e := open(t, true)
	for _, conn := range []*Conn{e.caller, e.app} {
		_ = conn.SetWriteDeadline(time.Now().Add(300 * time.Millisecond))
		if _, err := io.Copy(conn, rand.Reader); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal(err)
		}
	}
	e.caller.Reset()
	e.awaitEnd(t)
}

func TestAudienceDropsOnlyCloudRunsTag(t *testing.T) {
	for host, want := range map[string]string{
		"Hello-1.us-central1.run.app:443":      "https://hello-1.us-central1.run.app",
		"canary---hello-1.us-central1.run.app": "https://hello-1.us-central1.run.app",
		"mine---theirs.example.com":            "https://mine---theirs.example.com",
		"localhost:8443":                       "https://localhost:8443",
	} {
		if got := Audience(host); got != want {
			t.Errorf("%s: got %s, want %s", host, got, want)
		}
	}
}

func TestTheMeshPortHasCloudRunMeshsName(t *testing.T) {
	for port, path := range map[string]string{"http": "/_hbone/http", tunnel.MeshAuthority: "/_hbone/15003"} {
		if got, ok := Authority(path); Path(port) != path || got != port || !ok {
			t.Errorf("%s is at %s, and %s leads to %s", port, Path(port), path, got)
		}
	}
}

// FuzzRecords holds the reader to a model: the data before the first fault
// arrives, and the end is clean only after a FIN.
func FuzzRecords(f *testing.F) {
	for _, seed := range []string{"", "\x00\x00\x00\x02hi\x01\x00\x00\x00", "\x00\x00\x00\x05hi", "\x02\x00\x00\x00", "\x01\x00\x00\x00\x00\x00\x00\x01x", "<html>"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var want []byte
		rest := body
		for len(rest) >= 4 && rest[0] == 0 {
			size := min(int(rest[1])<<16|int(rest[2])<<8|int(rest[3]), len(rest)-4)
			want, rest = append(want, rest[4:4+size]...), rest[4+size:]
		}
		clean := bytes.HasPrefix(rest, []byte{1, 0, 0, 0})

		near, far := Pipe()
		ended := make(chan error, 1)
		go func() {
			err := far.receiveRecords(bytes.NewReader(body))
			far.Reset()
			ended <- err
		}()
		got, err := io.ReadAll(near)
		if !bytes.Equal(got, want) || (err == nil) != clean {
			t.Errorf("got %q and %v, want %q and clean %v", got, err, want, clean)
		}
		if err := <-ended; (err == nil) != (clean && len(rest) == 4) {
			t.Errorf("the body ended with %v", err)
		}
	})
}
