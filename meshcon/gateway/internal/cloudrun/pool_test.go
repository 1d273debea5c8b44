package cloudrun

import (
	"context"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/duplex"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

func TestFlushWaitsForARequestThatOutlivesItsCaller(t *testing.T) {
	release, received := make(chan struct{}), make(chan string, 1)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		app, far := duplex.Pipe()
		go func() {
			defer app.Close()
			_ = app.CloseWrite()
			<-release
			got, _ := io.ReadAll(app)
			received <- string(got)
		}()
		far.Answer(w, r)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	service := newService(serviceConfig{
		host: hostOf(server.URL), roots: roots, idle: time.Minute, stalls: newStalls(1 << 30), note: func(*outcome) {},
		token: func(context.Context) (string, error) { return "token", nil },
	})
	defer service.close()

	caller, far := duplex.Pipe()
	if err := (tunnelLink{service}).connect(t.Context(), tunnel.Inbound{Port: tunnel.Port{Name: "tcp"}}, far); err != nil {
		t.Fatal(err)
	}
	if _, err := io.WriteString(caller, "last"); errors.Join(err, caller.Close()) != nil {
		t.Fatal(err)
	}
	time.AfterFunc(5*flushPoll, func() { close(release) })
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	(&Services{entries: map[discovery.Key]*entry{{}: {service: service}}}).Flush(ctx)
	if len(received) == 0 || <-received != "last" || ctx.Err() != nil {
		t.Errorf("Flush did not end with the request (%v)", ctx.Err())
	}
}

func TestAConnectionIsClosedWhenIdleAndWithItsService(t *testing.T) {
	closed := make(chan struct{}, 10)
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.EnableHTTP2 = true
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			closed <- struct{}{}
		}
	}
	server.StartTLS()
	defer server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())

	call := func(p *pool, then func()) {
		t.Helper()
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
		resp, err := p.RoundTrip(req)
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
		then()
		select {
		case <-closed:
		case <-time.After(30 * time.Second):
			t.Fatal("the connection is still open")
		}
	}
	life, end := context.WithCancel(t.Context())
	defer end()
	idling := newPool(life, hostOf(server.URL), roots)
	idling.transport.IdleConnTimeout = 300 * time.Millisecond
	call(idling, func() {})
	call(idling, func() {})
	call(newPool(life, hostOf(server.URL), roots), end)
}
