package transport

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"golang.org/x/net/proxy"
)

const maxProxyAnswer = 16 << 10

// dialThrough connects to addr through an HTTP or SOCKS5 proxy.
func dialThrough(ctx context.Context, dial dialFunc, via hop, addr string) (net.Conn, error) {
	return dialProxy(ctx, dial, via, func(conn net.Conn) error {
		if via.speaksHTTP() {
			return connect(conn, via.User, addr)
		}
		return socksConnect(conn, via.URL, addr)
	})
}

// dialProxy connects to a proxy, and runs handshake unless that is nil. Its errors name the proxy.
func dialProxy(ctx context.Context, dial dialFunc, via hop, handshake func(net.Conn) error) (net.Conn, error) {
	conn, err := dial(ctx, via.Host)
	if err != nil {
		return nil, via.explain(err)
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	through := conn
	if via.Scheme == "https" {
		secure := tls.Client(conn, &tls.Config{ServerName: via.Hostname(), MinVersion: tls.VersionTLS12})
		through, err = secure, secure.HandshakeContext(ctx)
	}
	if err == nil && handshake != nil {
		err = handshake(through)
	}
	if !stop() {
		err = fmt.Errorf("no answer: %w", ctx.Err())
	}
	if err != nil {
		_ = conn.Close()
		return nil, via.explain(err)
	}
	return through, nil
}

func connect(conn io.ReadWriter, user *url.Userinfo, addr string) error {
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: addr}, Host: addr, Header: http.Header{"User-Agent": {"meshcon-agent"}}}
	if user != nil {
		password, _ := user.Password()
		req.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := req.Write(conn); err != nil {
		return err
	}
	head, err := readHead(conn)
	if err != nil {
		return err
	}
	resp, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(head)), req) //nolint:bodyclose // only a head, in memory
	switch {
	case err != nil:
		return reject("its answer is not HTTP: check the scheme and the port")
	case resp.StatusCode/100 == 2:
		return nil
	case resp.StatusCode == http.StatusProxyAuthRequired && user == nil:
		return reject("it answered %s: write the variable as http://USER:PASSWORD@HOST:PORT", status(resp))
	case resp.StatusCode == http.StatusProxyAuthRequired || resp.StatusCode == http.StatusUnauthorized:
		return reject("it answered %s: check the user name and the password, and that it takes Basic authentication", status(resp))
	case resp.StatusCode >= http.StatusInternalServerError:
		return fmt.Errorf("it answered %s: check that it can reach %s", status(resp), addr)
	}
	return reject("it answered %s: have it allow CONNECT to %s (many allow only port 443, which wss:// can use), or list the host in NO_PROXY", status(resp), addr)
}

// readHead reads up to the first empty line, a byte at a time: what follows is
// the far end's, and must stay in the socket.
func readHead(r io.Reader) ([]byte, error) {
	var head []byte
	var b [1]byte
	for !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")) {
		if len(head) == maxProxyAnswer {
			return nil, errors.New("its answer is too long")
		}
		if _, err := io.ReadFull(r, b[:]); err != nil {
			return nil, fmt.Errorf("reading its answer: %w", err)
		}
		head = append(head, b[0])
	}
	return head, nil
}

// socksConnect shakes hands on conn, which the caller keeps for its CloseWrite.
func socksConnect(conn net.Conn, via *url.URL, addr string) error {
	dialer, err := proxy.FromURL(via, dialled{conn})
	if err == nil {
		_, err = dialer.Dial("tcp", addr)
	}
	return err
}

type dialled struct{ conn net.Conn }

func (d dialled) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }
