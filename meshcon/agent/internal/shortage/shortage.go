// Package shortage tells a dial that failed because this machine has run out of
// something from one that failed because of its target.
package shortage

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"

	"github.com/meshcon/meshcon/meshcon/internal/direct"
)

const (
	noPorts       = "source ports: widen net.ipv4.ip_local_port_range, or run more agents"
	noDescriptors = "file descriptors: raise the limit on open files"
	noMemory      = "memory for sockets: check its free memory, and net.ipv4.tcp_mem"
)

var lacking = map[syscall.Errno]string{
	syscall.EADDRNOTAVAIL: noPorts, syscall.EADDRINUSE: noPorts, syscall.EAGAIN: noPorts,
	syscall.EMFILE: noDescriptors, syscall.ENFILE: noDescriptors,
	syscall.ENOBUFS: noMemory, syscall.ENOMEM: noMemory,
}

type localError struct {
	lacks string
	err   error
}

func (e localError) Error() string {
	return fmt.Sprintf("the agent's machine is out of %s (%v)", e.lacks, e.err)
}

func (e localError) Unwrap() error { return e.err }

// Is reports whether err comes from a shortage that [Explain] or [Dial] has found.
func Is(err error) bool {
	_, ok := errors.AsType[localError](err)
	return ok
}

// Explain names the shortage that made a dial fail. It returns any other error as it is.
func Explain(err error) error {
	lookup, _ := errors.AsType[*net.DNSError](err) // it keeps only the text of its cause
	for errno, lacks := range lacking {
		matches := errors.Is(err, errno) || lookup != nil && strings.HasSuffix(lookup.Err, errno.Error())
		if matches && (errno != syscall.EADDRNOTAVAIL || hasSourceAddress(err)) {
			return localError{lacks, err}
		}
	}
	return err
}

// hasSourceAddress rules out the other cause of EADDRNOTAVAIL, as in a dial of ::1
// with IPv6 off. Connecting a UDP socket sends nothing, and needs no TCP port.
func hasSourceAddress(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	if !ok || op.Addr == nil {
		return false
	}
	conn, err := net.Dial("udp", op.Addr.String())
	if err != nil {
		return false
	}
	_ = conn.Close()
	return true
}

// Dial connects to addr with dial, and explains a failure.
func Dial(ctx context.Context, addr string, dial func(ctx context.Context, addr string) (net.Conn, error)) (net.Conn, error) {
	conn, err := dial(ctx, addr)
	if err == nil {
		return conn, nil
	}
	host, port, _ := net.SplitHostPort(addr)
	// Go reports only the first address of a name. For localhost, a refusal at ::1
	// would hide a shortage at 127.0.0.1, where the app is.
	var ips []string
	switch _, notIP := netip.ParseAddr(host); {
	case strings.EqualFold(host, "localhost") && !Is(Explain(err)):
		ips = []string{"127.0.0.1", "::1"} // /etc/hosts may list only one of them, or neither
	case notIP != nil && errors.Is(err, syscall.ECONNREFUSED):
		ips, _ = direct.Resolver().LookupHost(ctx, host)
	default:
		return nil, Explain(err)
	}
	for _, ip := range ips {
		conn, again := dial(ctx, net.JoinHostPort(ip, port))
		if again = Explain(again); again == nil || Is(again) {
			return conn, again
		}
	}
	return nil, err
}
