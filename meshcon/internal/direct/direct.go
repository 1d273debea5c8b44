// Package direct makes the sockets that an agent opens for itself, which its own capture must leave alone.
//
// While a process captures its whole machine, these sockets carry a firewall mark that the
// capture's routing rules pass over. At any other time they are ordinary sockets.
package direct

import (
	"context"
	"net"
	"sync/atomic"
	"syscall"
)

// Mark is "mesh" in ASCII.
const Mark = 0x6d657368

// marking is global because routing rules apply to the whole process.
var marking atomic.Bool

// SetMarking says whether later sockets get [Mark]. Setting it on a socket takes CAP_NET_ADMIN.
func SetMarking(on bool) { marking.Store(on) }

// Dialer returns a dialer whose connections and lookups are never captured.
func Dialer() net.Dialer { return net.Dialer{Control: control, Resolver: Resolver()} }

// Dial is the DialContext of [Dialer].
func Dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := Dialer()
	return dialer.DialContext(ctx, network, address)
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
