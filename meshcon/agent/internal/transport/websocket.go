package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"

	"github.com/coder/websocket"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/hbone"
)

func (g Gateway) dialWebSocket(ctx context.Context) (net.Conn, error) {
	var socket atomic.Pointer[net.Conn]
	transport := &http.Transport{
		// net/http lets a dial outlive its request, so this one uses our context.
		DialContext: func(_ context.Context, _, addr string) (net.Conn, error) {
			conn, err := g.dialSocket(ctx, addr)
			if err != nil {
				return nil, err
			}
			conn = hbone.Batch(conn)
			socket.Store(&conn)
			return conn, nil
		},
		TLSClientConfig:     g.Trust.ingressConfig(),
		TLSHandshakeTimeout: tunnel.HandshakeTimeout,
	}
	defer transport.CloseIdleConnections()
	ws, resp, err := websocket.Dial(ctx, g.webSocket.String(), &websocket.DialOptions{ //nolint:bodyclose // Dial closes it
		Subprotocols: []string{tunnel.WebSocketProtocol},
		HTTPHeader:   g.Header,
		Host:         g.Header.Get("Host"),
		HTTPClient: &http.Client{
			Transport:     transport,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	})
	if err != nil {
		return nil, explainUpgrade(resp, err)
	}
	return tunnel.OverWebSocket(ws, *socket.Load()), nil
}

func explainUpgrade(resp *http.Response, err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err // the wrapper quotes the whole URL
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return reject("the ingress is not trusted (%w): check the host name, or give its CA with --ingress-ca-file", err)
	}
	switch {
	case resp == nil || resp.StatusCode == http.StatusSwitchingProtocols:
		return err
	case resp.StatusCode == http.StatusTooManyRequests:
		return tunnel.Busy()
	case resp.StatusCode == http.StatusUnauthorized || resp.StatusCode == http.StatusForbidden || resp.StatusCode/100 == 3:
		return reject("the ingress answered %s instead of opening a WebSocket: check the path, and if it wants a login, the credentials in --gateway-header", status(resp))
	case resp.StatusCode >= http.StatusInternalServerError:
		return fmt.Errorf("the ingress answered %s: check that it reaches the gateway's --websocket-port", status(resp))
	}
	return reject("the ingress answered %s instead of opening a WebSocket: check the path, and that it passes Upgrade requests to the gateway's --websocket-port", status(resp))
}

// status describes an answer in our words, not the peer's.
func status(resp *http.Response) string {
	return fmt.Sprintf("%d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
}
