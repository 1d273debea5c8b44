package capture

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/app"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// network returns all that a capture could leave behind. It leaves out link-local addresses, which the kernel adds in its own time.
func (m *machine) network() string {
	return m.asRoot("sh", "-ec", "ip -br link | cut -d' ' -f1; ip rule; ip -6 rule; ip route show table all | grep -v fe80; cat /etc/resolv.conf")
}

func (m *machine) address(name string) netip.Addr {
	m.w.t.Helper()
	addr, err := netip.ParseAddr(strings.TrimSpace(m.plain("dig", "+short", name).Output()))
	m.w.Must(err)
	return addr
}

func TestACapturedHost(t *testing.T) {
	w := newWorld(t)
	call := func(m *machine) *lab.Process { return m.plain(client, "call", "tcp", m.w.name("app")+":80") }
	each := func(name string, test func(*world, *machine)) {
		w.run(name, func(w *world) { test(w, w.newMachine()) })
	}

	for _, resolved := range []bool{false, true} {
		each(fmt.Sprint("works on after a kill, and is as it was after a stop, resolved=", resolved), func(w *world, m *machine) {
			if resolved {
				m.startResolved()
			}
			before := m.network()
			agent := m.captureHost("--route", m.router.String()+"/32")
			w.waitOutput(call(m), "app")
			cached := m.address(w.name("app"))

			agent.Kill()
			w.wantOutput(m.plain("curl", "-sS", "--max-time", "20", m.web), "outside")
			agent = m.captureHost()
			// Nothing has looked the name up in this run.
			w.wantOutput(m.plain(client, "call", "tcp", cached.String()+":80"), "app")
			w.wantOutput(call(m), "app")

			w.Must(lab.Is(agent.Stop(), 0))
			w.Eventually("the machine to be as it was", func() error { return lab.Is(m.network(), before) })
		})
	}

	each("mends what other programs undo", func(w *world, m *machine) {
		m.captureHost()
		for _, undo := range []string{"ip rule del priority 4963; ip rule del priority 4964", "ip link set meshcon0 down", "ip link del meshcon0"} {
			m.asRoot("sh", "-ec", undo)
			w.waitOutput(call(m), "app")
		}
		resolved := m.startResolved()
		w.waitOutput(m.plain("sh", "-c", "grep -o meshcon.internal /etc/resolv.conf"), "meshcon.internal")
		m.asRoot("sh", "-ec", `dbus-send --system --print-reply --dest=org.freedesktop.resolve1 /org/freedesktop/resolve1 \
			org.freedesktop.resolve1.Manager.RevertLink "int32:$(ip -o link show meshcon0 | cut -d: -f1)"`)
		w.waitOutput(m.plain("sh", "-c", "grep -o meshcon.internal /etc/resolv.conf"), "meshcon.internal")
		resolved.Stop()
		m.asRoot("rm", "-rf", "/run/systemd/resolve/netif")
		resolved.Start()
		w.waitOutput(call(m), "app")
	})

	each("still answers callers from a routed range", func(w *world, m *machine) {
		m.Nft("delete table inet firewall; delete table inet cluster")
		m.asRoot("sh", "-c", "echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter")
		server := m.ServeOn(app.Handler("sshd"), fmt.Sprint(m.Outside, ":2222"))
		m.captureHost("--route", pods)
		w.app.WaitApp(server.Addr, "sshd")
		w.waitOutput(call(m), "app")
	})

	each("keeps cluster names inside while it has no tunnel", func(w *world, m *machine) {
		m.hostAgent("--gateway", fmt.Sprint(m.router, ":", w.Port())).Start().WaitLog("capturing this machine")
		w.wantText(m.plain("dig", w.name("app")).Output(), "SERVFAIL")
		m.wantNeverAsked(w.name("app"))
		w.wantOutput(m.plain("curl", "-sS", m.web), "outside")
	})

	each("looks its gateway up outside, though that has a cluster name's form", func(w *world, m *machine) {
		m.startResolved()
		front := fmt.Sprint(w.Port())
		w.Node().ServeOn(lab.RelayTo(w.replica.Addr()), m.router.String()+":"+front)
		m.captureHost("--gateway", "docs."+w.shop+":"+front)
		w.waitOutput(call(m), "app")
	})

	each("warns if lookups pass it by", func(w *world, m *machine) {
		w.serveDNS(m.Host, "127.0.0.2:53", m.answer)
		m.write("/etc/resolv.conf", "nameserver 127.0.0.2\n")
		m.captureHost().WaitLog("lookups do not reach the agent")
	})

	each("chooses a range that the machine does not use", func(w *world, m *machine) {
		m.asRoot("ip", "route", "add", "198.18.0.0/17", "via", m.router.String(), "table", "7")
		w.wantFailure(m.hostAgent("--capture-range", "198.18.1.0/24").Process, "--capture-range 198.18.1.0/24 clashes", "198.18.0.0/17")
		for madeUp, flags := range map[string][]string{"198.18.128.0/18": nil, "100.80.0.0/24": {"--capture-range", "100.80.0.0/24"}} {
			agent := m.captureHost(flags...)
			w.waitOutput(call(m), "app")
			w.Must(lab.Is(netip.MustParsePrefix(madeUp).Contains(m.address(w.name("app"))), true))
			agent.Stop()
		}
	})

	each("says what to do without the privilege, or beside another agent", func(w *world, m *machine) {
		p := m.hostAgent().Process
		p.Privileged = false
		w.wantFailure(p, "CAP_NET_ADMIN", "--capture command")
		m.captureHost()
		w.wantFailure(m.hostAgent().Process, "another agent captures this machine")
		w.waitOutput(call(m), "app")
		w.wantOutput(m.wrapped()(client, "call", "tcp", w.name("app")+":80"), "app")
	})

	each("counts what it drops of a flood, and works on", func(w *world, m *machine) {
		agent := m.captureHost()
		w.waitOutput(call(m), "app")
		m.plain("python3", "-c", `import os, socket, sys
router, service, namespace = sys.argv[1], socket.gethostbyname(sys.argv[2]), sys.argv[3].encode()
dns = socket.socket(type=socket.SOCK_DGRAM)
for i in range(3000):
    dns.sendto(os.urandom(i % 40), (router, 53))
    dns.sendto(b"\0\0\1\0\0\1\0\0\0\0\0\0\5n%04d%c%s\0\0\1\0\1" % (i, len(namespace), namespace), (router, 53))
    dns.sendto(b"x", (service, 10000 + i))
    dns.sendto(b"x", (service, 10000 + i))`, m.router.String(), w.name("app"), w.shop).Output()
		w.waitOutput(call(m), "app")
		metrics := agent.Metrics()
		counts := []float64{
			metrics.Sum("meshcon_agent_dns_queries_total", `result="malformed"`),
			metrics.Sum("meshcon_agent_dns_queries_total", `result="not_found"`),
			metrics.Sum("meshcon_agent_connection_failures_total", `path="outbound"`),
		}
		if slices.Contains(counts, 0) {
			w.t.Errorf("malformed queries, unknown names and refused flows were counted as %v", counts)
		}
		if lines := strings.Count(agent.Log(), "\n"); lines > 200 {
			w.t.Errorf("the flood left %d lines in the log", lines)
		}
	})
}
