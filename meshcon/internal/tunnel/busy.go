package tunnel

import (
	"crypto/tls"
	"errors"
	"net"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
)

// A replica with no room for another handshake says so in the fewest bytes, and
// closes. Its agents then back off. If they took it for a network fault they
// would redial every 2 s, and a large fleet would keep the replica full for good.
const (
	// BusyAlert is the answer on the tunnel port: the fatal TLS alert access_denied.
	BusyAlert = "\x15\x03\x03\x00\x02\x02\x31"
	// BusyResponse is the answer on the WebSocket port.
	BusyResponse = "HTTP/1.1 429 Too Many Requests\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
)

// Busy is what either answer means.
func Busy() *refusal.Error {
	return refusal.New(refusal.Limit, "the gateway has no room for more handshakes from this address: if that lasts, add replicas, or look for a flood")
}

// IsBusyAlert reports whether a TLS handshake was answered with [BusyAlert].
func IsBusyAlert(err error) bool { return isAlert(err, BusyAlert) }

func isAlert(err error, record string) bool {
	// crypto/tls gives a peer's alert no exported type.
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error" && op.Err.Error() == tls.AlertError(record[len(record)-1]).Error()
}
