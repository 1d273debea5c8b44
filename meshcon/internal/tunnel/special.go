package tunnel

import (
	"net/netip"
	"slices"
)

// metadataServers are the clouds' that lie outside the link-local ranges.
var metadataServers = []netip.Addr{
	netip.MustParseAddr("fd00:ec2::254"),   // AWS
	netip.MustParseAddr("fd20:ce::254"),    // Google Cloud
	netip.MustParseAddr("168.63.129.16"),   // Azure
	netip.MustParseAddr("100.100.100.200"), // Alibaba Cloud
}

// IsSpecial reports whether addr is one that no Service may lead a call to: a loopback,
// link-local or multicast address, or a cloud's metadata server.
func IsSpecial(addr netip.Addr) bool {
	return !addr.IsGlobalUnicast() || slices.Contains(metadataServers, addr.Unmap().WithZone(""))
}
