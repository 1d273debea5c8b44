package app

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/pires/go-proxyproto"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// The types of our TLVs, from the range that the PROXY protocol leaves to applications.
// The clouds' balancers use 0xE0, 0xEA and 0xEE.
const (
	tlvPod      proxyproto.PP2Type = 0xE1
	tlvWorkload proxyproto.PP2Type = 0xE2
	tlvSPIFFEID proxyproto.PP2Type = 0xE3
)

// sendCaller begins a connection with a PROXY header that names its caller.
func sendCaller(conn net.Conn, caller tunnel.Caller) error {
	// A header with no address would make the app use the agent's, which it may trust.
	source := caller.Addr
	if !source.IsValid() {
		source = netip.AddrPortFrom(netip.IPv4Unspecified(), 0)
	}
	// Both addresses must be of one family.
	app := net.TCPAddr{IP: net.IPv6zero, Port: conn.RemoteAddr().(*net.TCPAddr).Port}
	if source.Addr().Unmap().Is4() {
		app.IP = net.IPv4zero
	}
	header := proxyproto.HeaderProxyFromAddrs(2, net.TCPAddrFromAddrPort(source), &app)
	tlvs := []proxyproto.TLV{
		{Type: tlvPod, Value: []byte(caller.Pod)},
		{Type: tlvWorkload, Value: []byte(caller.Workload)},
		{Type: tlvSPIFFEID, Value: []byte(caller.SPIFFEID)},
	}
	if err := header.SetTLVs(slices.DeleteFunc(tlvs, func(t proxyproto.TLV) bool { return len(t.Value) == 0 })); err != nil {
		return err
	}
	return send(conn, header)
}

// sendLocal begins a connection with the header that marks a health check.
func sendLocal(conn net.Conn) error {
	return send(conn, &proxyproto.Header{Version: 2, Command: proxyproto.LOCAL, TransportProtocol: proxyproto.UNSPEC})
}

// send does not block: a new socket's buffer is larger than any header.
func send(conn net.Conn, header *proxyproto.Header) error {
	if _, err := header.WriteTo(conn); err != nil {
		return fmt.Errorf("sending the PROXY header: %w", err)
	}
	return nil
}

// sameSocket reports whether two addresses lead to one listener, though a user may write this machine in several ways.
func sameSocket(a, b string) bool { return canonical(a) == canonical(b) }

func canonical(addr string) string {
	host, port, _ := net.SplitHostPort(strings.ToLower(addr))
	if slices.Contains([]string{"", "localhost", "127.0.0.1", "::1", "0.0.0.0", "::"}, host) {
		host = "localhost"
	}
	return net.JoinHostPort(host, port)
}
