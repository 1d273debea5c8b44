package host

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/names"
	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/resolver"
	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/tun"
	"github.com/meshcon/meshcon/meshcon/internal/direct"
)

const (
	// tableCalls leads the made-up ranges and each --route to the device, and tableDNS everything.
	tableCalls = 15441
	tableDNS   = 15442
	// ourProtocol marks our rules, so that no other program's is deleted.
	ourProtocol = 154
)

// The priorities of our rules, which come before those of Tailscale and wg-quick.
const (
	passOwnSockets = 4960 + iota
	takeNewConnections
	passTheRest
	lookUpCalls
	lookUpDNS
	goOn
)

// rules returns those of one family. They take only what a program on this machine starts. So neither the
// replies to a connection that came from a routed range, nor the packets that the machine forwards, are captured.
func rules(madeUp netip.Prefix) (all []*netlink.Rule) {
	add := func(priority int, set func(*netlink.Rule)) {
		rule := ourRule(madeUp, priority)
		set(rule)
		all = append(all, rule)
	}
	take := func(from, to *net.IPNet) {
		add(takeNewConnections, func(r *netlink.Rule) { r.IifName, r.Src, r.Dst, r.Goto = "lo", from, to, lookUpCalls })
	}
	// Each rule is added before those that jump to it, and the tables come into use last.
	add(goOn, func(r *netlink.Rule) { r.Type = unix.FR_ACT_NOP })
	add(passOwnSockets, func(r *netlink.Rule) { r.Mark, r.Goto = direct.Mark, goOn })
	// A new connection has no source address yet. Its route then gives it the device's.
	machine := names.Machine(madeUp)
	if machine.Is4() {
		add(passTheRest, func(r *netlink.Rule) { r.Goto = goOn })
	} else {
		// IPv6 cannot match the lack of a source, so these two halves match its presence.
		for _, half := range []string{"::/1", "8000::/1"} {
			add(passTheRest, func(r *netlink.Rule) { r.Src, r.Goto = tun.IPNet(netip.MustParsePrefix(half)), goOn })
		}
	}
	add(lookUpCalls, func(r *netlink.Rule) { r.Table = tableCalls })
	if machine.Is4() {
		take(tun.IPNet(netip.PrefixFrom(netip.IPv4Unspecified(), 32)), nil)
	}
	take(tun.IPNet(netip.PrefixFrom(machine, machine.BitLen())), nil)
	take(nil, tun.IPNet(madeUp))
	return all
}

func ourRule(family netip.Prefix, priority int) *netlink.Rule {
	rule := netlink.NewRule()
	rule.Family, rule.Priority, rule.Protocol = unix.AF_INET6, priority, ourProtocol
	if family.Addr().Is4() {
		rule.Family = unix.AF_INET
	}
	return rule
}

// addRules adds those that are missing. With allDNS, each query to another machine's port 53 comes to the device.
func (h *Host) addRules(allDNS bool) error {
	for _, madeUp := range h.Ranges.All() {
		wanted, dns := rules(madeUp), ourRule(madeUp, lookUpDNS)
		dns.Table, dns.Dport = tableDNS, netlink.NewRulePortRange(resolver.Port, resolver.Port)
		if allDNS {
			wanted = append(wanted, dns)
		} else {
			_ = netlink.RuleDel(dns) // there is usually none
		}
		for _, rule := range wanted {
			if err := netlink.RuleAdd(rule); err != nil && !errors.Is(err, unix.EEXIST) {
				return fmt.Errorf("adding the routing rule %d: %w", rule.Priority, err)
			}
		}
	}
	return nil
}

// deleteRules takes the tables out of use first.
func (h *Host) deleteRules() {
	for _, family := range tun.Everything() {
		for _, priority := range []int{lookUpDNS, lookUpCalls, takeNewConnections, passTheRest, passOwnSockets, goOn} {
			for err := error(nil); err == nil; {
				err = netlink.RuleDel(ourRule(family, priority))
			}
		}
	}
}
