package loopback

import (
	"encoding/binary"
	"net/netip"
	"os"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// The sizes of sock_diag(7)'s inet_diag_req_v2 and inet_diag_msg.
const requestSize, replySize = 56, 72

// A port is where a socket takes connections, or datagrams from anyone.
type port struct {
	protocol tunnel.Protocol
	addr     netip.AddrPort
	// dual says that an IPv6 wildcard takes IPv4 too.
	dual bool
}

func (p port) network() string {
	name := "tcp"
	if p.protocol == tunnel.UDP {
		name = "udp"
	}
	switch {
	case p.dual:
		return name
	case p.addr.Addr().Is4():
		return name + "4"
	default:
		return name + "6"
	}
}

// A lister asks the kernel for the ports of one network namespace. The netlink library and
// /proc/net/tcp would walk every connection of the machine to find them.
type lister struct {
	// socket is the system call, in that namespace.
	socket func(domain, kind, protocol int) (int, error)
	fd     int
	buffer []byte // nil until fd is open
}

func (l *lister) close() {
	if l.buffer != nil {
		_ = unix.Close(l.fd)
	}
}

// list returns the ports on loopback and wildcard addresses, TCP's first.
func (l *lister) list() (ports []port, err error) {
	if l.buffer == nil {
		if l.fd, err = l.socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG); err != nil {
			return nil, err
		}
		l.buffer = make([]byte, 32<<10) // the most that the kernel sends at once
	}
	for _, protocol := range []tunnel.Protocol{tunnel.TCP, tunnel.UDP} {
		for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
			// A kernel may have been built without IPv6, or without this interface for UDP.
			if ports, err = l.appendPorts(ports, protocol, family); err != nil && protocol == tunnel.TCP && family == unix.AF_INET {
				return nil, err
			}
		}
	}
	return ports, nil
}

func (l *lister) appendPorts(ports []port, protocol tunnel.Protocol, family byte) ([]port, error) {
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
			if p := parsePort(protocol, m.Data); p.addr.Addr().IsLoopback() || p.addr.Addr().IsUnspecified() {
				ports = append(ports, p)
			}
		}
	}
}

func parsePort(protocol tunnel.Protocol, reply []byte) port {
	addr := netip.AddrFrom16([16]byte(reply[8:])).Unmap()
	if reply[0] == unix.AF_INET {
		addr = netip.AddrFrom4([4]byte(reply[8:]))
	}
	p := port{protocol: protocol, addr: netip.AddrPortFrom(addr, binary.BigEndian.Uint16(reply[4:]))}
	attributes, _ := nl.ParseRouteAttr(reply[replySize:]) // without them, a socket counts as IPv6's alone
	for _, a := range attributes {
		if a.Attr.Type == netlink.INET_DIAG_SKV6ONLY && addr == netip.IPv6Unspecified() {
			p.dual = a.Value[0] == 0
		}
	}
	return p
}
