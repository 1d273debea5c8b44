package fleet

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/discovery/fixture"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
)

func TestOnlyTheLeasesOwnProcessAnswers(t *testing.T) {
	started := time.Now()
	as := func(started time.Time) http.HandlerFunc {
		f := &Fleet{Config: Config{Self: plan.Replica{Name: "gw"}}, started: started}
		return func(w http.ResponseWriter, _ *http.Request) { f.Identify(w.Header()) }
	}
	transport := newTransport(func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", to.String())
	})
	defer transport.CloseIdleConnections()
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		want    reply
	}{
		"that process":   {handler: as(started), want: answered},
		"the next one":   {handler: as(started.Add(time.Second)), want: refused},
		"a proxy's page": {handler: http.NotFound, want: unclear},
		"a starved one":  {handler: func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, want: unclear},
	} {
		server := httptest.NewServer(c.handler)
		p := process{id: processID("gw", started.Truncate(time.Microsecond)), addr: netip.MustParseAddrPort(server.Listener.Addr().String())}
		if got := ask(t.Context(), transport, p); got != c.want {
			t.Errorf("%s: got reply %d, want %d", name, got, c.want)
		}
		server.Close()
		if got := ask(t.Context(), transport, p); got != refused {
			t.Errorf("%s, once it has ended: got reply %d", name, got)
		}
	}
}

func TestOnlyAFailedDialSpeaksAgainstAReplica(t *testing.T) {
	for _, c := range []struct {
		op   string
		err  error
		want reply
	}{
		{"dial", os.ErrDeadlineExceeded, unreachable},
		{"dial", syscall.EHOSTUNREACH, unreachable},
		{"dial", syscall.EMFILE, unclear},
		{"dial", syscall.EADDRNOTAVAIL, unclear},
		{"read", syscall.ECONNRESET, unclear},
		{"read", os.ErrDeadlineExceeded, unclear},
	} {
		if got := replyIn(&net.OpError{Op: c.op, Err: c.err}); got != c.want {
			t.Errorf("%s: %v: got reply %d, want %d", c.op, c.err, got, c.want)
		}
	}
}

func TestAReplicaIsAskedOnlyWhereItCanAnswer(t *testing.T) {
	f := &Fleet{Config: Config{Self: plan.Replica{Name: "self", Addrs: fixture.Addrs("10.0.0.1")}}}
	for name, c := range map[string]struct {
		lease discovery.Replica
		want  netip.AddrPort
	}{
		"dual stack":       {discovery.Replica{Addrs: fixture.Addrs("fd00::2", "10.0.0.2"), HealthPort: 1}, netip.MustParseAddrPort("10.0.0.2:1")},
		"another family":   {lease: discovery.Replica{Addrs: fixture.Addrs("fd00::2"), HealthPort: 1}},
		"an older version": {lease: discovery.Replica{Addrs: fixture.Addrs("10.0.0.2")}},
	} {
		if got, ok := f.processOf(&c.lease); got.addr != c.want || ok != c.want.IsValid() {
			t.Errorf("%s: it is asked at %v", name, got.addr)
		}
	}
}
