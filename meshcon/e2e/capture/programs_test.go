package capture

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// eachCapture runs a test under each way to capture, on a machine of its own. The agent's log comes from log.
func (w *world) eachCapture(flags []string, env []string, test func(w *world, m *machine, run runner, log func(*lab.Process) *lab.Process)) {
	for _, resolved := range []bool{false, true} {
		prepare := func(w *world) *machine {
			m := w.newMachine()
			if resolved {
				m.startResolved()
			}
			return m
		}
		with := map[bool]string{false: " with resolv.conf", true: " with systemd-resolved"}[resolved]
		w.run("command"+with, func(w *world) {
			m := prepare(w)
			test(w, m, func(argv ...string) *lab.Process {
				p := m.wrapped(flags...)(argv...)
				p.Env = append(p.Env, env...)
				return p
			}, func(p *lab.Process) *lab.Process { return p })
		})
		w.run("host"+with, func(w *world) {
			m := prepare(w)
			agent := m.hostAgent(flags...)
			agent.Env = append(agent.Env, env...)
			agent.Start()
			agent.WaitReady()
			test(w, m, m.plain, func(*lab.Process) *lab.Process { return agent.Process })
		})
	}
}

func TestRealProgramsWorkUnchanged(t *testing.T) {
	w := newWorld(t)
	w.startPostgres()
	w.startRedisCluster()
	web := w.Pod(w.shop, "web")
	listener := web.Listen(web.Addr(lab.PodPort))
	go func() { _ = http.Serve(listener, says("hello")) }() // until the listener is closed
	w.Service(w.shop, "web")
	names := w.Pod(w.shop, "names")
	w.serveDNS(names.Host, names.Addr(lab.PodPort), func(dns.Question) string { return "TXT inside" })
	w.Service(w.shop, "names", lab.UDPPort("dns", 53))
	url := "http://" + w.name("web") + "/"

	// The first route covers the gateway's own address.
	w.eachCapture([]string{"--route", pods, "--route", services + "," + pods6}, nil, func(w *world, _ *machine, run runner, _ func(*lab.Process) *lab.Process) {
		w.waitOutput(run("dig", "+short", "+tries=1", "@"+w.name("names"), "anything.example", "TXT"), `"inside"`)
		w.wantOutput(run("psql", "-h", w.name("db"), "-U", "postgres", "-Atc", "select 6 * 7"), "42")

		// These keys are on three nodes, so the client is sent to at least two pods by address.
		redis := run("redis-cli", "-c", "-h", w.name("redis"))
		redis.Stdin = strings.NewReader("set a 1\nset b 2\nset c 3\nget a\nget b\nget c\n")
		out := redis.Output()
		w.wantText(out, "Redirected to slot", "located at 10.244.", "1\n", "2\n", "3\n")
		w.Must(lab.Is(strings.Count(out, "OK\n"), 3))

		w.wantOutput(run("curl", "-sS", "-4", url, "--next", "-6", url), "hello\nhello")
		w.wantOutput(run("curl", "-sS", "http://web/", "http://WEB."+w.shop+".svc/", "http://"+w.name("web")+".svc.cluster.local./"), "hello\nhello\nhello")
		w.wantOutput(run("python3", "-c", "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())", url), "hello")
		w.wantOutput(run("node", "-e", "fetch(process.argv[1]).then(r => r.text()).then(console.log)", url), "hello")
		w.wantOutput(run("sh", "-ec", `for family in 4 6; do "$0" call tcp$family "$1:80"; "$0" echo udp$family "$1:7"; done`, client, w.name("app")),
			"app\nechoed\napp\nechoed")
		w.wantOutput(run("sh", "-ec", `"$0" call tcp "$1"; "$0" call tcp "$2"; "$0" echo udp "$2"`, client, w.ServiceAddr(w.shop, "app", 80), w.app.Addr(lab.PodPort)),
			"app\napp\nechoed")
	})
}

func portNumber(number int32) func(*corev1.Service) {
	return func(s *corev1.Service) { s.Spec.Ports = []corev1.ServicePort{{Name: "tcp", Port: number}} }
}

