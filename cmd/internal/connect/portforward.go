package connect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/coder/websocket"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

const (
	// maxExplanation bounds what is read of a failure's description.
	maxExplanation = 4 << 10
	// explanationWait is how long the kubelet gets to say why a port-forward has ended.
	explanationWait = time.Second
)

// portForward opens one connection to a Pod's port. ctx bounds only the dial. client-go's own
// dialers are of no use here: they take no context, and ignore the dial function that avoids capture.
func (a *api) portForward(ctx context.Context, namespace string, to replica) (net.Conn, error) {
	url := a.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").Name(to.pod).SubResource("portforward").URL().String()
	carrier, err := a.upgrade(ctx, url)
	if err != nil {
		return nil, err
	}
	session, err := spdy.NewClientConnection(carrier)
	if err != nil {
		return nil, err
	}
	// A SPDY stream has no deadlines of its own, and a tunnel needs them. A pipe has.
	near, far := net.Pipe()
	life, end := context.WithCancelCause(context.Background())
	context.AfterFunc(life, func() {
		_ = far.Close()
		_ = carrier.Close() // before the session, whose farewell could block
		_ = session.Close()
	})
	go func() { end(carry(session, to.port, far)) }()
	return &forwarded{Conn: near, life: life, end: end}, nil
}

// upgrade returns a connection on which the kubelet speaks SPDY. As kubectl does, it first tries
// inside a WebSocket: some proxies pass nothing else, but Kubernetes 1.30 does not offer that.
func (a *api) upgrade(ctx context.Context, url string) (net.Conn, error) {
	socket, answer, err := websocket.Dial(ctx, url, &websocket.DialOptions{ //nolint:bodyclose // Dial owns the body
		HTTPClient: a.http, Subprotocols: []string{portforward.WebsocketsSPDYTunnelingPortForwardV1},
	})
	switch {
	case err == nil && socket.Subprotocol() != "":
		return carrier{stream: websocket.NetConn(context.Background(), socket, websocket.MessageBinary), close: socket.CloseNow}, nil
	case err == nil:
		_ = socket.CloseNow()
	case answer == nil:
		return nil, err
	}

	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set(httpstream.HeaderConnection, httpstream.HeaderUpgrade)
	request.Header.Set(httpstream.HeaderUpgrade, spdy.HeaderSpdy31)
	request.Header.Set(httpstream.HeaderProtocolVersion, portforward.PortForwardV1Name)
	answer, err = a.http.Do(request)
	if err != nil {
		return nil, err
	}
	if stream, ok := answer.Body.(io.ReadWriter); ok && answer.StatusCode == http.StatusSwitchingProtocols {
		return carrier{stream: stream, close: answer.Body.Close}, nil
	}
	defer answer.Body.Close()
	var status metav1.Status
	if json.NewDecoder(io.LimitReader(answer.Body, maxExplanation)).Decode(&status) == nil && status.Message != "" {
		return nil, &apierrors.StatusError{ErrStatus: status}
	}
	return nil, fmt.Errorf("the API server, or a proxy before it, answers %s", answer.Status)
}

// A carrier is an upgraded request, as the connection that SPDY asks for. SPDY only reads, writes and closes it.
type carrier struct {
	net.Conn // nil
	stream   io.ReadWriter
	close    func() error
}

func (c carrier) Read(p []byte) (int, error)  { return c.stream.Read(p) }
func (c carrier) Write(p []byte) (int, error) { return c.stream.Write(p) }
func (c carrier) Close() error                { return c.close() }

// carry copies between a Pod's port and local, and returns why that has ended.
// The protocol has two streams for a connection: one for its bytes, and one for an error.
func carry(session httpstream.Connection, port int32, local net.Conn) error {
	open := func(kind string) (httpstream.Stream, error) {
		header := http.Header{}
		header.Set(corev1.StreamType, kind)
		header.Set(corev1.PortHeader, strconv.Itoa(int(port)))
		header.Set(corev1.PortForwardRequestIDHeader, "0")
		return session.CreateStream(header)
	}
	failure, err := open(corev1.StreamTypeError)
	if err != nil {
		return fmt.Errorf("starting the port-forward: %w", err)
	}
	_ = failure.Close() // only its sending half
	explanation := make(chan []byte, 1)
	go func() {
		text, _ := io.ReadAll(io.LimitReader(failure, maxExplanation)) // a part is better than none
		explanation <- text
	}()
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return fmt.Errorf("starting the port-forward: %w", err)
	}

	// A failure in either direction also ends the reads of data.
	go func() { _, _ = io.Copy(data, local) }()
	_, _ = io.Copy(local, data)
	select {
	case text := <-explanation:
		if len(text) > 0 {
			return fmt.Errorf("the port-forward has ended, and the kubelet says %q", text)
		}
	case <-time.After(explanationWait):
	}
	return io.EOF
}

// forwarded is the agent's end of a port-forward. Once that has ended, its errors say why.
type forwarded struct {
	net.Conn
	life context.Context
	end  context.CancelCauseFunc
}

func (c *forwarded) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, c.explain(err)
}

func (c *forwarded) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.explain(err)
}

func (c *forwarded) Close() error {
	c.end(net.ErrClosed)
	return c.Conn.Close()
}

func (c *forwarded) explain(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrClosedPipe) {
		return context.Cause(c.life) // life ends before either end of the pipe is closed
	}
	return err
}
