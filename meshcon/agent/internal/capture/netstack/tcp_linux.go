package netstack

import (
	"errors"
	"io"
	"net"
	"sync"
	"syscall"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/meshcon/meshcon/meshcon/internal/datagram"
)

// A Request is a program's connect, which waits until exactly one of the methods is called.
type Request struct {
	datagram.Key
	request *tcp.ForwarderRequest
}

// Refuse makes the connect fail with ECONNREFUSED.
func (r *Request) Refuse() { r.request.Complete(true) }

// Accept completes the handshake. It fails if the program has given up.
func (r *Request) Accept() (net.Conn, error) {
	var events waiter.Queue
	endpoint, err := r.request.CreateEndpoint(&events)
	r.request.Complete(err != nil)
	if err != nil {
		return nil, errors.New(err.String())
	}
	return &conn{TCPConn: gonet.NewTCPConn(&events, endpoint), endpoint: endpoint}, nil
}

// A conn adds to gVisor's what the relay needs, so that a cut never looks clean.
type conn struct {
	*gonet.TCPConn
	endpoint tcpip.Endpoint
	closing  sync.Once
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	// A reset is reported once. If a write got that report, a read sees only an end.
	if errors.Is(err, io.EOF) && tcp.EndpointState(c.endpoint.State()) == tcp.StateError {
		err = syscall.ECONNRESET
	}
	return n, err
}

func (c *conn) Reset() {
	c.closing.Do(func() {
		c.endpoint.Abort()
		c.endpoint.Close()
	})
}

func (c *conn) Close() error {
	c.closing.Do(c.endpoint.Close)
	return nil
}
