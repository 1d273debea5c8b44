package netstack

import (
	"errors"
	"net/netip"
	"slices"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"github.com/meshcon/meshcon/meshcon/internal/datagram"
)

// Send gives a program a datagram from the key's local end.
func (s *Stack) Send(key datagram.Key, payload []byte) error {
	from, to := address(key.Local), address(key.Remote)
	udp := udpHeader(key.Local, key.Remote, len(payload))
	sum := header.PseudoHeaderChecksum(header.UDPProtocolNumber, from, to, udp.Length())
	if sum = udp.CalculateChecksum(checksum.Checksum(payload, sum)); sum != 0xffff { // a zero would mean that there is none
		sum = ^sum
	}
	udp.SetChecksum(sum)
	return s.write(key, header.UDPProtocolNumber, udp, payload)
}

// Reject tells a program that nothing listens at the key's local end. On a connected socket, its next call fails.
func (s *Stack) Reject(key datagram.Key) {
	from, to := address(key.Local), address(key.Remote)
	// The kernel finds the socket by the headers of a datagram that it could have sent.
	udp := udpHeader(key.Remote, key.Local, 0)
	if key.Local.Addr().Is4() {
		ip, icmp := make(header.IPv4, header.IPv4MinimumSize), make(header.ICMPv4, header.ICMPv4MinimumSize)
		ip.Encode(&header.IPv4Fields{TotalLength: uint16(len(ip) + len(udp)), Protocol: uint8(header.UDPProtocolNumber), SrcAddr: to, DstAddr: from})
		quoted := slices.Concat([]byte(ip), udp)
		icmp.SetType(header.ICMPv4DstUnreachable)
		icmp.SetCode(header.ICMPv4PortUnreachable)
		icmp.SetChecksum(header.ICMPv4Checksum(icmp, checksum.Checksum(quoted, 0)))
		_ = s.write(key, header.ICMPv4ProtocolNumber, icmp, quoted)
		return
	}
	ip, icmp := make(header.IPv6, header.IPv6MinimumSize), make(header.ICMPv6, header.ICMPv6DstUnreachableMinimumSize)
	ip.Encode(&header.IPv6Fields{PayloadLength: uint16(len(udp)), TransportProtocol: header.UDPProtocolNumber, SrcAddr: to, DstAddr: from})
	quoted := slices.Concat([]byte(ip), udp)
	icmp.SetType(header.ICMPv6DstUnreachable)
	icmp.SetCode(header.ICMPv6PortUnreachable)
	icmp.SetChecksum(header.ICMPv6Checksum(header.ICMPv6ChecksumParams{
		Header: icmp, Src: from, Dst: to, PayloadCsum: checksum.Checksum(quoted, 0), PayloadLen: len(quoted),
	}))
	_ = s.write(key, header.ICMPv6ProtocolNumber, icmp, quoted)
}

func udpHeader(from, to netip.AddrPort, size int) header.UDP {
	udp := make(header.UDP, header.UDPMinimumSize)
	udp.Encode(&header.UDPFields{SrcPort: from.Port(), DstPort: to.Port(), Length: uint16(len(udp) + size)})
	return udp
}

// write leaves the IP header, and any fragments, to the stack.
func (s *Stack) write(key datagram.Key, protocol tcpip.TransportProtocolNumber, transport, payload []byte) error {
	network := header.IPv6ProtocolNumber
	if key.Local.Addr().Is4() {
		network = header.IPv4ProtocolNumber
	}
	route, err := s.stack.FindRoute(nic, address(key.Local), address(key.Remote), network, false)
	if err != nil {
		return errors.New(err.String())
	}
	defer route.Release()
	packet := stack.NewPacketBuffer(stack.PacketBufferOptions{
		ReserveHeaderBytes: int(route.MaxHeaderLength()) + len(transport), Payload: buffer.MakeWithData(payload),
	})
	defer packet.DecRef()
	copy(packet.TransportHeader().Push(len(transport)), transport)
	packet.TransportProtocolNumber = protocol
	if err := route.WritePacket(stack.NetworkHeaderParams{Protocol: protocol, TTL: route.DefaultTTL()}, packet); err != nil {
		return errors.New(err.String())
	}
	return nil
}

func address(a netip.AddrPort) tcpip.Address { return tcpip.AddrFromSlice(a.Addr().AsSlice()) }
