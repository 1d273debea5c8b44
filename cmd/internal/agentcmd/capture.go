package agentcmd

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/meshcon/meshcon/meshcon/agent"
)

type captureFlags struct {
	mode, madeUp string
	routes       []string
}

func (c *captureFlags) add(f *pflag.FlagSet) {
	f.StringVar(&c.mode, "capture", "", "let the COMMAND, or with CAP_NET_ADMIN every program, call Services by name with no proxy setting: `command|host` (Linux)")
	f.StringArrayVar(&c.routes, "route", nil, "with --capture, send connections to this `CIDR` into the cluster, as calls by address (repeats)")
	f.StringVar(&c.madeUp, "capture-range", "", "with --capture, the `CIDR` of the addresses that are made up for names (default an unused part of 198.18.0.0/15)")
}

func (c *captureFlags) chosenMode() agent.CaptureMode {
	return agent.CaptureMode(strings.ToLower(strings.TrimSpace(c.mode)))
}

func (c *captureFlags) parse(wrapping bool) (capture agent.Capture, err error) {
	capture.Mode = c.chosenMode()
	if capture.Mode == agent.CaptureCommand && !wrapping {
		return capture, errors.New("--capture command has no command to run: add -- COMMAND, or use --capture host")
	}
	for _, list := range c.routes {
		for text := range strings.SplitSeq(list, ",") { // as Kubernetes gives the ranges of two families
			route, err := parseRange("--route", text)
			if err != nil {
				return capture, err
			}
			capture.Routes = append(capture.Routes, route)
		}
	}
	if c.madeUp != "" {
		capture.Range, err = parseRange("--capture-range", c.madeUp)
	}
	return capture, err
}

func parseRange(flag, text string) (netip.Prefix, error) {
	p, err := netip.ParsePrefix(strings.TrimSpace(text))
	if err == nil {
		return p, nil
	}
	if addr, err := netip.ParseAddr(strings.TrimSpace(text)); err == nil && flag == "--route" {
		return p, fmt.Errorf("%s %q is not a CIDR: for that one address, write %s", flag, text, netip.PrefixFrom(addr, addr.BitLen()))
	}
	return p, fmt.Errorf("%s %q is not a CIDR: write an address and a prefix length, such as 10.244.0.0/16", flag, text)
}

// needsProxy reports whether a wrapped command must be told of the agent's proxy. A captured one
// must only if the machine has a proxy of its own, to which the command would take cluster names too.
func (o *options) needsProxy() bool {
	return o.capture.mode == "" || o.ProxyAddr != "" || slices.ContainsFunc(os.Environ(), func(pair string) bool {
		name, value, _ := strings.Cut(pair, "=")
		return value != "" && slices.Contains([]string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"}, strings.ToUpper(name))
	})
}
