package app

import (
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/datagram"
)

func TestDatagramsComeFromTheChosenAddress(t *testing.T) {
	server, err := net.ListenPacket("udp", ":0")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	_, port, _ := net.SplitHostPort(server.LocalAddr().String())
	dialer := Dialer{Source: netip.MustParseAddr("127.0.0.6")}
	flow, err := dialer.DialUDP(t.Context(), datagram.NewTable(func(datagram.Drop) {}), "localhost:"+port)
	if err != nil {
		t.Fatal(err)
	}
	defer flow.Close()
	_, _ = flow.Write([]byte{0, 2, 0, 'x'}) // a datagram capsule
	_ = server.SetDeadline(time.Now().Add(10 * time.Second))
	if _, from, err := server.ReadFrom(make([]byte, 10)); err != nil || !strings.HasPrefix(from.String(), "127.0.0.6:") {
		t.Errorf("it came from %v (%v)", from, err)
	}
}

func TestWhichTargetsASourceAppliesTo(t *testing.T) {
	for pair, want := range map[string]string{
		"127.0.0.6 127.0.1.1": "yes", "127.0.0.6 10.0.0.9": "no", "127.0.0.6 fd00::9": "no", "127.0.0.6 ::1": "error", "127.0.0.6 ::": "error",
		"::1 127.0.0.1": "error", "10.0.0.5 127.0.0.1": "yes", "10.0.0.5 10.0.0.9": "yes", "10.0.0.5 ::1": "error",
	} {
		source, target, _ := strings.Cut(pair, " ")
		applies, err := sourceApplies(netip.MustParseAddr(source), netip.MustParseAddr(target))
		if applies != (want == "yes") || (err != nil) != (want == "error") {
			t.Errorf("%s: got %v, %v", pair, applies, err)
		}
	}
}
