// Package capture runs real programs, unchanged, under both kinds of capture.
package capture

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// client is the static Go program.
var client string

func TestMain(m *testing.M) {
	lab.Main(m, lab.Options{
		Tools: []string{
			"curl", "dig", "python3", "node", "openssl", "initdb", "postgres", "psql", "pg_basebackup", "redis-server", "redis-cli", "dbus-daemon", "dbus-send",
			"systemd-resolved",
		},
		Setup: func(l *lab.Lab) {
			client = filepath.Join(l.TempDir(), "client")
			build := exec.Command("go", "build", "-buildvcs=false", "-o", client, "../internal/cmd/client")
			build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
			l.Must(build.Run())
		},
	})
}

const (
	pods, pods6, services = "10.244.0.0/16", "fd00:244::/64", "10.96.0.0/16"

	// outsideName is what the machine's own nameserver knows.
	outsideName = "www.example.com"
)

// A world is one test's gateway, and a workload dev that may call its own namespace.
type world struct {
	*lab.Lab
	t       *testing.T
	shop    string
	gateway *lab.Gateway
	replica *lab.Replica
	// app serves the tests' app on port 80 and echoes UDP on port 7, as the Service app.
	app *lab.Pod
}

func newWorld(t *testing.T) *world {
	t.Helper()
	t.Parallel()
	l := lab.New(t)
	w := &world{Lab: l, t: t, shop: l.Namespace("shop")}
	w.gateway = l.Gateway(lab.GatewayOptions{Watch: []string{w.shop}})
	w.replica = w.gateway.StartReplica()
	l.Workload(w.shop, "dev", `egress: [{service: "*"}]`)
	w.app = l.Backend(w.shop, "app", lab.UDPPort("echo", 7))
	w.app.UDPApp("app")
	return w
}

// run runs a subtest in this world.
func (w *world) run(name string, test func(*world)) {
	w.t.Run(name, func(t *testing.T) {
		sub := *w
		sub.Lab, sub.t = lab.New(t), t
		test(&sub)
	})
}

// name returns a Service's name, as SERVICE.NAMESPACE.
func (w *world) name(service string) string { return service + "." + w.shop }

// A machine is outside the cluster, and has a nameserver and a web server on its own network.
type machine struct {
	*lab.Host
	w      *world
	router netip.Addr // where those two are
	web    string     // the web server's URL, by name

	mu    sync.Mutex
	asked []string // of the nameserver
}

// newMachine returns one that cannot reach any pod but the replica, or any ClusterIP, by itself.
func (w *world) newMachine() *machine {
	w.t.Helper()
	m := &machine{Host: w.Remote().OwnFiles(), w: w}
	m.router = m.Outside.Prev()
	m.Nft(fmt.Sprintf(`table inet cluster { chain output { type filter hook output priority 0;
		oifname eth0 ip daddr %s accept; oifname eth0 ip daddr { %s, %s } reject; oifname eth0 ip6 daddr %s reject; }; }`,
		w.replica.Pod.IP, pods, services, pods6))
	m.write("/etc/resolv.conf", "nameserver "+m.router.String()+"\nsearch example.com\n")
	m.write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")
	w.serveDNS(w.Node(), netip.AddrPortFrom(m.router, 53).String(), m.answer)

	web := w.Node().Listen(netip.AddrPortFrom(m.router, uint16(w.Port())).String())
	go func() { _ = http.Serve(web, says("outside")) }() // until the listener is closed
	m.web = "http://" + net.JoinHostPort(outsideName, fmt.Sprint(web.Addr().(*net.TCPAddr).Port)) + "/"
	return m
}

func says(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, text) }
}

