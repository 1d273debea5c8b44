package h2

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/hbone"
	"github.com/meshcon/meshcon/pkg/relay"
)

// openBoth returns both ends of a stream in a new tunnel.
func openBoth(t *testing.T, req tunnel.Request) (opened, accepted tunnel.Stream) {
	t.Helper()
	near, far := net.Pipe()
	streams := make(chan tunnel.Stream, 1)
	agent, replica := Client(near, Config{Accept: tunnel.Stream.Reset}), Server(far, Config{Accept: func(s tunnel.Stream) { streams <- s }})
	t.Cleanup(func() {
		agent.Close()
		replica.Close()
	})
	opened, err := agent.Open(req)
	if err != nil {
		t.Fatal(err)
	}
	return opened, <-streams
}

func TestARefusalArrivesWithItsReasonAndMessage(t *testing.T) {
	opened, accepted := openBoth(t, tunnel.Request{Authority: "db:80"})
	accepted.Refuse(&refusal.Error{Reason: refusal.Forbidden, Message: "add it to spec.egress", Private: "for the owner"})
	want := refusal.Error{Reason: refusal.Forbidden, Message: "add it to spec.egress"}
	if got := refusal.As(opened.Await(t.Context())); got == nil || *got != want {
		t.Errorf("got %+v", got)
	}
}

func TestTargetsAndPortsArriveAsTheyWereSent(t *testing.T) {
	for _, target := range []tunnel.Target{
		{Name: "DB.shop.", Port: 5432},
		{Name: "statsd", Port: 8125, Protocol: tunnel.UDP},
		{Addr: netip.MustParseAddr("fd00::1"), Port: 80},
	} {
		_, accepted := openBoth(t, target.Request())
		if got, refused := tunnel.TargetIn(accepted.Request()); got != target || refused != nil {
			t.Errorf("%+v arrived as %+v, %v", target, got, refused)
		}
	}
	for _, port := range []tunnel.Port{{Name: "http"}, {Name: "dns", Protocol: tunnel.UDP}, {Name: "http", Mesh: true}, tunnel.HBONEPort} {
		in := tunnel.Inbound{Port: port, Caller: tunnel.Caller{Addr: netip.MustParseAddrPort("10.0.0.1:40000"), Pod: "shop/web", Workload: "ci/job"}}
		_, accepted := openBoth(t, in.Request())
		if got := tunnel.ParseInbound(accepted.Request()); got != in {
			t.Errorf("%+v arrived as %+v", in, got)
		}
	}
}

// shouting changes what is read from a stream.
type shouting struct{ tunnel.Stream }

func (s shouting) Read(p []byte) (int, error) {
	n, err := s.Stream.Read(p)
	copy(p, bytes.ToUpper(p[:n]))
	return n, err
}

func TestAStreamKeepsTheFastPathAndItsWrapperKeepsItsRead(t *testing.T) {
	opened, accepted := openBoth(t, tunnel.Request{Authority: "db:80"})
	if _, fast := accepted.(interface {
		Deliver(hbone.Sink)
		AwaitRoom() int
	}); !fast {
		t.Error("package relay would have to read this stream")
	}

	if err := accepted.Accept(nil); err != nil {
		t.Fatal(err)
	}
	backend, app := net.Pipe()
	defer app.Close()
	go relay.Join(t.Context(), shouting{accepted}, backend, nil)
	_, _ = io.WriteString(opened, "ping")
	_ = opened.CloseWrite()
	if got, err := io.ReadAll(app); string(got) != "PING" || err != nil {
		t.Errorf("the app read %q, %v", got, err)
	}
}

func FuzzStreamHeaders(f *testing.F) {
	f.Add("10.0.0.1:40000", "forbidden", "add it to spec.egress")
	f.Add("[fe80::1%\n]:1", "new_reason", "\x1b[2J\xff")
	f.Fuzz(func(t *testing.T, caller, reason, message string) {
		header := hbone.Header{{Name: "meshcon-caller", Value: caller}, {Name: "meshcon-reason", Value: reason}, {Name: "meshcon-message", Value: message}}
		in := tunnel.ParseInbound(hbone.Request{Authority: "http", Header: header})
		if again := tunnel.ParseInbound(in.Request()); again != in {
			t.Errorf("%+v became %+v", in, again)
		}
		refused := refusalOf(&hbone.RefusedError{Status: http.StatusForbidden, Header: header})
		text := refused.Error()
		if refused.Reason.Known() != refused.Reason || text == "" || utf8.RuneCountInString(text) > refusal.MaxText || strings.ContainsFunc(text, unicode.IsControl) {
			t.Errorf("%q, %q is unfit for a metric and a terminal", refused.Reason, text)
		}
	})
}
