//go:build !linux

package listening

import "net/netip"

// At reports whether this machine is known to have a TCP listener for addr. Only on Linux is any known.
func At(netip.AddrPort) bool { return false }
