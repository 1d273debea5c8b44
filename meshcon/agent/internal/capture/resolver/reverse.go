package resolver

import (
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"
)

// The names of addresses are their bytes, or for IPv6 their hex digits, backwards under these domains.
const reverse4, reverse6 = ".in-addr.arpa", ".ip6.arpa"

// ReverseZone returns the smallest domain that holds the names of a range's addresses.
func ReverseZone(p netip.Prefix) string {
	if p.Addr().Is4() {
		return backwards(strings.Split(p.Addr().String(), ".")[:p.Bits()/8], ".") + reverse4
	}
	return backwards(strings.Split(hex.EncodeToString(p.Addr().AsSlice()), "")[:p.Bits()/4], ".") + reverse6
}

// reversed returns the address that a reverse lookup asks about.
func reversed(name string) (addr netip.Addr, ok bool) {
	if labels, ok := strings.CutSuffix(name, reverse4); ok {
		addr, _ = netip.ParseAddr(backwards(strings.Split(labels, "."), "."))
		return addr, addr.Is4()
	}
	if labels, ok := strings.CutSuffix(name, reverse6); ok {
		bytes, err := hex.DecodeString(backwards(strings.Split(labels, "."), ""))
		addr, _ = netip.AddrFromSlice(bytes)
		return addr, err == nil && addr.Is6()
	}
	return addr, false
}

func backwards(labels []string, separator string) string {
	slices.Reverse(labels)
	return strings.Join(labels, separator)
}
