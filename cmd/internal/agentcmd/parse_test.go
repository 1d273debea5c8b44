package agentcmd

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/meshcon/meshcon/meshcon/agent"
)

var (
	ports = map[string]agent.Port{
		"http=8080":       {Name: "http", Addr: "localhost:8080"},
		"db=10.0.0.5:543": {Name: "db", Addr: "10.0.0.5:543"},
		"http=[::1]:80":   {Name: "http", Addr: "[::1]:80"},
		"8080":            {},
		"=80":             {},
	}
	forwards = map[string]agent.Forward{
		"5432:db.shop:5432":  {Addr: "localhost:5432", Target: "db.shop:5432"},
		"0.0.0.0:8080:db:80": {Addr: "0.0.0.0:8080", Target: "db:80"},
		"[::1]:8080:db:80":   {Addr: "[::1]:8080", Target: "db:80"},
		"db:80":              {},
		":8080:db:80":        {}, // not a silent way to listen on every address
	}
)

func TestPortsAndForwardsAreTakenApart(t *testing.T) {
	for text, want := range ports {
		if got, err := parsePort(text); got != want || (err != nil) != (want == agent.Port{}) {
			t.Errorf("--port %s: got %v, %v", text, got, err)
		}
	}
	for text, want := range forwards {
		if got, err := parseForward(text); got != want || (err != nil) != (want == agent.Forward{}) {
			t.Errorf("--forward %s: got %v, %v", text, got, err)
		}
	}
}

func TestAnEndingChoosesTheProtocol(t *testing.T) {
	tcp, udp, err := parseByProtocol("--port", []string{"a=1", "b=2/udp", "c=[::1]:3/UDP", "d=4/tcp"}, parsePort)
	if got := fmt.Sprint(tcp, udp, err); got != "[{a localhost:1} {d localhost:4}] [{b localhost:2} {c [::1]:3}] <nil>" {
		t.Errorf("got %s", got)
	}
	for text, want := range map[string]string{"a=1/sctp": "write /udp", "a=1/": "write /udp", "a=http://localhost:1": "holds a URL", "/udp": "NAME="} {
		if _, _, err := parseByProtocol("--port", []string{text}, parsePort); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func validate(cfg agent.Config) error {
	cfg.Gateways, cfg.Workload, cfg.Token = []string{"gw"}, "shop/hello", agent.TokenFile("token")
	return cfg.Validate()
}

func FuzzPortFlag(f *testing.F) {
	for seed := range ports {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		port, err := parsePort(text)
		if err != nil || validate(agent.Config{Ports: []agent.Port{port}}) != nil {
			return
		}
		if again, _ := parsePort(port.Name + "=" + port.Addr); again != port {
			t.Errorf("%q became %v, then %v", text, port, again)
		}
	})
}

func FuzzForwardFlag(f *testing.F) {
	for seed := range forwards {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		forward, err := parseForward(text)
		if err != nil || validate(agent.Config{Forwards: []agent.Forward{forward}}) != nil {
			return
		}
		host, _, _ := net.SplitHostPort(forward.Addr)
		if asked := host != "" && strings.Contains(text, host); !asked && host != "localhost" {
			t.Errorf("%q listens on %q", text, forward.Addr)
		}
	})
}