func (w *world) serveDNS(host *lab.Host, addr string, answer func(dns.Question) string) {
	w.t.Helper()
	handler := dns.HandlerFunc(func(client dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetRcode(query, dns.RcodeNameError)
		if text := answer(query.Question[0]); text != "" {
			reply.Rcode = dns.RcodeSuccess
			if record, err := dns.NewRR(query.Question[0].Name + " 0 " + text); err == nil && record.Header().Rrtype == query.Question[0].Qtype {
				reply.Answer = []dns.RR{record}
			}
		}
		reply.RecursionAvailable = true
		_ = client.WriteMsg(reply) // the client notices
	})
	for _, server := range []*dns.Server{{PacketConn: host.ListenUDP(addr), Handler: handler}, {Listener: host.Listen(addr), Handler: handler}} {
		go func() { _ = server.ActivateAndServe() }() // until its socket is closed
	}
}

// answer knows outsideName, and every name that starts with docs.
func (m *machine) answer(q dns.Question) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.asked = append(m.asked, strings.ToLower(q.Name))
	if q.Name == outsideName+"." || strings.HasPrefix(q.Name, "docs.") && !strings.HasSuffix(q.Name, ".example.com.") {
		return "A " + m.router.String()
	}
	return ""
}

func (m *machine) wantNeverAsked(names ...string) {
	m.w.t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range names {
		if slices.Contains(m.asked, name+".") {
			m.w.t.Errorf("%s was looked up outside the cluster", name)
		}
	}
}

// write replaces a file in one step, as the programs that manage resolv.conf do.
func (m *machine) write(path, content string) {
	m.w.t.Helper()
	// It is done from inside, where the kernel lets a file be replaced that only another namespace has mounted over.
	m.asRoot("sh", "-ec", `mkdir -p "${0%/*}"; printf %s "$1" >"$0.new"; mv "$0.new" "$0"`, path, content)
}

func (m *machine) asRoot(program string, args ...string) string {
	m.w.t.Helper()
	p := m.Command(program, args...)
	p.Privileged = true
	return p.Output()
}

// A runner prepares a command to run under some capture.
type runner func(argv ...string) *lab.Process

// plain runs a command with no agent of its own.
func (m *machine) plain(argv ...string) *lab.Process { return m.Command(argv[0], argv[1:]...) }

// wrapped runs each command under an agent of its own, with no privilege.
func (m *machine) wrapped(flags ...string) runner {
	return func(argv ...string) *lab.Process { return m.wrapper(flags, argv...).Process }
}

func (m *machine) wrapper(flags []string, argv ...string) *lab.Agent {
	m.w.t.Helper()
	return m.w.gateway.NewAgent(m.Host, m.w.shop, "dev", slices.Concat([]string{"--capture", "command"}, flags, []string{"--"}, argv)...)
}

func (m *machine) hostAgent(flags ...string) *lab.Agent {
	m.w.t.Helper()
	a := m.w.gateway.NewAgent(m.Host, m.w.shop, "dev", append([]string{"--capture", "host"}, flags...)...)
	a.Privileged = true
	return a
}

func (m *machine) captureHost(flags ...string) *lab.Agent {
	m.w.t.Helper()
	a := m.hostAgent(flags...)
	a.Start()
	return a.WaitReady()
}

// wantOutput runs a command that must succeed.
func (w *world) wantOutput(p *lab.Process, want string) {
	w.t.Helper()
	if got := strings.TrimSpace(p.Output()); got != want {
		w.t.Errorf("%s printed %q, want %q", strings.Join(p.Args, " "), got, want)
	}
}

// wantFailure runs a command that must fail, and say why.
func (w *world) wantFailure(p *lab.Process, parts ...string) {
	w.t.Helper()
	out, status := p.Run()
	if status == 0 {
		w.t.Errorf("%s succeeded: %s", strings.Join(p.Args, " "), out)
	}
	w.wantText(out+p.Log(), parts...)
}

func (w *world) wantText(text string, parts ...string) {
	w.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			w.t.Errorf("no %q in: %s", part, text)
		}
	}
}

// waitOutput runs a command until it prints what is wanted.
func (w *world) waitOutput(p *lab.Process, want string) {
	w.t.Helper()
	w.Eventually(strings.Join(p.Args, " ")+" to print "+want, func() error {
		out, _ := p.Run()
		return lab.Is(strings.TrimSpace(out), want)
	})
}
