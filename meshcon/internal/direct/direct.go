// Package direct makes the sockets that an agent opens for itself, which its own capture must leave alone.
//
// While a process captures its whole machine, these sockets carry a firewall mark that the
// capture's routing rules pass over. At any other time they are ordinary sockets.
package direct

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

// Mark has none of the bits by which kube-proxy, CNI plugins and Tailscale choose packets to masquerade or drop.
const Mark = 0x6d

// maxNames bounds the names that are remembered. An agent has a few: its gateways, its proxy, its source of tokens.
const maxNames = 256

// marking is global because routing rules apply to the whole process.
var marking atomic.Bool

// SetMarking says whether later sockets get [Mark]. Setting it on a socket takes CAP_NET_ADMIN.
func SetMarking(on bool) { marking.Store(on) }

// Dialer returns a dialer whose connections and lookups are never captured.
func Dialer() net.Dialer { return net.Dialer{Control: control, Resolver: Resolver()} }

// Dial is the DialContext of [Dialer].
func Dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address) // the dial reports a mistake
	remember(host)
	dialer := Dialer()
	return dialer.DialContext(ctx, network, address)
}

// LookupHost is the LookupHost of [Resolver].
func LookupHost(ctx context.Context, host string) ([]string, error) {
	remember(host)
	return Resolver().LookupHost(ctx, host)
}

var own struct {
	sync.Mutex
	names []string
}

func remember(host string) {
	if _, err := netip.ParseAddr(host); err == nil {
		return
	}
	name := strings.TrimSuffix(strings.ToLower(host), ".")
	own.Lock()
	defer own.Unlock()
	if len(own.names) < maxNames && !slices.Contains(own.names, name) {
		own.names = append(own.names, name)
	}
}

// IsOwn reports whether [Dial] or [LookupHost] has had this name, which is in lower case. A lookup
// loses its mark at a local nameserver, so the capture must know it by its name when it comes back.
func IsOwn(name string) bool {
	own.Lock()
	defer own.Unlock()
	return slices.Contains(own.names, name)
}

// Resolver returns a resolver whose queries are never captured.
func Resolver() *net.Resolver {
	if !marking.Load() {
		return net.DefaultResolver
	}
	return &net.Resolver{PreferGo: true, Dial: (&net.Dialer{Control: control}).DialContext}
}

func control(_, _ string, raw syscall.RawConn) error {
	if !marking.Load() {
		return nil
	}
	return mark(raw)
}
