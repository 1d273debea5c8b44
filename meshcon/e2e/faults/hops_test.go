package faults

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

const webSocketPort = 15080

var withWebSocket = "--websocket-port=" + strconv.Itoa(webSocketPort)

// An ingress is a real nginx that ends TLS. It cuts a connection after 8 idle
// seconds, and all of them a second after it is reloaded.
type ingress struct {
	*lab.Process
	addr string
	args []string // for an agent
}

func (w *world) ingress(upstream string) *ingress {
	w.t.Helper()
	host, ca, dir := w.PodHost(), w.newCA(), w.TempDir()
	cert, addr := ca.issue(host.IP.String(), time.Hour), host.Addr(8443)
	config := w.File("nginx.conf", fmt.Sprintf(`
		daemon off; pid %[1]s/pid; error_log stderr; worker_shutdown_timeout 1s;
		events {}
		http {
			access_log off;
			client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
			server {
				listen %[2]s ssl; ssl_certificate %[3]s; ssl_certificate_key %[4]s;
				location /tunnel {
					proxy_pass http://%[5]s; proxy_http_version 1.1; proxy_read_timeout 8s;
					proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
				}
				location /no-upgrade { proxy_pass http://%[5]s; }
			}
		}`, dir, addr, w.File("tls.crt", cert.certPEM), w.File("tls.key", cert.keyPEM), upstream))
	nginx := host.Command("nginx", "-e", "stderr", "-p", dir, "-c", config).Start()
	w.Eventually("nginx to listen", func() error { return host.Accepts(addr) })
	return &ingress{nginx, addr, []string{"--gateway", "wss://" + addr + "/tunnel", "--ingress-ca-file", w.File("ca.pem", ca.certPEM)}}
}

// A tap keeps what was sent on each connection through a hop.
type tap struct {
	mu   sync.Mutex
	sent []*bytes.Buffer
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (t *tap) open() io.Writer {
	t.mu.Lock()
	defer t.mu.Unlock()
	sent := new(bytes.Buffer)
	t.sent = append(t.sent, sent)
	return writerFunc(func(p []byte) (int, error) {
		t.mu.Lock()
		defer t.mu.Unlock()
		return sent.Write(p)
	})
}

// unmasked returns all that an ingress can read: each request, and the payloads of its WebSocket frames.
func (t *tap) unmasked() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var all bytes.Buffer
	for _, sent := range t.sent {
		r := bufio.NewReader(bytes.NewReader(sent.Bytes()))
		if req, err := http.ReadRequest(r); err == nil {
			fmt.Fprintln(&all, req.URL, req.Header)
		}
		next := func(n uint64) []byte {
			field := make([]byte, n)
			_, _ = io.ReadFull(r, field) // the last frame may be cut short
			return field
		}
		for _, err := r.Peek(2); err == nil; _, err = r.Peek(2) {
			size := uint64(next(2)[1] & 0x7f)
			switch size {
			case 126:
				size = uint64(binary.BigEndian.Uint16(next(2)))
			case 127:
				size = binary.BigEndian.Uint64(next(8))
			}
			mask := next(4)
			for i, b := range next(size) {
				all.WriteByte(b ^ mask[i%4])
			}
		}
	}
	return all.String()
}

// Also the case ingress-nginx 8977.
func TestATunnelRunsThroughAnIngressThatEndsTLS(t *testing.T) {
	w := newWorld(t, 1, withWebSocket)
	var behind tap
	tapped, _ := w.hop(w.replicas[0].Pod.Addr(webSocketPort), behind.open)
	nginx := w.ingress(tapped)
	in := w.instance("v1", nginx.args...)

	w.run("the hop sees no token", func(w *world) {
		w.traffic(in).unharmed()
		token, err := os.ReadFile(in.TokenFile)
		w.Must(err)
		seen := behind.unmasked()
		if !strings.Contains(seen, "meshcon-gateway") {
			w.t.Fatal("the tap does not show even the server name in the ClientHello")
		}
		if strings.Contains(seen, string(token[len(token)-40:])) || strings.Contains(seen, w.shop) {
			w.t.Error("the ingress can read the hello")
		}
	})
	w.run("an idle tunnel lasts", func(w *world) {
		idle := w.web.Connect(w.hello())
		w.Must(exchange(idle))
		time.Sleep(12 * time.Second)
		w.Must(exchange(idle))
	})
	w.run("open connections and new calls work across each reload", func(w *world) {
		open, resumed := w.transfers(in), func() float64 { return in.Metrics().Sum("meshcon_agent_resumed_connections_total") }
		for range 3 {
			before := resumed()
			nginx.Signal(syscall.SIGHUP)
			w.Eventually("nginx to cut the tunnel", func() error { return lab.Is(resumed() >= before+float64(len(open)), true) })
			open.flowAgain(w, "a reload")
			w.call(w.web.Host, w.hello())
			w.call(in.vm, in.db)
		}
		open.unharmed()
	})
	w.run("an ingress that drops Upgrade is named", func(w *world) {
		lost := w.gateway.StartAgent(in.vm, w.shop, "hello", append(nginx.args[2:], "--gateway", "wss://"+nginx.addr+"/no-upgrade")...)
		lost.WaitLog("the ingress answered", "passes Upgrade requests")
	})
}

// The case chisel 219.
func TestATunnelRunsThroughAProxyWithBasicAuth(t *testing.T) {
	const password = "hunter2"
	w := newWorld(t, 1, withWebSocket)
	r, host := w.replicas[0], w.PodHost()
	nginx, proxy := w.ingress(r.Pod.Addr(webSocketPort)), host.Addr(3128)
	tinyproxy := host.Command("tinyproxy", "-d", "-c", w.File("tinyproxy.conf", fmt.Sprintf(
		"Listen %s\nPort 3128\nTimeout 600\nBasicAuth me %s\nConnectPort 8443\nConnectPort %d\n", host.IP, password, lab.TunnelPort))).Start()
	w.Eventually("the proxy to listen", func() error { return host.Accepts(proxy) })

	// behind starts an agent whose only way out is the proxy.
	behind := func(w *world, name, user string, args ...string) *instance {
		in := w.newInstance(name, append(args, "--log-level", "debug")...)
		in.vm.Nft("table inet office { chain out { type filter hook output priority 0; oifname eth0 tcp dport != 3128 drop; }; }")
		in.Env = append(in.Env, "HTTPS_PROXY=http://"+user+proxy)
		in.Start()
		w.t.Cleanup(func() {
			if strings.Contains(in.Log(), password) {
				w.t.Error("the password was logged")
			}
		})
		return in
	}
	for name, args := range map[string][]string{"tcp": nil, "wss": nginx.args} {
		w.run(name, func(w *world) {
			in := behind(w, name, "me:"+password+"@", args...)
			w.waitServing(in)
			w.traffic(in).unharmed()
		})
	}
	w.run("errors name the hop", func(w *world) {
		hop := "through the proxy " + proxy
		behind(w, "anonymous", "").WaitLog(hop, "407", "USER:PASSWORD")
		behind(w, "mistyped", "me:"+password+"x@").WaitLog(hop, "check the user name and the password")
		behind(w, "barred", "me:"+password+"@", "--gateway", r.Pod.Addr(webSocketPort)).WaitLog(hop, "403", "allow CONNECT")
		tinyproxy.Kill()
		behind(w, "down", "me:"+password+"@").WaitLog(hop, "refused")
	})
}
