package dial

import (
	"context"
	"net"
	"time"

	"github.com/meshcon/meshcon/meshcon/agent/internal/traffic"
	"github.com/meshcon/meshcon/pkg/relay"
)

func account(ledger *traffic.Ledger, address string, conn net.Conn, err error) (Conn, error) {
	if err != nil {
		ledger.Failed(address, err)
		return Conn{}, err
	}
	return Conn{conn: conn, address: address, ledger: ledger}, nil
}

// A Conn is a connection that has been made. Exactly one of its methods must be called.
//
// It is no [net.Conn] itself, since a wrapper would hide the relay's fast paths.
type Conn struct {
	conn    net.Conn
	address string
	ledger  *traffic.Ledger
}

// Carry joins the connection to its caller, and calls done once both are closed.
// It may return before that. The end of ctx resets both.
func (c Conn) Carry(ctx context.Context, caller *relay.Caller, done func()) {
	meter, ended := c.ledger.Carry(c.address)
	caller.Carry(ctx, c.conn, meter, func(result relay.Result) {
		ended(result)
		done()
	})
}

// Join tells a proxy's client that it is connected, and carries its bytes until both
// sides have ended. early is what the client sent without waiting to be told.
func (c Conn) Join(ctx context.Context, client net.Conn, answer, early []byte) {
	_ = client.SetDeadline(time.Time{})
	if _, err := client.Write(answer); err != nil {
		relay.Reset(client)
		c.Reset()
		return
	}
	done := make(chan struct{})
	c.Carry(ctx, relay.NewCaller(client, early), func() { close(done) })
	<-done
}

// Use returns the connection for this process to read and write, and then to close.
func (c Conn) Use() net.Conn { return c.ledger.Dialled(c.address, c.conn) }

// Reset gives the connection up, when its caller has left.
func (c Conn) Reset() { relay.Reset(c.conn) }
