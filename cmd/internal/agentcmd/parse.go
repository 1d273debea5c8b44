package agentcmd

import (
	"fmt"
	"strings"

	"github.com/meshcon/meshcon/meshcon/agent"
)

// These only take a flag's text apart. Config.Validate judges the parts.

// parsePort reads NAME=[HOST:]PORT.
func parsePort(text string) (agent.Port, error) {
	name, addr, _ := strings.Cut(text, "=")
	if name == "" || addr == "" {
		return agent.Port{}, fmt.Errorf("--port %q is not NAME=[HOST:]PORT: write the name from spec.ports and the app's port, such as http=8080", text)
	}
	if !strings.Contains(addr, ":") {
		addr = "localhost:" + addr // either family: apps differ in which they bind
	}
	return agent.Port{Name: name, Addr: addr}, nil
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

// onLoopback turns a bare port into an address.
func onLoopback(addr string) string {
	if addr == "" || strings.Contains(addr, ":") {
		return addr
	}
	return "127.0.0.1:" + addr
}
