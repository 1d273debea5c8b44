package reverse

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/meshcon/meshcon/pkg/relay"
)

// errSwitched tells ReverseProxy that an upgrade has been served.
var errSwitched = errors.New("the connection has switched protocols")

// switchProtocols relays an upgraded connection, and returns errSwitched. ReverseProxy
// would pass on a reset of either side as a clean end. Other answers are left to it.
func switchProtocols(w http.ResponseWriter, r *http.Request, resp *http.Response, backend net.Conn) error {
	agreed := resp.Header.Get("Upgrade")
	if resp.StatusCode != http.StatusSwitchingProtocols || agreed == "" || !strings.EqualFold(agreed, resp.Request.Header.Get("Upgrade")) {
		return nil
	}
	body, writable := resp.Body.(io.ReadWriter)
	if !writable || backend == nil {
		return nil
	}
	caller, early, err := hijack(w)
	if err != nil {
		return err
	}
	head := *resp
	head.Body = nil
	if head.Write(caller) != nil {
		relay.Reset(caller)
		relay.Reset(backend)
		return errSwitched
	}
	relay.NewCaller(caller, early).Join(r.Context(), upgraded{backend, body}, nil)
	return errSwitched
}

// upgraded is a backend's connection. Its bytes go through the answer's body, which holds
// what came with the head, and which the transport may be watching for idleness.
type upgraded struct {
	net.Conn
	body io.ReadWriter
}

func (u upgraded) Read(p []byte) (int, error)  { return u.body.Read(p) }
func (u upgraded) Write(p []byte) (int, error) { return u.body.Write(p) }
func (u upgraded) Reset()                      { relay.Reset(u.Conn) }

func (u upgraded) CloseWrite() error {
	if half, ok := u.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
