package faults

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/wan"
)

// link puts a link before addr, on which sockets start with CUBIC.
func (w *world) link(addr string, settings wan.Settings) netip.AddrPort {
	w.t.Helper()
	settings.BitsPerSecond, settings.Queue = 100e6, 50*time.Millisecond
	link, err := wan.Open(netip.MustParseAddrPort(addr), settings)
	w.Must(err)
	w.t.Cleanup(link.Close)
	return link.Addr
}

// wantCongestion checks the algorithm of the sockets that ss finds with a filter.
func (w *world) wantCongestion(end, want, filter string) {
	w.t.Helper()
	sockets := w.Command("ss", "-HtinO", "state", "established", filter).Output()
	if sockets == "" {
		w.t.Fatalf("the %s has no socket", end)
	}
	for socket := range strings.Lines(sockets) {
		if !slices.Contains(strings.Fields(socket), want) {
			w.t.Errorf("the %s does not use %s: %s", end, want, socket)
		}
	}
}

func TestBothEndsOfALongTunnelAskForBBR(t *testing.T) {
	w := newWorld(t, 1, withWebSocket)
	allowed, err := os.ReadFile("/proc/sys/net/ipv4/tcp_allowed_congestion_control")
	w.Must(err)
	granted := "bbr"
	if !strings.Contains(string(allowed), granted) {
		t.Log("this kernel does not grant BBR, so the test shows only that asking does no harm")
		granted = "cubic"
	}
	r, long := w.replicas[0], wan.Settings{RoundTrip: 10 * time.Millisecond}
	connect := func(w *world, gateway *lab.Gateway, env []string, args ...string) {
		agent := gateway.NewAgent(w.Node(), w.shop, "hello", args...)
		agent.Env = append(agent.Env, env...)
		agent.Start()
		agent.WaitReady()
	}
	wantBoth := func(w *world, link netip.AddrPort, agent, replica string) {
		w.wantCongestion("agent", agent, fmt.Sprint("dst ", link))
		w.wantCongestion("replica", replica, fmt.Sprintf("dst %s sport = :%d", link.Addr(), link.Port()))
	}

	w.run("tcp", func(w *world) {
		link := w.link(r.Addr(), long)
		connect(w, w.gateway, nil, "--gateway", link.String())
		wantBoth(w, link, granted, granted)
	})
	w.run("WebSocket", func(w *world) {
		link := w.link(r.Pod.Addr(webSocketPort), long)
		connect(w, w.gateway, nil, "--gateway", "ws://"+link.String())
		wantBoth(w, link, granted, granted)
	})
	w.run("through a proxy", func(w *world) {
		host := w.PodHost()
		host.Command("tinyproxy", "-d", "-c", w.File("tinyproxy.conf", fmt.Sprintf("Listen %s\nPort 3128\nTimeout 600\n", host.IP))).Start()
		link := w.link(host.Addr(3128), long)
		connect(w, w.gateway, []string{"HTTPS_PROXY=http://" + link.String()})
		w.wantCongestion("agent", granted, fmt.Sprint("dst ", link))
	})
	w.run("a refusal does no harm", func(w *world) {
		link := w.link(r.Addr(), wan.Settings{RoundTrip: long.RoundTrip, Locked: true})
		connect(w, w.gateway, nil, "--gateway", link.String())
		wantBoth(w, link, "cubic", "cubic")
	})
	w.run("not on loopback", func(w *world) {
		near := w.gateway.StartReplica()
		route := w.Command("ip", "route", "add", "local", near.Pod.IP.String(), "dev", "lo", "congctl", "cubic")
		route.Privileged = true
		route.Output()
		connect(w, w.gateway, nil, "--gateway", near.Addr())
		w.wantCongestion("agent", "cubic", "dst "+near.Addr())
	})
	w.run("not when turned off", func(w *world) {
		w.shop = w.Namespace("shop")
		w.Workload(w.shop, "hello", helloSpec)
		gateway := w.Gateway(lab.GatewayOptions{Watch: []string{w.shop}, Values: []string{"bbr=false"}})
		link := w.link(gateway.StartReplica().Addr(), long)
		connect(w, gateway, nil, "--gateway", link.String(), "--no-bbr")
		wantBoth(w, link, "cubic", "cubic")
	})
}
