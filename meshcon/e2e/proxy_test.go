package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/app"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// quote answers a request with its head. It closes the connection with any body unread.
func quote(conn net.Conn) {
	var head string
	for in := bufio.NewReader(conn); !strings.HasSuffix(head, "\r\n\r\n"); {
		line, err := in.ReadString('\n')
		if err != nil {
			return
		}
		head += line
	}
	status := "200 OK"
	if strings.HasPrefix(head, "PUT") {
		status = "401 Unauthorized"
	}
	fmt.Fprintf(conn, "HTTP/1.1 %s\r\nETag: 1\r\nx-lower: 2\r\nContent-Length: %d\r\n\r\n%s", status, len(head), head)
}

func TestTheProxyCarriesMessagesUnchanged(t *testing.T) {
	w := newWorld(t)
	w.Pod(w.shop, "api").Serve(quote)
	w.Service(w.shop, "api")
	w.Workload(w.shop, "job", anyService)
	vm := w.caller(w.shop, "job")
	vm.waitOpen("api:80").Close()
	curl := func(args ...string) string {
		return vm.Command("curl", append(args, "--silent", "--show-error", "--include", "--path-as-is", "--proxy", vm.proxy)...).Output()
	}

	w.run("paths and header names", func(w *world) { // Caddy 643
		for _, path := range []string{"/%2F/a|b", "/50%", "//a/../b?c;d=%"} {
			args := []string{"--header", "SOAPAction: x", "--header", "x_lower: y", "http://api" + path}
			got := curl(args...)
			w.wantText(got, "GET "+path+" HTTP/1.1", "SOAPAction: x", "ETag: 1")
			_, untouched, _ := strings.Cut(curl(append(args, "--proxytunnel")...), "\r\n\r\n")
			w.Must(lab.Is(got, untouched))
		}
	})
	w.run("an early 401", func(w *world) { // tinyproxy 79
		file := w.File("upload", strings.Repeat("x", 20<<20))
		for range 5 {
			w.wantText(curl("--header", "Expect:", "--upload-file", file, "http://api/"), "HTTP/1.1 401")
		}
		// Python reads nothing until it has sent the whole body. The proxy's own refusal is early too.
		const script = `import http.client, sys
for host in ["api"] * 5 + ["missing"]:
    conn = http.client.HTTPConnection(sys.argv[1], timeout=60)
    conn.request("PUT", f"http://{host}/", bytes(20 << 20))
    print(conn.getresponse().status, end=" ")`
		w.Must(lab.Is(vm.Command("python3", "-c", script, vm.proxy).Output(), strings.Repeat("401 ", 5)+"404 "))
	})
}

// withHosts gives an agent an /etc/hosts of its own.
func (w *world) withHosts(agent *lab.Agent, hosts string) {
	agent.Args = append([]string{"--mount", "sh", "-c", `mount --bind "$0" /etc/hosts && exec "$@"`, w.File("hosts", hosts), agent.Program}, agent.Args...)
	agent.Program, agent.Privileged = "unshare", true
}

func TestWhatWorkedWithoutTheAgentWorksWithIt(t *testing.T) {
	w := newWorld(t)
	w.webBackend("api")
	w.Backend(w.shop, "db")
	w.Workload(w.shop, "job", anyService)
	w.caller(w.shop, "job").waitOpen("api:80").Close()

	outside := w.PodHost()
	site, socks := outside.Addr(8080), outside.Addr(1080)
	go serveHTTP(func(rw http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(rw, r.URL.Path) })(outside.Listen(site))
	outside.Command("microsocks", "-i", outside.IP.String(), "-p", "1080", "-u", "me", "-P", "hunter2").Start()
	w.Eventually("the SOCKS proxy to listen", func() error { return outside.Accepts(socks) })
	callBothSides := func(w *world, vm *lab.Host, allProxy string) {
		job := w.gateway.NewAgent(vm, w.shop, "job", "--", "sh", "-c", `curl -fsS http://api/ "$0/plain" && curl -fsS --proxytunnel "$0/connect"`, "http://"+site)
		job.Env = append(job.Env, "all_proxy="+allProxy)
		w.Must(lab.Is(job.Output(), "api//plain/connect"))
	}

	w.run("only a SOCKS proxy leads out", func(w *world) { // cloud-sql-proxy 249
		vm := w.Remote()
		vm.Nft("table inet office { chain out { type filter hook output priority 0; oifname eth0 tcp dport != 1080 drop; }; }")
		callBothSides(w, vm, "socks5h://me:hunter2@"+socks)
	})
	w.run("ALL_PROXY leads nowhere", func(w *world) {
		callBothSides(w, w.Remote(), "socks5://"+outside.Addr(1))
		callBothSides(w, w.Remote(), "socks4://"+socks)
	})
	w.run("a name in NO_PROXY that ends in the namespace", func(w *world) { // Telepresence 2395
		vm, name, port := w.machine(), "docs.example."+w.shop, w.Port()
		vm.ServeOn(app.Handler("docs"), fmt.Sprint("127.0.0.1:", port))
		agent := w.gateway.NewAgent(vm.Host, w.shop, "job", "--proxy", vm.proxy)
		agent.Env = append(agent.Env, "NO_PROXY="+name)
		w.withHosts(agent, "127.0.0.1 "+name+" other.example."+w.shop+"\n")
		agent.Start()
		vm.waitCall(fmt.Sprint(name, ":", port), "docs")
		vm.waitRefusal(fmt.Sprint("other.example.", w.shop, ":", port), http.StatusNotFound, "no Service "+w.shop+"/example")
	})
	w.run("a bare port is both 127.0.0.1 and ::1", func(w *world) { // Kubernetes 99850
		w.Workload(w.shop, "vite", httpPort, anyService)
		vm, port, forward := w.Remote(), w.Port(), w.Port()
		vm.ServeOn(app.Handler("vite"), fmt.Sprint("[::1]:", port))
		w.gateway.StartAgent(vm, w.shop, "vite", "--port", fmt.Sprint("http=", port), "--forward", fmt.Sprint(forward, ":db:80"))
		w.Pod(w.shop, "web").WaitApp(w.ServiceAddr(w.shop, "vite", 80), "vite")
		vm.WaitApp(fmt.Sprint("[::1]:", forward), "db")
		vm.WaitApp(fmt.Sprint("127.0.0.1:", forward), "db")
	})
	for _, family := range []string{"ipv4", "ipv6"} {
		w.run("a gateway whose "+family+" address is silent", func(w *world) {
			vm := w.Remote()
			vm.Nft("table inet half { chain out { type filter hook output priority 0; oifname eth0 meta nfproto " + family + " meta l4proto tcp drop; }; }")
			// A dial that waited for the silent address would fail only after 10 s.
			agent := w.gateway.NewAgent(vm, w.shop, "job", "--gateway", fmt.Sprint("gateway.test:", lab.TunnelPort), "--connect-timeout", "8s", "--", "true")
			w.withHosts(agent, fmt.Sprintf("%s gateway.test\n%s gateway.test\n", w.replica.Pod.IP, w.replica.Pod.IP6))
			w.Must(lab.Is(agent.Output()+agent.Log(), ""))
		})
	}
}
