package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// wrap prepares an agent of the workload job that runs a shell script.
func (w *world) wrap(script string, args ...string) *lab.Agent {
	w.t.Helper()
	return w.gateway.NewAgent(w.Remote(), w.shop, "job", append(args, "--", "sh", "-c", script)...)
}

func TestAWrappedCommandStartsOnceItsCallsCanGoOut(t *testing.T) {
	w := newWorld(t)
	w.webBackend("api")
	w.Workload(w.shop, "other", anyService)
	w.caller(w.shop, "other").waitOpen("api:80")

	var out strings.Builder
	job := w.wrap("curl --silent --show-error --fail http://api/first", "--connect-timeout", lab.Patience.String())
	job.Stdout = &out
	job.Start().WaitLog("cannot connect")
	w.Workload(w.shop, "job", anyService)
	w.Must(lab.Is(job.Wait(), 0))
	w.Must(lab.Is(out.String(), "api/first"))
}

func TestAWrappedCommandNeverStartsWithoutATunnel(t *testing.T) {
	w := newWorld(t)
	job := w.wrap("echo started", "--connect-timeout", "3s")
	out, status := job.Run()
	if out != "" || status != 1 {
		t.Errorf("got %q and status %d", out, status)
	}
	w.wantText(job.Log(), "gave up after 3s")
}

func TestTheWrapperStandsInForItsCommand(t *testing.T) {
	w := newWorld(t)
	w.Workload(w.shop, "job")
	w.run("proxy variables", func(w *world) {
		job := w.wrap(`echo "$HTTP_PROXY $https_proxy $ALL_PROXY $NO_PROXY"`, "--proxy", "127.0.0.1:3128")
		job.Env = append(job.Env, "NO_PROXY=intranet.example")
		w.wantText(job.Output(), "http://127.0.0.1:3128 http://127.0.0.1:3128 http://127.0.0.1:3128",
			"localhost,127.0.0.1,::1", "169.254.169.254", "metadata.google.internal", "intranet.example")
	})
	w.run("standard input and exit status", func(w *world) {
		job := w.wrap("read status; exit $status")
		job.Stdin = strings.NewReader("42\n")
		w.Must(lab.Is(job.Start().Wait(), 42))
	})
	w.run("death by a signal", func(w *world) { w.Must(lab.Is(w.wrap("kill -KILL $$").Start().Wait(), 128+9)) })
	w.run("signals", func(w *world) {
		job := w.wrap(`trap "echo hung up" HUP; trap "exit 7" TERM; echo trapping; for i in $(seq 600); do sleep 0.1; done`)
		job.Start().WaitLog("trapping")
		job.Signal(syscall.SIGHUP)
		job.WaitLog("hung up")
		w.Must(lab.Is(job.Stop(), 7))
	})
	w.run("a command that cannot run", func(w *world) {
		for command, status := range map[string]int{"no-such-command": 127, w.File("data", ""): 126} {
			w.Must(lab.Is(w.gateway.StartAgent(w.Node(), w.shop, "job", "--", command).Wait(), status))
		}
	})
	w.run("kill -9", func(w *world) { // Telepresence 1133
		job := w.wrap(`sh -c 'sleep 120 & echo "started $!"; wait' & wait`)
		sleeper := strings.Fields(job.Start().WaitLog("started "))[1]
		job.Signal(syscall.SIGKILL)
		w.Eventually("the command's grandchild to end", func() error {
			name, _ := os.ReadFile("/proc/" + sleeper + "/cmdline") // a zombie has none
			return lab.Is(string(name), "")
		})
	})
	w.run("as process 1", func(w *world) {
		token := w.File("token", w.Token(w.shop, "job", w.gateway.MeshEnv("AUDIENCE")))
		job := w.wrap(`for i in $(seq 20); do (true &); done
			for i in $(seq 300); do grep -qs '^State:.Z' /proc/[0-9]*/status || exit $((PPID + 2)); sleep 0.1; done`, "--token-command", "cat "+token)
		job.Args = append([]string{"--pid", "--fork", "--mount-proc", job.Program}, job.Args...)
		job.Program, job.Privileged = "unshare", true
		w.Must(lab.Is(job.Start().Wait(), 3))
		w.Must(lab.Is(job.Log(), ""))
	})
}

