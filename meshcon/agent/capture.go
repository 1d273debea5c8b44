package agent

import (
	"errors"
	"fmt"
	"net/netip"
	"os/exec"

	"github.com/meshcon/meshcon/meshcon/agent/internal/capture"
	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/names"
)

// A CaptureMode says whose calls an agent captures.
type CaptureMode string

const (
	// CaptureCommand captures the command that [Agent.StartCaptured] starts. It needs no privilege.
	CaptureCommand CaptureMode = "command"
	// CaptureHost captures every program on the machine while [Agent.Run] lasts. It needs CAP_NET_ADMIN.
	CaptureHost CaptureMode = "host"
)

// Capture lets programs call Services by name, with no proxy setting. It works only on Linux.
type Capture struct {
	// Mode is empty for no capture (--capture).
	Mode CaptureMode
	// Routes are the cluster's addresses that programs may call as such (--route).
	Routes []netip.Prefix
	// Range is where the made-up addresses of names come from (--capture-range).
	// By default it is a part of 198.18.0.0/15 that no route of the machine uses.
	Range netip.Prefix
}

// uncapturable are the ranges that mean something only on the machine itself, or on its own link.
var uncapturable = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("224.0.0.0/4"),
	netip.MustParsePrefix("::/64"), netip.MustParsePrefix("fe80::/10"), netip.MustParsePrefix("ff00::/8"),
}

func (c Capture) check() error {
	switch {
	case c.Mode == "" && (len(c.Routes) > 0 || c.Range.IsValid()):
		return errors.New("--route and --capture-range apply only to a capture: add --capture command or --capture host")
	case c.Mode == "":
		return nil
	case c.Mode != CaptureCommand && c.Mode != CaptureHost:
		return fmt.Errorf("--capture %q is not a way to capture: write command or host", c.Mode)
	}
	for _, route := range c.Routes {
		if err := checkRange(route); err != nil {
			return fmt.Errorf("--route %w: give the range of the cluster's pods or Services", err)
		}
		if route.Overlaps(c.Range) {
			return fmt.Errorf("--capture-range %s clashes with --route %s: choose a range that nothing else uses", c.Range, route)
		}
	}
	if c.Range.IsValid() {
		if err := checkRange(c.Range); err != nil {
			return fmt.Errorf("--capture-range %w: choose a range that nothing else uses", err)
		}
		if err := names.CheckSize(c.Range); err != nil {
			return fmt.Errorf("--capture-range %w", err)
		}
	}
	return capture.CheckSystem()
}

func checkRange(p netip.Prefix) error {
	if !p.IsValid() {
		return errors.New("is not a range")
	}
	for _, reserved := range uncapturable {
		if p.Overlaps(reserved) {
			return fmt.Errorf("%s overlaps %s, which is the machine's own", p, reserved)
		}
	}
	return nil
}

func (a *Agent) newCapture() *capture.Capture {
	var routes []netip.Prefix
	for _, route := range a.cfg.Capture.Routes {
		routes = append(routes, route.Masked())
	}
	return capture.New(capture.Config{
		Routes: routes, Range: a.cfg.Capture.Range.Masked(),
		Namespace: a.parsed.namespace, Cluster: a.tunnels,
		Dialer: a.dialer, App: a.parsed.app, Registry: a.registry, Log: a.log,
	})
}

// StartCaptured takes the place of cmd.Start for an agent whose mode is [CaptureCommand], and may be called once.
// The command and its descendants get a network of their own, which leads through the agent until [Agent.Run] ends.
//
// This program's own file is started again to set that up, and never reaches its main function there.
func (a *Agent) StartCaptured(cmd *exec.Cmd) error {
	if a.cfg.Capture.Mode != CaptureCommand {
		return errors.New("the agent captures no command: set Config.Capture.Mode to CaptureCommand")
	}
	return a.capture.StartCommand(a.life, cmd)
}
