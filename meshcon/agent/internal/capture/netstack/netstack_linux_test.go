package netstack

import (
	"context"
	"net/netip"
	"os"
	"testing"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/meshcon/meshcon/meshcon/internal/datagram"
)

func packet(key datagram.Key, payload string) []byte {
	ip := make(header.IPv4, header.IPv4MinimumSize)
	udp := udpHeader(key.Remote, key.Local, len(payload))
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(ip)) + udp.Length(), TTL: 64, Protocol: uint8(header.UDPProtocolNumber), SrcAddr: address(key.Remote), DstAddr: address(key.Local),
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	return []byte(string(ip) + string(udp) + payload)
}

// A socket pair stands in for the device, which the end-to-end tests have.
func FuzzPacket(f *testing.F) {
	key := datagram.Key{Local: netip.MustParseAddrPort("198.18.0.9:7"), Remote: netip.MustParseAddrPort("198.18.0.1:4000")}
	good := packet(key, "still served")
	f.Add(packet(key, ""))
	f.Add(good[:len(good)-3])
	f.Add(append([]byte{0x60, 0, 0, 0, 0, 8, header.IPv6FragmentHeader}, make([]byte, 41)...))
	f.Add(packet(datagram.Key{Local: netip.MustParseAddrPort("224.0.0.251:5353"), Remote: key.Remote}, "multicast"))
	f.Fuzz(func(t *testing.T, first []byte) {
		fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			t.Fatal(err)
		}
		device, kernel := os.NewFile(uintptr(fds[0]), "device"), os.NewFile(uintptr(fds[1]), "kernel")
		defer device.Close()
		defer kernel.Close()
		s, err := New(device)
		if err != nil {
			t.Fatal(err)
		}
		for _, p := range [][]byte{append(first[:len(first):len(first)], 0), good} {
			if _, err := kernel.Write(p[:min(len(p), 60000)]); err != nil {
				t.Fatal(err)
			}
		}
		ctx, served := context.WithCancel(t.Context())
		defer served()
		err = s.Run(ctx, Handlers{TCP: (*Request).Refuse, UDP: func(got datagram.Key, payload []byte) {
			if got.Local.Addr().IsMulticast() {
				t.Errorf("a datagram for %s was taken", got.Local)
			}
			if got == key && string(payload) == "still served" {
				served()
			}
		}})
		if err != nil {
			t.Error(err)
		}
	})
}