func TestTheWrapperLogsOnlyWhatIsWrong(t *testing.T) {
	w := newWorld(t)
	w.Workload(w.shop, "job", httpPort)
	w.run("an app that takes a moment to listen, and then stops", func(w *world) {
		vm, addr := w.Remote(), w.Loopback()
		job := w.gateway.NewAgent(vm, w.shop, "job", "--port", "http="+addr, "--drain-timeout", "2s", "--", "sh", "-c", `trap "sleep 2; exit 0" TERM; echo started; sleep 120 & wait`)
		job.Start().WaitLog("started")
		w.Eventually("the probe to fail", func() error { return holds(fmt.Sprint(job.Ready()), "refused") })
		app := vm.ServeOn(func(net.Conn) {}, addr)
		job.WaitReady()
		job.Signal(syscall.SIGTERM)
		app.Stop()
		w.Must(lab.Is(job.Wait(), 0))
		w.Must(lab.Is(job.Log(), "started\n"))
	})
	w.run("a warning", func(w *world) {
		job := w.wrap("curl --silent http://db/")
		job.Output()
		w.wantText(job.Log(), "connection failed", "spec.egress")
	})
	w.run("more on request", func(w *world) {
		job := w.wrap("true")
		job.Env = append(job.Env, "MESHCON_LOG_LEVEL=info")
		job.Output()
		w.wantText(job.Log(), `"connected"`)
	})
}

// httpx fails on a SOCKS proxy in ALL_PROXY (OpenHands 1048), and Node and Java ignore the variables unless told.
func TestCommonClientsFindTheWrappersProxy(t *testing.T) {
	w := newWorld(t)
	w.webBackend("api")
	w.Workload(w.shop, "job", anyService)
	w.caller(w.shop, "job").waitOpen("api:80")
	url := "http://api." + w.shop + "/hello"
	for _, argv := range [][]string{
		{"python3", "-c", "import httpx, sys; print(httpx.get(sys.argv[1], timeout=60).text, end='')"},
		{"node", "-e", "fetch(process.argv[1]).then(r => r.text()).then(text => process.stdout.write(text))"},
		{"java", "-XX:TieredStopAtLevel=1", "--source", "11", w.File("Get", `class Get {
			public static void main(String[] args) throws Exception {
				System.out.print(new String(java.net.URI.create(args[0]).toURL().openStream().readAllBytes()));
			}
		}`)},
	} {
		w.run(argv[0], func(w *world) {
			job := w.gateway.NewAgent(w.Remote(), w.shop, "job", slices.Concat([]string{"--"}, argv, []string{url})...)
			w.Must(lab.Is("http://"+job.Output(), url))
		})
	}
}

// Telepresence 3284. The lab runs every agent as nobody, with no capability and no kubeconfig.
func TestTheAgentWorksOnALockedDownLaptop(t *testing.T) {
	w := newWorld(t)
	w.Backend(w.shop, "db")
	w.Workload(w.shop, "hello", httpPort, anyService)
	home := w.TempDir()
	w.Must(os.Chmod(home, 0o500))
	if _, status := w.Command("touch", filepath.Join(home, "file")).Run(); status == 0 {
		t.Fatal("the home folder can be written to")
	}

	laptop := w.machine()
	agent := w.gateway.NewAgent(laptop.Host, w.shop, "hello", "--port", "http="+laptop.App("laptop").Addr, "--proxy", laptop.proxy)
	agent.Dir, agent.Env = home, append(agent.Env, "HOME="+home, "TMPDIR="+home, "XDG_CACHE_HOME=", "XDG_CONFIG_HOME=", "PATH=")
	agent.Start()
	w.Pod(w.shop, "web").WaitApp(w.ServiceAddr(w.shop, "hello", 80), "laptop")
	laptop.waitCall("db:80", "db")
}
