package netstack

import (
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/tun"
)

// A link joins the stack to a device. It reads through Go's poller, so that a deadline can end a read.
type link struct {
	*channel.Endpoint // for all but WritePackets
	device            *os.File
	raw               syscall.RawConn
}

func newLink(device *os.File) (*link, error) {
	raw, err := device.SyscallConn()
	l := &link{Endpoint: channel.New(0, tun.MTU, ""), device: device, raw: raw}
	l.LinkEPCapabilities = stack.CapabilityRXChecksumOffload // no wire lies between the kernel and us
	return l, err
}

func (l *link) WritePackets(packets stack.PacketBufferList) (int, tcpip.Error) {
	for _, packet := range packets.AsSlice() {
		// The kernel takes or drops a packet at once, and TCP repeats a dropped one.
		if l.raw.Control(func(fd uintptr) { _, _ = unix.Writev(int(fd), packet.AsSlices()) }) != nil {
			return 0, &tcpip.ErrClosedForSend{}
		}
	}
	return packets.Len(), nil
}

// receive passes the device's packets to the stack, until a read fails.
func (l *link) receive() error {
	large := buffer.NewViewSize(tun.MTU)
	defer func() { large.Release() }()
	for {
		n, err := l.device.Read(large.AsSlice())
		if err != nil {
			return err
		}
		protocol, ok := carried(large.AsSlice()[:n])
		if !ok {
			continue
		}
		// The stack limits a connection's queue by its bytes, so a small packet must not pin a large buffer.
		var view *buffer.View
		if n < tun.MTU/2 {
			view = buffer.NewViewWithData(large.AsSlice()[:n])
		} else {
			view, large = large, buffer.NewViewSize(tun.MTU)
			view.CapLength(n)
		}
		packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithView(view)})
		l.InjectInbound(protocol, packet)
		packet.DecRef()
	}
}

// carried reports whether a packet is TCP or UDP for one host. The stack would answer any ping, whether or not its host exists.
func carried(packet []byte) (tcpip.NetworkProtocolNumber, bool) {
	var network tcpip.NetworkProtocolNumber
	var transport tcpip.TransportProtocolNumber
	var to tcpip.Address
	switch version := header.IPVersion(packet); {
	case version == header.IPv4Version && len(packet) >= header.IPv4MinimumSize:
		ip := header.IPv4(packet)
		network, transport, to = header.IPv4ProtocolNumber, ip.TransportProtocol(), ip.DestinationAddress()
	case version == header.IPv6Version && len(packet) >= header.IPv6MinimumSize+header.IPv6FragmentHeaderSize:
		ip := header.IPv6(packet)
		network, transport, to = header.IPv6ProtocolNumber, ip.TransportProtocol(), ip.DestinationAddress()
		if ip.NextHeader() == header.IPv6FragmentHeader {
			transport = header.IPv6Fragment(packet[header.IPv6MinimumSize:]).TransportProtocol()
		}
	}
	addr, _ := netip.AddrFromSlice(to.AsSlice())
	return network, (transport == header.TCPProtocolNumber || transport == header.UDPProtocolNumber) &&
		(addr.IsGlobalUnicast() || addr.IsLinkLocalUnicast())
}
