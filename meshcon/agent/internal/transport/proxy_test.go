package transport

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/meshcon/meshcon/meshcon/agent/internal/fake"
)

// through dials a name that only the proxy is ever asked about.
func through(ctx context.Context, proxy string) error {
	return greet(ctx, func(ctx context.Context) (net.Conn, error) {
		return must(NewNetwork(ProxyEnv{Config: httpproxy.Config{HTTPSProxy: proxy}}, "")).Dial(ctx, "gw.invalid:15441")
	})
}

func TestAnHTTPProxyGetsThePasswordAndIsNamedInErrors(t *testing.T) {
	proxy := fake.Serve(t, func(conn net.Conn) {
		r, err := http.ReadRequest(bufio.NewReader(conn))
		if err != nil {
			return
		}
		r.Header.Set("Authorization", r.Header.Get("Proxy-Authorization"))
		answer := "HTTP/1.1 407 hunter2\r\n\r\n"
		if _, password, _ := r.BasicAuth(); password == "hunter2@/" && r.RequestURI == "gw.invalid:15441" {
			answer = "HTTP/1.0 200 Connection established\r\n\r\nhi" // the far end speaks first
		}
		_, _ = io.WriteString(conn, answer)
	})
	expect(t, through(t.Context(), "me:hunter2%40%2F@"+proxy), "", false)
	expect(t, through(t.Context(), "http://me:hunter2@"+proxy), proxy+" (HTTPS_PROXY): it answered 407 Proxy Authentication Required: check the user", true)
	expect(t, through(t.Context(), proxy), "http://USER:PASSWORD@HOST:PORT", true)
	expect(t, through(t.Context(), "me:hunter2@"+fake.Closed), "through the proxy "+fake.Closed, false)
}

func TestASOCKSProxyResolvesTheName(t *testing.T) {
	proxy := fake.Serve(t, func(conn net.Conn) {
		for _, step := range [][2]string{
			{"\x05\x01\x00", "\x05\x00"},
			{"\x05\x01\x00\x03\x0agw.invalid\x3c\x51", "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00hi"},
		} {
			got := make([]byte, len(step[0]))
			if _, _ = io.ReadFull(conn, got); string(got) != step[0] {
				return
			}
			_, _ = io.WriteString(conn, step[1])
		}
	})
	expect(t, through(t.Context(), "socks5://"+proxy), "", false)
}

func TestASilentProxyIsGivenUpOn(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	proxy := fake.Serve(t, func(conn net.Conn) {
		time.AfterFunc(100*time.Millisecond, cancel)
		_, _ = io.Copy(io.Discard, conn)
	})
	expect(t, through(ctx, proxy), "through the proxy "+proxy, false)
}

func answering(answer []byte) (io.ReadWriter, *bytes.Reader) {
	r := bytes.NewReader(answer)
	return struct {
		io.Reader
		io.Writer
	}{r, io.Discard}, r
}

func TestAProxysAnswerIsExplained(t *testing.T) {
	for answer, c := range map[string]struct {
		want      string
		rejection bool
	}{
		"HTTP/1.1 200 OK\n\n":                 {"", false},
		"HTTP/1.1 403 No\r\n\r\n":             {"have it allow CONNECT to gw:1", true},
		"HTTP/1.1 503 No\r\n\r\n":             {"check that it can reach gw:1", false},
		"SSH-2.0\r\n\r\n":                     {"not HTTP", true},
		"HTTP/1.1 200 OK\r\n":                 {"reading its answer", false},
		strings.Repeat("x", maxProxyAnswer+1): {"too long", false},
	} {
		conn, _ := answering([]byte(answer))
		expect(t, connect(conn, nil, "gw:1"), c.want, c.rejection)
	}
}

