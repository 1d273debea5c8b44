package agent_test

import (
	"net"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/meshcon/meshcon/meshcon/agent"
)

func valid() agent.Config {
	return agent.Config{Gateways: []string{" gw:15441\r"}, Workload: "shop/hello.v2", Token: agent.TokenFile("token")}
}

func TestAMistakeNamesItsFlag(t *testing.T) {
	if err := valid().Validate(); err != nil {
		t.Fatal(err)
	}
	for want, spoil := range map[string]func(*agent.Config){
		"--gateway is required":         func(c *agent.Config) { c.Gateways = nil },
		"--gateway: ":                   func(c *agent.Config) { c.Gateways = []string{"https://gw"} },
		"--ca-pin: a pin is":            func(c *agent.Config) { c.CAPins = []string{"sha256:abc"} },
		"--ca-file: ":                   func(c *agent.Config) { c.CAFiles = []string{"missing.pem"} },
		`--workload "hello"`:            func(c *agent.Config) { c.Workload = "hello" },
		`--workload "Shop/hello"`:       func(c *agent.Config) { c.Workload = "Shop/hello" },
		"a token is required":           func(c *agent.Config) { c.Token = nil },
		"--probe: ":                     func(c *agent.Config) { c.Probe = "/healthz" },
		`--port: "HTTP" is not`:         func(c *agent.Config) { c.Ports = []agent.Port{{"HTTP", ":1"}} },
		"--port http is given twice":    func(c *agent.Config) { c.Ports = []agent.Port{{"http", ":1"}, {"http", ":2"}} },
		`--port http: "0" is not`:       func(c *agent.Config) { c.Ports = []agent.Port{{"http", ":0"}} },
		"with an IPv6 host in bracket":  func(c *agent.Config) { c.Ports = []agent.Port{{"http", "::1:80"}} },
		`--forward: "x" is not a port`:  func(c *agent.Config) { c.Forwards = []agent.Forward{{":x", "db:1"}} },
		"only by name":                  func(c *agent.Config) { c.Forwards = []agent.Forward{{":1", "10.0.0.1:1"}} },
		"--dial-from 0.0.0.0 cannot be": func(c *agent.Config) { c.DialFrom = netip.IPv4Unspecified() },
		"127.0.0.6 cannot reach ::1":    func(c *agent.Config) { c.DialFrom, c.UDPPorts = notLocal, []agent.Port{{"dns", "[::1]:53"}} },
		"in the captured command's": func(c *agent.Config) {
			c.DialFrom, c.Ports, c.Capture.Mode = netip.MustParseAddr("10.0.0.5"), []agent.Port{{"http", "localhost:80"}}, agent.CaptureCommand
		},
		`--proxy-protocol: "dns" is not a served TCP`: func(c *agent.Config) { c.UDPPorts, c.ProxyProtocol = []agent.Port{{"dns", ":53"}}, []string{"dns"} },
		"--proxy: ":       func(c *agent.Config) { c.ProxyAddr = "http://localhost:1" },
		"--health-addr: ": func(c *agent.Config) { c.HealthAddr = ":65536" },
	} {
		cfg := valid()
		spoil(&cfg)
		_, err := agent.New(cfg)
		wantError(t, err, want)
	}
}

func FuzzValidateTarget(f *testing.F) {
	for _, seed := range []string{"db:80", "DB.shop.svc.corp.example.:1", "[::1]:80", "db.svc.:0", "a.svc.b\n:1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, target string) {
		if agent.ValidateTarget(target) != nil {
			return
		}
		host, port, _ := net.SplitHostPort(target)
		unfit := strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || r > '~' })
		if n, _ := strconv.Atoi(port); unfit || net.ParseIP(host) != nil || n < 1 || n > 65535 {
			t.Errorf("%q was accepted", target)
		}
	})
}

// notLocal is on loopback, yet is not the address that apps trust.
var notLocal = netip.MustParseAddr("127.0.0.6")
