package mesh

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/app"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// An Endpoint is how a proxy is told to reach one backend.
type Endpoint struct {
	Addr   string
	Weight int
	// Identities are the SPIFFE IDs that may answer. With none, the call is in plaintext.
	Identities []string
	ServerName string
	ALPN       []string
	// Authority is set for HBONE.
	Authority string
}

// SidecarTo is the Endpoint by which a sidecar would call a Service's port at addr.
func SidecarTo(addr, namespace, service string, port int, identities ...string) Endpoint {
	return Endpoint{
		Addr: addr, Identities: identities, ALPN: []string{"istio-peer-exchange", "istio"},
		ServerName: fmt.Sprintf("outbound_.%d_._.%s", port, Host(namespace, service)),
	}
}

// HBONETo is the Endpoint by which a ztunnel would ask addr for an authority.
func HBONETo(addr, authority string, identities ...string) Endpoint {
	return Endpoint{Addr: addr, Identities: identities, ALPN: []string{"h2"}, Authority: authority}
}

// A Caller makes calls from a host, with an identity.
type Caller struct {
	From *lab.Host
	*Identity
}

// Dial connects as the endpoint says. Each further endpoint is reached through
// the one before, as in double HBONE. The connection has a deadline of [lab.Patience].
func (c Caller) Dial(path ...Endpoint) (net.Conn, error) {
	// Packets to a ClusterIP that kube-proxy has yet to learn are dropped, so give up on a dial early.
	dialing, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	raw, err := c.From.DialContext(dialing, "tcp", path[0].Addr)
	if err != nil {
		return nil, err
	}
	_ = raw.SetDeadline(time.Now().Add(lab.Patience))
	conn := raw
	for _, e := range path {
		if len(e.Identities) > 0 {
			conn, err = c.Handshake(conn, e)
		}
		if err == nil && e.Authority != "" {
			conn, err = connectOnce(conn, e.Authority)
		}
		if err != nil {
			raw.Close()
			return nil, err
		}
	}
	return conn, nil
}

// Call makes one small checksummed exchange on a new connection, and returns the app's name.
func (c Caller) Call(path ...Endpoint) (name string, err error) {
	conn, err := c.Dial(path...)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return app.Exchange(conn, 1000, 1000)
}

// Reaches returns an error unless a call is answered by the named app.
func (c Caller) Reaches(want string, path ...Endpoint) error {
	name, err := c.Call(path...)
	if err != nil {
		return err
	}
	return lab.Is(name, want)
}

// Handshake starts mTLS on conn, and checks the server's identity.
func (id *Identity) Handshake(conn net.Conn, e Endpoint) (*tls.Conn, error) {
	secure := tls.Client(conn, &tls.Config{
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &id.certificate, nil },
		ServerName:           e.ServerName,
		NextProtos:           e.ALPN,
		InsecureSkipVerify:   true, // its SPIFFE ID is checked in place of a host name
		VerifyConnection: func(state tls.ConnectionState) error {
			leaf := state.PeerCertificates[0]
			if len(leaf.URIs) != 1 || !slices.Contains(e.Identities, leaf.URIs[0].String()) {
				return fmt.Errorf("the server is %v, want one of %v", leaf.URIs, e.Identities)
			}
			if state.NegotiatedProtocol == "istio-peer-exchange" {
				return fmt.Errorf("the server chose %s, which would put metadata into the stream", state.NegotiatedProtocol)
			}
			_, err := leaf.Verify(x509.VerifyOptions{Roots: id.roots})
			return err
		},
	})
	return secure, secure.Handshake()
}

// HBONE is one connection of net/http's, on which any number of streams can be opened.
type HBONE struct {
	*http.ClientConn
	conn net.Conn
}

// NewHBONE starts HTTP/2 on a connection from [Identity.Handshake].
func NewHBONE(secure net.Conn) (*HBONE, error) {
	transport := &http.Transport{
		// Hidden, the TLS is none of net/http's business.
		DialContext: func(context.Context, string, string) (net.Conn, error) { return struct{ net.Conn }{secure}, nil },
		Protocols:   new(http.Protocols),
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	client, err := transport.NewClientConn(ctx, "http", "hbone:15008")
	return &HBONE{ClientConn: client, conn: secure}, err
}

// StatusError is an answer to a CONNECT other than 200.
type StatusError int

func (e StatusError) Error() string { return fmt.Sprintf("the CONNECT was answered with %d", int(e)) }

// Connect opens a stream. It has a CloseWrite method, and shares the deadlines of its connection.
func (h *HBONE) Connect(authority string) (net.Conn, error) {
	r, w := io.Pipe()
	resp, err := h.RoundTrip(&http.Request{ //nolint:bodyclose // the stream's Close does
		Method: http.MethodConnect, URL: &url.URL{Scheme: "http", Host: authority}, Host: authority, Header: http.Header{}, Body: r,
	})
	if err != nil {
		return nil, err
	}
	s := &stream{Conn: h.conn, in: resp.Body, out: w}
	if resp.StatusCode != http.StatusOK {
		s.Close()
		return nil, StatusError(resp.StatusCode)
	}
	return s, nil
}

func connectOnce(secure net.Conn, authority string) (net.Conn, error) {
	h, err := NewHBONE(secure)
	if err != nil {
		return nil, err
	}
	conn, err := h.Connect(authority)
	if err == nil {
		conn.(*stream).only = true
	}
	return conn, err
}

type stream struct {
	net.Conn
	in   io.ReadCloser
	out  io.WriteCloser
	only bool // the connection ends with it
}

// Read wraps a reset. A client inside this stream would take the bare error for that of one of its own streams, and read on for ever.
func (s *stream) Read(p []byte) (int, error) {
	n, err := s.in.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("reading a stream: %w", err)
	}
	return n, err
}

func (s *stream) Write(p []byte) (int, error) { return s.out.Write(p) }
func (s *stream) CloseWrite() error           { return s.out.Close() }

func (s *stream) Close() error {
	s.out.Close()
	if s.only {
		s.Conn.Close()
	}
	return s.in.Close()
}