func TestProxyVariables(t *testing.T) {
	for _, c := range []struct{ proxy, all, noProxy, own, want string }{
		{all: "socks://corp/", want: "corp:1080"},
		{all: "socks5://corp", proxy: "other:1", want: "other:1"},
		{all: "socks5://corp", noProxy: "gw.invalid"},
		{all: "socks5://localhost:1080", own: "127.0.0.1:1080"},
		{all: "socks4://corp"},
		{proxy: " corp\n", want: "corp:80"},
		{proxy: "socks5h://corp", want: "corp:1080"},
		{proxy: "corp:3128", noProxy: ".invalid"},
		{proxy: "http://localhost:3128", own: "127.0.0.1:3128"},
		{proxy: "http://localhost:3128", own: "127.0.0.1:1080", want: "localhost:3128"},
	} {
		n := must(NewNetwork(ProxyEnv{Config: httpproxy.Config{HTTPSProxy: c.proxy, NoProxy: c.noProxy}, AllProxy: c.all}, c.own))
		got := n.hopFor("https", "gw.invalid:443").URL
		if (got == nil) != (c.want == "") || got != nil && got.Host != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
	for _, bad := range []string{"me:hunter2%@corp", "http://me:1/hunter2@corp", "ftp://me:hunter2@corp"} {
		_, err := NewNetwork(ProxyEnv{Config: httpproxy.Config{HTTPSProxy: bad}}, "")
		expect(t, err, "HTTPS_PROXY ", false)
	}
}

// Linux takes 0.0.0.0 for this machine, and unlike loopback it is not exempt from proxies.
func TestAllProxyIsOneOfTwoWays(t *testing.T) {
	says := func(text string) string {
		return fake.Serve(t, func(conn net.Conn) {
			_, _ = io.WriteString(conn, text)
			_, _ = io.Copy(io.Discard, conn)
		})
	}
	unexempt := func(addr string) string { return strings.Replace(addr, "127.0.0.1", "0.0.0.0", 1) }
	open, closed := unexempt(says("direct")), unexempt(fake.Closed)
	working, barring := says("HTTP/1.1 200 OK\r\n\r\nby way"), says("HTTP/1.1 403 No\r\n\r\n")
	heard := func(conn net.Conn, err error) string {
		if err != nil {
			expect(t, err, "refused; and ", false)
			return err.Error()
		}
		defer conn.Close()
		return string(must(io.ReadAll(io.LimitReader(conn, 6))))
	}
	for _, c := range []struct{ proxy, target, gateway, caller string }{
		{working, open, "direct", "by way"},
		{working, closed, "by way", "by way"},
		{barring, open, "direct", "direct"},
		{barring, closed, "(ALL_PROXY): it answered 403", "(ALL_PROXY): it answered 403"},
		{"socks4://me:hunter2@corp", closed, "ALL_PROXY has an unknown scheme", "ALL_PROXY has an unknown scheme"},
	} {
		n := must(NewNetwork(ProxyEnv{AllProxy: c.proxy}, ""))
		gateway, caller := heard(n.dialGateway(t.Context(), c.target)), heard(n.Dial(t.Context(), c.target))
		if !strings.Contains(gateway, c.gateway) || !strings.Contains(caller, c.caller) {
			t.Errorf("%+v: the gateway's dial got %q, and the caller's %q", c, gateway, caller)
		}
	}
	for proxy, want := range map[string]string{working: "HTTP/1", fake.Closed: "direct"} {
		conn, via, err := must(NewNetwork(ProxyEnv{AllProxy: proxy}, "")).DialHTTP(t.Context(), open)
		if got := heard(conn, err); got != want || (via == nil) != (want == "direct") {
			t.Errorf("plain HTTP got %q by way of %v, want %q", got, via, want)
		}
	}
}

func FuzzParseProxy(f *testing.F) {
	f.Add("http://", "", "corp:3128")
	f.Add("", "1/", "[::1]")
	f.Add("socks5://", "#", "corp")
	f.Fuzz(func(t *testing.T, scheme, password, host string) {
		if strings.Contains(scheme+password+host, "hunter2") {
			return
		}
		// The host is all that is ever shown.
		u, err := parseProxy(scheme + "me:" + password + "hunter2@" + host)
		if err != nil && strings.Contains(err.Error(), "hunter2") || err == nil && strings.Contains(u.Host, "hunter2") {
			t.Errorf("the password shows in %v, %v", u, err)
		}
	})
}

func FuzzProxyAnswer(f *testing.F) {
	f.Add([]byte("HTTP/1.1 200 OK\r\nVia: x\r\n\r\n\x16\x03"))
	f.Add([]byte("HTTP/1.1 407 No\nContent-Length: 3\n\nabc"))
	f.Fuzz(func(t *testing.T, answer []byte) {
		conn, rest := answering(answer)
		if connect(conn, nil, "gw:1") != nil {
			return
		}
		head := strings.ReplaceAll(string(answer[:len(answer)-rest.Len()]), "\n\r\n", "\n\n")
		if strings.Index(head, "\n\n") != len(head)-2 {
			t.Errorf("read %q, which is not just the head", head)
		}
	})
}
