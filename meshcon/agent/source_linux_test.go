package agent_test

import (
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/meshcon/meshcon/meshcon/agent"
	"github.com/meshcon/meshcon/meshcon/agent/internal/fake"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

const loopbackWarning = "level=WARN msg=\"the app sees callers from the cluster as local"

// tellSource answers with the address that a connection came from.
func tellSource(conn net.Conn) {
	_, _ = io.Copy(io.Discard, conn)
	_, _ = io.WriteString(conn, conn.RemoteAddr().(*net.TCPAddr).IP.String())
}

func TestTheDefaultSourceIsWarnedOfOnceAndOnlyForACaller(t *testing.T) {
	t.Parallel()
	r := newRig(t, agent.Config{Ports: []agent.Port{{Name: "http", Addr: fake.Serve(t, tellSource)}}}).start()
	r.waitState("readiness", ready)
	for calls := range 3 {
		if got := r.log.Count(loopbackWarning); got != min(calls, 1) {
			t.Errorf("%d warnings after %d calls", got, calls)
		}
		exchange(t, must(r.call("http")), "", "127.0.0.1")
	}
}

func TestCallsAndProbesComeFromTheChosenAddress(t *testing.T) {
	t.Parallel()
	probed := make(chan string, 100)
	health := fake.Serve(t, func(conn net.Conn) { probed <- conn.RemoteAddr().String() })
	_, port, _ := net.SplitHostPort(fake.Serve(t, tellSource))
	r := newRig(t, agent.Config{DialFrom: notLocal, Probe: "tcp://" + health, Ports: []agent.Port{
		{Name: "name", Addr: "localhost:" + port}, {Name: "empty", Addr: ":" + port}, {Name: "any", Addr: "0.0.0.0:" + port},
		{Name: "mapped", Addr: "[::ffff:127.0.0.1]:" + port},
	}}).start()
	for _, name := range []string{"name", "empty", "any", "mapped"} {
		exchange(t, must(r.call(name)), "", "127.0.0.6")
	}
	if from := <-probed; !strings.HasPrefix(from, "127.0.0.6:") || r.log.Count(loopbackWarning) > 0 {
		t.Errorf("the probe came from %s, or there was a warning", from)
	}
}

func TestAChosenAddressNeverFallsBackToAnother(t *testing.T) {
	t.Parallel()
	onlyIPv6 := must(net.Listen("tcp", "[::1]:0"))
	defer onlyIPv6.Close()
	_, port, _ := net.SplitHostPort(onlyIPv6.Addr().String())
	for from, want := range map[netip.Addr]string{notLocal: "refused", netip.MustParseAddr("192.0.2.77"): "not an address of this machine"} {
		r := newRig(t, agent.Config{DialFrom: from, Ports: []agent.Port{{Name: "http", Addr: "localhost:" + port}}}).start()
		_, err := r.call("http")
		wantError(t, err, want)
		r.waitState("the verdict", func(s tunnel.State) bool { return strings.Contains(s.Reason, want) })
	}
}
