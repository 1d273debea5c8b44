package app

import (
	"fmt"
	"net"
	"net/netip"
	"syscall"
)

// From returns dialer with a source address, which the zero Addr leaves to the kernel.
//
// The address is chosen for each IP that a name resolves to, since any name may lead to loopback.
func From(dialer net.Dialer, source netip.Addr) net.Dialer {
	if !source.IsValid() {
		return dialer
	}
	control := dialer.Control
	dialer.Control = func(network, address string, raw syscall.RawConn) error {
		if control != nil {
			// First, since it may replace the socket.
			if err := control(network, address, raw); err != nil {
				return err
			}
		}
		target, _ := netip.ParseAddrPort(address) // one with no host is this machine
		if applies, err := sourceApplies(source, target.Addr()); !applies || err != nil {
			return err
		}
		return bind(raw, source)
	}
	return dialer
}

// sourceApplies reports whether a dial of target leaves from source. The other address family
// is an error, or an app that trusts ::1 would be called from there after all.
func sourceApplies(source, target netip.Addr) (bool, error) {
	switch target = target.Unmap(); {
	case source.IsLoopback() && target.IsValid() && !isLocal(target):
		return false, nil
	case target.IsValid() && source.Is4() != target.Is4():
		return false, fmt.Errorf("--dial-from %s cannot reach %s: give both the same address family", source, target)
	}
	return true, nil
}

func isLocal(ip netip.Addr) bool { return ip.IsLoopback() || ip.IsUnspecified() }

// Check returns an error if addr can be seen to be out of reach from the Dialer's source address.
// captured says that the app's loopback will be that of a network namespace of its own.
func (d *Dialer) Check(addr string, captured bool) error {
	if !d.Source.IsValid() {
		return nil
	}
	host, _, _ := net.SplitHostPort(addr)
	if captured && onThisMachine(host) && !d.Source.IsLoopback() {
		return fmt.Errorf("--dial-from %s is not an address in the captured command's network: use one on loopback, such as 127.0.0.6", d.Source)
	}
	ip, _ := netip.ParseAddr(host) // a name is judged at each dial
	_, err := sourceApplies(d.Source, ip)
	return err
}
