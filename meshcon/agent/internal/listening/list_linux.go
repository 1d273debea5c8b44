package listening

import (
	"encoding/binary"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// The sizes of sock_diag(7)'s inet_diag_req_v2 and inet_diag_msg.
const requestSize, replySize = 56, 72

// A Port is where a socket takes connections, or datagrams from anyone.
type Port struct {
	Protocol tunnel.Protocol
	Addr     netip.AddrPort
	// dual says that an IPv6 wildcard takes IPv4 too.
	dual bool
}

// Network is the name that package net has for the port's kind of socket.
func (p Port) Network() string {
	name := "tcp"
	if p.Protocol == tunnel.UDP {
		name = "udp"
	}
	switch {
	case p.dual:
		return name
	case p.Addr.Addr().Is4():
		return name + "4"
	default:
		return name + "6"
	}
}

// A Lister asks the kernel for the ports of one network namespace. The netlink library and
// /proc/net/tcp would walk every connection of the machine to find them.
type Lister struct {
	// Socket is the system call, in that namespace.
	Socket func(domain, kind, protocol int) (int, error)
	fd     int
	buffer []byte // nil until fd is open
}

// Close frees the socket through which l asks.
func (l *Lister) Close() {
	if l.buffer != nil {
		_ = unix.Close(l.fd)
	}
}

// List returns the ports on loopback and wildcard addresses, TCP's first.
func (l *Lister) List() ([]Port, error) { return l.list(tunnel.TCP, tunnel.UDP) }

func (l *Lister) list(protocols ...tunnel.Protocol) (ports []Port, err error) {
	if l.buffer == nil {
		if l.fd, err = l.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG); err != nil {
			return nil, err
		}
		l.buffer = make([]byte, 32<<10) // the most that the kernel sends at once
	}
	for _, protocol := range protocols {
		for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
			// A kernel may have been built without IPv6, or without this interface for UDP.
			if ports, err = l.appendPorts(ports, protocol, family); err != nil && protocol == tunnel.TCP && family == unix.AF_INET {
				return nil, err
			}
		}
	}
	return ports, nil
}

// At reports whether this machine is known to have a TCP listener for addr. Only those for loopback addresses are.
func At(addr netip.AddrPort) bool {
	ip := addr.Addr()
	if !ip.IsLoopback() {
		return false
	}
	l := Lister{Socket: unix.Socket}
	defer l.Close()
	ports, _ := l.list(tunnel.TCP) // a sandbox may forbid this
	return slices.ContainsFunc(ports, func(p Port) bool {
		bound := p.Addr.Addr()
		return p.Addr.Port() == addr.Port() && (bound == ip || p.dual || bound.IsUnspecified() && bound.Is4() == ip.Is4())
	})
}

func (l *Lister) appendPorts(ports []Port, protocol tunnel.Protocol, family byte) ([]Port, error) {
	body, state := make([]byte, requestSize), netlink.TCP_LISTEN
	body[0], body[1] = family, unix.IPPROTO_TCP
	if protocol == tunnel.UDP {
		body[1], state = unix.IPPROTO_UDP, netlink.TCP_CLOSE // not connected
	}
	binary.NativeEndian.PutUint32(body[4:], 1<<state)
	request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
	request.AddRawData(body)
	if _, err := unix.Write(l.fd, request.Serialize()); err != nil {
		return ports, os.NewSyscallError("sock_diag", err)
	}
	for {
		n, err := unix.Read(l.fd, l.buffer) // the kernel has the next part ready
		if err != nil {
			return ports, os.NewSyscallError("sock_diag", err)
		}
		messages, err := syscall.ParseNetlinkMessage(l.buffer[:n])
		if err != nil {
			return ports, err
		}
		for _, m := range messages {
			if m.Header.Type == unix.NLMSG_DONE || m.Header.Type == unix.NLMSG_ERROR {
				if errno := -int32(binary.NativeEndian.Uint32(m.Data)); errno != 0 {
					return ports, os.NewSyscallError("sock_diag", syscall.Errno(errno))
				}
				return ports, nil
			}
			if p := parsePort(protocol, m.Data); p.Addr.Addr().IsLoopback() || p.Addr.Addr().IsUnspecified() {
				ports = append(ports, p)
			}
		}
	}
}

func parsePort(protocol tunnel.Protocol, reply []byte) Port {
	addr := netip.AddrFrom16([16]byte(reply[8:])).Unmap()
	if reply[0] == unix.AF_INET {
		addr = netip.AddrFrom4([4]byte(reply[8:]))
	}
	p := Port{Protocol: protocol, Addr: netip.AddrPortFrom(addr, binary.BigEndian.Uint16(reply[4:]))}
	attributes, _ := nl.ParseRouteAttr(reply[replySize:]) // without them, a socket counts as IPv6's alone
	for _, a := range attributes {
		if a.Attr.Type == netlink.INET_DIAG_SKV6ONLY && addr == netip.IPv6Unspecified() {
			p.dual = a.Value[0] == 0
		}
	}
	return p
}
