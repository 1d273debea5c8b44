package capture

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/app"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

func TestACapturedCommand(t *testing.T) {
	w := newWorld(t)
	w.waitOutput(w.newMachine().wrapped()(client, "call", "tcp", "app:80"), "app")
	each := func(name string, test func(*world, *machine)) {
		w.run(name, func(w *world) { test(w, w.newMachine()) })
	}

	each("is reached by pods through --port", func(w *world, m *machine) {
		w.Workload(w.shop, "dev", `egress: [{service: "*"}]`, "ports: [{name: http, port: 80}, {name: echo, port: 7, protocol: UDP}]")
		m.wrapper([]string{"--port", "http=3000", "--port", "echo=3000/udp"}, client, "serve", "laptop", "127.0.0.1:3000").Start()
		w.app.WaitApp(w.ServiceAddr(w.shop, "dev", 80), "laptop")
		w.waitOutput(w.Command("timeout", "2", client, "echo", "udp", w.ServiceAddr(w.shop, "dev", 7)), "echoed")
	})

	each("is called from --dial-from, as is an app on its machine", func(w *world, m *machine) {
		w.Workload(w.shop, "trusting", "ports: [{name: inside, port: 80}, {name: outside, port: 81}]")
		outside := m.plain(client, "serve", "outside", "127.0.0.1:3001").Start()
		inside := w.gateway.StartAgent(m.Host, w.shop, "trusting", "--capture", "command", "--dial-from", "127.0.0.6",
			"--port", "inside=3000", "--port", "outside=3001", "--", client, "serve", "inside", "127.0.0.1:3000")
		w.app.WaitApp(w.ServiceAddr(w.shop, "trusting", 80), "inside")
		w.app.WaitApp(w.ServiceAddr(w.shop, "trusting", 81), "outside")
		for _, log := range []string{inside.Log(), outside.Log()} {
			w.wantText(log, "a call from 127.0.0.6:")
			w.Must(lab.Is(strings.Count(log, "a call from 127.0.0.1:"), 0))
		}
	})

	each("reaches its machine's loopback", func(w *world, m *machine) {
		m.ServeOn(app.Handler("local"), "127.0.0.1:5000", "[::1]:5001", ":5002")
		m.UDPApp("local", "127.0.0.1:5000")
		w.wantOutput(m.wrapped()("sh", "-ec", `for to in 127.0.0.1:5000 [::1]:5001 127.0.1.1:5002 [::1]:5002; do "$0" call tcp $to; done; "$0" echo udp 127.0.0.1:5000`, client),
			"local\nlocal\nlocal\nlocal\nechoed")
		w.wantFailure(m.wrapped()(client, "call", "tcp", "127.0.0.1:5003"), "connect: connection refused")

		late := m.wrapped()("sh", "-c", `echo started; for i in $(seq 500); do "$0" call tcp 127.0.0.1:5004 && break; sleep 0.1; done`, client).Start()
		late.WaitLog("started")
		m.ServeOn(app.Handler("a server that came later"), "127.0.0.1:5004")
		late.WaitLog("a server that came later")
	})

	each("is reached from its machine, where it listens and for as long", func(w *world, m *machine) {
		p := m.wrapped()("sh", "-c", `"$0" serve private 127.0.0.1:3000 & private=$!; "$0" serve public :3001 & read line; kill $private; wait`, client)
		in, stopPrivate := io.Pipe()
		p.Stdin = in
		p.Start()
		public := fmt.Sprint(m.Outside, ":3001")
		m.WaitApp("127.0.0.1:3000", "private")
		m.WaitApp("[::1]:3001", "public")
		m.WaitApp(public, "public")
		p.WaitLog("a call from 198.18.") // so an app that trusts loopback does not trust the network
		w.wantOutput(m.plain(client, "echo", "udp", "127.0.0.1:3000"), "echoed")
		if m.Accepts(fmt.Sprint(m.Outside, ":3000")) == nil {
			w.t.Error("a port on the command's loopback is open to the network")
		}
		w.Must(stopPrivate.Close())
		w.Eventually("the port to close with its server", func() error { return lab.Is(m.Accepts("127.0.0.1:3000") == nil, false) })
	})

	each("keeps its user, files, terminal and status, and gains nothing", func(w *world, m *machine) {
		file := filepath.Join(w.TempDir(), "made")
		const look = `id -u; id -g; pwd; grep -E '^Cap(Inh|Prm|Eff|Amb)' /proc/self/status; ls /proc/$$/fd; env | grep -ci _proxy; touch "$0"; stat -c %u:%g "$0"`
		w.wantOutput(m.wrapped()("sh", "-c", look, file), strings.TrimSpace(m.plain("sh", "-c", look, file).Output()))

		agent := m.wrapper(nil, "sh", "-c", `test -t 0 && read line </dev/tty && echo "read $line"; exit 7`)
		agent.Args = append([]string{"-c", "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))", agent.Program}, agent.Args...)
		agent.Program, agent.Stdin = "python3", strings.NewReader("a line\n")
		out, status := agent.Run()
		w.wantText(out, "read a line")
		w.Must(lab.Is(status, 7))

		w.Must(os.WriteFile(file, []byte("#!/no/such/shell\n"), 0o600))
		w.Must(os.Chmod(file, 0o700))
		_, status = m.wrapped()(file).Run()
		w.Must(lab.Is(status, 127))
	})

	each("has its own copies of ssh's includes", func(w *world, m *machine) {
		// The sandbox has one user, so it cannot show the refusal that these prevent.
		const include = "/etc/ssh/ssh_config.d/site.conf"
		m.write(include, "Port 2222\n")
		w.wantOutput(m.wrapped()("sh", "-ec", `cat "$0"; stat -f -c %T "$0"; stat -c %a "$0"`, include), "Port 2222\ntmpfs\n644")
	})

	each("stays root if it was", func(w *world, m *machine) {
		p := m.wrapped()("sh", "-ec", `readlink /proc/self/ns/user; "$0" call tcp app:80`, client)
		p.Privileged = true
		w.wantOutput(p, m.asRoot("readlink", "/proc/self/ns/user")+"app")
	})

	each("has its last bytes delivered", func(w *world, m *machine) {
		sink, received := w.Pod(w.shop, "sink"), make(chan int64, 10)
		sink.Serve(func(conn net.Conn) {
			if n, err := io.Copy(io.Discard, conn); n > 0 && err == nil {
				received <- n
			}
		})
		statsd := sink.ListenUDP(sink.Addr(lab.PodPort))
		w.Service(w.shop, "sink", lab.UDPPort("statsd", 8125))
		w.waitOutput(m.wrapped()("python3", "-c", `import socket; socket.create_connection(("sink", 80)); print("open")`), "open")
		m.wrapped()("python3", "-c", `import socket
socket.create_connection(("sink", 80)).sendall(bytes(8 << 20))
socket.socket(type=socket.SOCK_DGRAM).sendto(b"runs:1|c", ("sink", 8125))`).Output()
		w.Eventually("the upload", func() error { return lab.Is(len(received), 1) })
		w.Must(lab.Is(<-received, 8<<20))
		datagram := make([]byte, 100)
		w.Must(statsd.SetDeadline(time.Now().Add(lab.Patience)))
		n, err := statsd.Read(datagram)
		w.Must(err)
		w.Must(lab.Is(string(datagram[:n]), "runs:1|c"))
	})

	each("sees a cut as a reset", func(w *world, m *machine) {
		w.Pod(w.shop, "cutter").Serve(func(conn net.Conn) {
			_, _ = io.ReadFull(conn, make([]byte, 1))
			_ = conn.(*net.TCPConn).SetLinger(0)
		})
		w.Service(w.shop, "cutter")
		w.waitOutput(m.wrapped()("python3", "-c", `import socket
s = socket.create_connection(("cutter", 80)); s.send(b"x")
try: s.recv(1)
except ConnectionResetError: print("reset")`), "reset")
	})

	for name, nameserver := range map[string]func(*machine) string{
		"the router": func(m *machine) string { return m.router.String() },
		"loopback": func(m *machine) string {
			m.w.serveDNS(m.Host, "127.0.0.2:53", m.answer)
			return "127.0.0.2"
		},
	} {
		each("keeps its names when resolv.conf is replaced, and names "+name, func(w *world, m *machine) {
			p := m.wrapped()("sh", "-c", `echo started; until grep -q replaced /etc/resolv.conf; do sleep 0.1; done
				for i in $(seq 300); do "$0" call tcp "$1" && break; sleep 0.1; done; curl -sS "$2"`, client, w.name("app")+":80", m.web)
			p.Start().WaitLog("started")
			m.write("/etc/resolv.conf", "# replaced\nnameserver "+nameserver(m)+"\n")
			w.Must(lab.Is(p.Wait(), 0))
			w.wantText(p.Log(), "\napp\noutside\n")
		})
	}

	each("is not sent to the machine's proxy with a cluster name", func(w *world, m *machine) {
		web := w.Pod(w.shop, "web")
		inside, proxy := web.Listen(web.Addr(lab.PodPort)), m.Listen(w.Loopback())
		go func() { _ = http.Serve(inside, says("inside")) }() // until the listeners are closed
		go func() { _ = http.Serve(proxy, says("proxied")) }()
		w.Service(w.shop, "web")
		p := m.wrapped()("curl", "-sS", "http://"+w.name("web")+"/", m.web)
		p.Env = append(p.Env, "http_proxy=http://"+proxy.Addr().String())
		w.waitOutput(p, "inside\nproxied")
	})

	each("is told the ways out where namespaces are forbidden", func(w *world, m *machine) {
		// The limit is that of a user namespace of the test's own.
		a := m.wrapper(nil, "echo", "ran")
		a.Args = append([]string{"--map-root-user", "sh", "-ec", `echo 0 >/proc/sys/user/max_user_namespaces; exec setpriv --bounding-set=-all "$0" "$@"`, a.Program}, a.Args...)
		a.Program = "unshare"
		w.wantFailure(a.Process, "--capture command cannot work here", "AppArmor", "--capture host", "the proxy")
		w.Must(lab.Is(strings.Count(a.Log(), "\n"), 1))
	})
}
