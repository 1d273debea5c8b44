// Package names gives each cluster name made-up addresses, so that no range of the cluster's can clash with the machine's network.
package names

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

const (
	// A range has 2^maxHostBits slots at most, and each slot is one address of each family.
	minHostBits, maxHostBits = 8, 14

	slotMachine  = 1
	slotResolver = 2
)

var (
	// RFC 2544 keeps this for benchmarks, so real networks do not use it.
	defaultV4 = netip.MustParsePrefix("198.18.0.0/15")
	// A unique local prefix, which spells "meshc".
	defaultV6 = netip.MustParsePrefix("fd6d:6573:6863::/96")
)

// Ranges are where made-up addresses come from. V6 is zero on a machine without IPv6.
type Ranges struct{ V4, V6 netip.Prefix }

// A Use is a range that made-up addresses must stay out of, and the words that name it in a message.
type Use struct {
	Prefix netip.Prefix
	By     string
}

// CheckSize reports whether a range is large enough.
func CheckSize(p netip.Prefix) error {
	if hostBits(p) < minHostBits {
		return fmt.Errorf("%s is too small: give a /%d or a larger range", p, p.Addr().BitLen()-minHostBits)
	}
	return nil
}

// Choose returns the asked range, which may be zero, and for each other family the first default that is not in use.
func Choose(asked netip.Prefix, used []Use) (r Ranges, err error) {
	if r.V4, err = choose(asked, defaultV4, used); err == nil {
		r.V6, err = choose(asked, defaultV6, used)
	}
	return r, err
}

func choose(asked, fallback netip.Prefix, used []Use) (netip.Prefix, error) {
	clash := func(p netip.Prefix) int {
		return slices.IndexFunc(used, func(u Use) bool { return u.Prefix.Overlaps(p) })
	}
	if asked.IsValid() && asked.Addr().Is4() == fallback.Addr().Is4() {
		if i := clash(asked); i >= 0 {
			return asked, fmt.Errorf("--capture-range %s clashes with %s: choose a range that this machine does not use", asked, used[i].By)
		}
		return asked, nil
	}
	const candidates = 8
	for n := range candidates {
		part := netip.PrefixFrom(at(fallback, n<<maxHostBits), fallback.Addr().BitLen()-maxHostBits)
		if clash(part) < 0 {
			return part, nil
		}
	}
	return fallback, errors.New("made-up addresses would come from " + fallback.String() + ", which clashes with " +
		used[clash(fallback)].By + ": give --capture-range a range that this machine does not use")
}

// All returns the ranges that are set.
func (r Ranges) All() []netip.Prefix {
	if !r.V6.IsValid() {
		return []netip.Prefix{r.V4}
	}
	return []netip.Prefix{r.V4, r.V6}
}

// Contains reports whether addr is in either range.
func (r Ranges) Contains(addr netip.Addr) bool { return r.V4.Contains(addr) || r.V6.Contains(addr) }

// Machine returns the address that captured programs have in one of the ranges.
func Machine(p netip.Prefix) netip.Addr { return at(p, slotMachine) }

// Resolver returns the address of the agent's DNS server.
func (r Ranges) Resolver() netip.Addr { return at(r.V4, slotResolver) }

func (r Ranges) slots() int {
	bits := maxHostBits
	for _, p := range r.All() {
		bits = min(bits, hostBits(p))
	}
	return 1 << bits
}

func (r Ranges) addresses(slot int) (addrs []netip.Addr) {
	for _, p := range r.All() {
		addrs = append(addrs, at(p, slot))
	}
	return addrs
}

// slot is the inverse of addresses.
func (r Ranges) slot(addr netip.Addr) (slot int, ok bool) {
	bytes := addr.As16()
	slot = int(binary.BigEndian.Uint16(bytes[14:])) & (r.slots() - 1)
	return slot, at(r.V4, slot) == addr || r.V6.IsValid() && at(r.V6, slot) == addr
}

// usable leaves out the addresses that end in 0 or 255, which some programs take for a network's own.
func usable(slot int) bool { return slot > slotResolver && slot&0xff != 0 && slot&0xff != 0xff }

func hostBits(p netip.Prefix) int { return p.Addr().BitLen() - p.Bits() }

// at returns the nth address of a range.
func at(p netip.Prefix, n int) netip.Addr {
	bytes := p.Addr().As16()
	binary.BigEndian.PutUint32(bytes[12:], binary.BigEndian.Uint32(bytes[12:])+uint32(n))
	return netip.AddrFrom16(bytes).Unmap()
}