func (w *world) startPostgres() {
	w.t.Helper()
	pod, data := w.Pod(w.shop, "db"), filepath.Join(w.TempDir(), "data")
	w.Service(w.shop, "db", portNumber(5432))
	pod.Command("initdb", "--no-sync", "--username=postgres", "--no-locale", data).Output()
	w.Must(os.WriteFile(filepath.Join(data, "pg_hba.conf"), []byte("host all all all trust\n"), 0o600))
	pod.Command("postgres", "-D", data, "-h", pod.IP.String(), "-k", "", "-c", "dynamic_shared_memory_type=mmap").Start().WaitLog("ready to accept connections")
}

func (w *world) startRedisCluster() {
	w.t.Helper()
	w.Service(w.shop, "redis", portNumber(6379))
	var nodes []*lab.Pod
	create := []string{"--cluster-yes", "--cluster", "create"}
	for i := range 3 {
		pod := w.Pod(w.shop, fmt.Sprint("redis-", i), lab.Label("app", "redis"))
		ip := pod.IP.String()
		pod.Command("redis-server", "--bind", ip, "--bind-source-addr", ip, "--cluster-announce-ip", ip, "--cluster-enabled", "yes",
			"--protected-mode", "no", "--save", "", "--dir", w.TempDir()).Start().WaitLog("Ready to accept connections")
		nodes, create = append(nodes, pod), append(create, pod.Addr(6379))
	}
	w.Command("redis-cli", create...).Output()
	for _, pod := range nodes {
		w.waitOutput(w.Command("sh", "-c", `redis-cli -h "$0" cluster info | grep -o state:ok`, pod.IP.String()), "state:ok")
	}
}

func TestOnlyWhatMayBeCalledResolvesAndAllElseWorksAsBefore(t *testing.T) {
	w := newWorld(t)
	secret := w.Backend(w.shop, "secret")
	w.Service(w.shop, "empty")
	w.Service(w.shop, "partner", func(s *corev1.Service) {
		s.Spec = corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: outsideName}
	})
	w.Workload(w.shop, "dev", "egress: [{service: app}, {service: empty}, {service: partner}]")
	exempt := "docs.example." + w.shop

	w.eachCapture([]string{"--route", pods}, []string{"NO_PROXY=" + exempt}, func(w *world, m *machine, run runner, logOf func(*lab.Process) *lab.Process) {
		w.waitOutput(run(client, "call", "tcp", w.name("app")+":80"), "app")

		// Other names and hosts: by the search path, over TCP, and in a namespace's own top-level domain.
		at := func(host string) string { return strings.Replace(m.web, outsideName, host, 1) }
		w.wantOutput(run("curl", "-sS", m.web, at("www"), at(m.router.String()), at(exempt), at("docs.a.b."+w.shop), at(w.name("partner"))),
			strings.TrimSpace(strings.Repeat("outside\n", 6)))
		w.wantOutput(run("dig", "+short", "+tcp", outsideName), m.router.String())
		w.wantOutput(run(client, "echo", "udp", w.Node().UDPApp("outside", fmt.Sprint(m.router, ":", w.Port()))), "echoed")

		for _, name := range []string{w.name("secret"), w.name("missing"), "app.elsewhere.svc.cluster.local"} {
			dig := run("dig", name)
			w.wantText(dig.Output(), "NXDOMAIN")
			logOf(dig).WaitLog("does not resolve", strings.TrimSuffix(name, ".svc.cluster.local"))
			m.wantNeverAsked(name)
		}
		w.wantOutput(run("sh", "-c", `dig +short -x "$(dig +short +tcp "$0")"`, w.name("app")), w.name("app")+".svc.cluster.local.")

		// A refused call fails at connect, and the log says why.
		for _, refused := range []struct{ command, network, address, failure, reason string }{
			{"call", "tcp", w.name("app") + ":81", "connect: connection refused", "81"},
			{"call", "tcp", w.name("empty") + ":80", "connect: connection refused", "endpoint"},
			{"call", "tcp", secret.Addr(lab.PodPort), "connect: connection refused", "spec.egress"},
			{"echo", "udp4", w.name("app") + ":8", "read: connection refused", "UDP"},
			{"echo", "udp6", w.name("app") + ":9", "read: connection refused", "UDP"},
		} {
			p := run(client, refused.command, refused.network, refused.address)
			w.wantFailure(p, refused.failure)
			logOf(p).WaitLog("connection failed", refused.address, refused.reason)
		}
		w.wantFailure(run(client, "call", "tcp", fmt.Sprint(m.router, ":", w.Port())), "connect: connection refused")
	})
}
