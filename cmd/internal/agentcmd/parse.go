package agentcmd

import (
	"fmt"
	"strings"

	"github.com/meshcon/meshcon/meshcon/agent"
)

// These only take a flag's text apart. Config.Validate judges the parts.

// parseByProtocol sorts a flag's values by their ending, which is /udp, /tcp or none, and parses the rest of each.
func parseByProtocol[T any](flag string, texts []string, parse func(string) (T, error)) (tcp, udp []T, err error) {
	for _, text := range texts {
		rest, protocol, _ := strings.Cut(text, "/")
		value, err := parse(rest)
		switch {
		case strings.HasPrefix(protocol, "/"):
			return nil, nil, fmt.Errorf("%s %q holds a URL: write only the host and the port", flag, text)
		case err != nil:
			return nil, nil, err
		case strings.EqualFold(protocol, "udp"):
			udp = append(udp, value)
		case rest == text || strings.EqualFold(protocol, "tcp"):
			tcp = append(tcp, value)
		default:
			return nil, nil, fmt.Errorf("%s %q ends in no protocol: write /udp, or nothing for TCP", flag, text)
		}
	}
	return tcp, udp, nil
}

// parsePort reads NAME=[HOST:]PORT.
func parsePort(text string) (agent.Port, error) {
	name, addr, _ := strings.Cut(text, "=")
	if name == "" || addr == "" {
		return agent.Port{}, fmt.Errorf("--port %q is not NAME=[HOST:]PORT: write the name from spec.ports and the app's port, such as http=8080", text)
	}
	return agent.Port{Name: name, Addr: onLoopback(addr)}, nil
}

// parseForward reads [ADDR:]PORT:SERVICE[.NAMESPACE]:PORT.
func parseForward(text string) (agent.Forward, error) {
	fields := strings.Split(text, ":")
	if len(fields) < 3 || fields[0] == "" {
		return agent.Forward{}, fmt.Errorf("--forward %q is not [ADDR:]PORT:SERVICE[.NAMESPACE]:PORT: write it like 5432:db.shop:5432", text)
	}
	local, target := fields[:len(fields)-2], fields[len(fields)-2:]
	return agent.Forward{Addr: onLoopback(strings.Join(local, ":")), Target: strings.Join(target, ":")}, nil
}

// onLoopback turns a bare port into an address. The agent takes localhost to mean both address families.
func onLoopback(addr string) string {
	if addr == "" || strings.Contains(addr, ":") {
		return addr
	}
	return "localhost:" + addr
}
