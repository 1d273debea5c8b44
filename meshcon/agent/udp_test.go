package agent_test

import (
	"bytes"
	"io"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/agent"
	"github.com/meshcon/meshcon/meshcon/agent/internal/fake"
	"github.com/meshcon/meshcon/meshcon/internal/datagram"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

func portOf(addr string) string { return addr[strings.LastIndex(addr, ":")+1:] }

// echoUDP serves until the test ends, and returns its port.
func echoUDP(t *testing.T, addr string) string {
	conn := must(net.ListenPacket("udp", addr))
	t.Cleanup(func() { conn.Close() })
	go func() {
		buffer := make([]byte, 1<<16)
		for n, from, err := conn.ReadFrom(buffer); err == nil; n, from, err = conn.ReadFrom(buffer) {
			_, _ = conn.WriteTo(buffer[:n], from)
		}
	}()
	return portOf(conn.LocalAddr().String())
}

func roundTrip(t *testing.T, addr string, size int) {
	t.Helper()
	conn := must(net.Dial("udp", addr))
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(time.Minute))
	sent, got := bytes.Repeat([]byte{'x'}, size), make([]byte, 1<<16)
	must(conn.Write(sent))
	if n, err := conn.Read(got); err != nil || !bytes.Equal(got[:n], sent) {
		t.Errorf("%d bytes to %s came back as %d, %v", size, addr, n, err)
	}
}

func TestForwardsOnLocalhostTakeBothFamiliesAndIdleFlowsDoNotHoldUpTheDrain(t *testing.T) {
	forward := []agent.Forward{{Addr: "localhost:0", Target: "db:53"}}
	r := newRig(t, agent.Config{Forwards: forward, UDPForwards: forward, DrainTimeout: time.Hour})
	r.replica.Features = tunnel.Features{tunnel.FeatureUDP}
	r.start()
	bound := regexp.MustCompile(`addr=\S+:(\d+) target=db:53`).FindAllStringSubmatch(r.log.String(), -1)
	for _, host := range []string{"127.0.0.1", "::1"} {
		exchange(t, must(net.Dial("tcp", net.JoinHostPort(host, bound[0][1]))), "ping", "ping")
		for _, size := range []int{0, 9000} {
			roundTrip(t, net.JoinHostPort(host, bound[1][1]), size)
		}
	}
	r.drain()
	if err := r.wait(); err != nil || strings.Contains(r.log.String(), "resetting") {
		t.Errorf("the drain ended with %v", err)
	}
}

func TestAPortOnLocalhostIsFoundInEitherFamily(t *testing.T) {
	for _, addr := range []string{"127.0.0.1:0", "[::1]:0"} {
		app := must(net.Listen("tcp", addr))
		defer app.Close()
		r := newRig(t, agent.Config{
			Ports:    []agent.Port{{Name: "http", Addr: "localhost:" + portOf(app.Addr().String())}},
			UDPPorts: []agent.Port{{Name: "dns", Addr: "localhost:" + echoUDP(t, addr)}},
		}).start()
		r.waitState("the probe to find the app at "+addr, ready)
		if hello := r.replica.Hellos()[0]; len(hello.Ports) != 1 || len(hello.UDPPorts) != 1 || hello.UDPPorts[0] != "dns" {
			t.Errorf("the hello lists %q and %q", hello.Ports, hello.UDPPorts)
		}

		flow := must(r.tunnel().Open(tunnel.Inbound{Port: tunnel.Port{Name: "dns", Protocol: tunnel.UDP}}.Request()))
		sent := datagram.AppendCapsule(datagram.AppendCapsule(nil, []byte("first")), nil)
		must(flow.Write(sent))
		flow.SetDeadline(time.Now().Add(time.Minute))
		got := make([]byte, len(sent))
		if _, err := io.ReadFull(flow, got); err != nil || !bytes.Equal(got, sent) {
			t.Errorf("from %s came %q, %v", addr, got, err)
		}
		flow.Reset()

		_, err := r.call("dns")
		wantError(t, err, `does not serve the port "dns"`)
	}
}

func TestAnOlderGatewayIsNamedAsWhyUDPFails(t *testing.T) {
	r := newRig(t, agent.Config{
		UDPPorts:    []agent.Port{{Name: "http", Addr: "localhost:1"}},
		UDPForwards: []agent.Forward{{Addr: "127.0.0.1:0", Target: "statsd:8125"}},
	}).start()
	sender := must(net.Dial("udp", r.bound("forwarding")))
	defer sender.Close()
	must(sender.Write(nil))
	fake.Eventually(t, "the port and the call to be explained", func() bool {
		return strings.Count(r.log.String(), "the gateway is too old for UDP: upgrade it") == 2
	})
	if calls := r.replica.Calls(); len(calls) > 0 || !strings.Contains(r.log.String(), "serves http/udp, but the RemoteWorkload declares http") {
		t.Errorf("the replica got %q", calls)
	}
}
