package lab

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/app"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/sandbox"
)

// A Host is a place to call from, listen on and run processes: the [Lab.Node], a [Lab.Pod] or a [Lab.Remote].
type Host struct {
	IP, IP6 netip.Addr // a pod's addresses
	Outside netip.Addr // where a Remote's calls come from

	lab     *Lab
	network *sandbox.Network
	link    string   // the node's end of a Remote's link
	files   *Process // holds the mount namespace of a host with [Host.OwnFiles]
}

// Addr returns a pod's IPv4 address with a port.
func (h *Host) Addr(port int) string { return netip.AddrPortFrom(h.IP, uint16(port)).String() }

// Addr6 returns a pod's IPv6 address with a port.
func (h *Host) Addr6(port int) string { return netip.AddrPortFrom(h.IP6, uint16(port)).String() }

// DialContext dials IP:PORT by TCP from this host. It fits http.Transport.
func (h *Host) DialContext(ctx context.Context, network, addr string) (conn net.Conn, err error) {
	to, err := netip.ParseAddrPort(addr)
	if err != nil {
		return nil, fmt.Errorf("the lab has no DNS: %w", err)
	}
	from := h.IP
	if to.Addr().Is6() {
		from = h.IP6
	}
	var dialer net.Dialer
	if from.IsValid() {
		dialer.LocalAddr = &net.TCPAddr{IP: from.AsSlice()}
	}
	err = h.network.Do(func() error {
		conn, err = dialer.DialContext(ctx, network, addr)
		return err
	})
	return conn, err
}

// Accepts returns nil if addr takes a connection at once. It is for use in [Lab.Eventually].
func (h *Host) Accepts(addr string) error {
	conn, err := h.dial(addr, quickDial)
	if err != nil {
		return err
	}
	return conn.Close()
}

// Packets to a ClusterIP that kube-proxy has yet to learn are dropped, so a wait gives up on each dial early.
const quickDial = 300 * time.Millisecond

// Dial dials addr, and gives the connection a deadline of Patience.
func (h *Host) Dial(addr string) (*net.TCPConn, error) { return h.dial(addr, 10*time.Second) }

func (h *Host) dial(addr string, timeout time.Duration) (*net.TCPConn, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := h.DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), conn.SetDeadline(time.Now().Add(Patience))
}

// Connect is Dial for a connection that must open. It is closed when the test ends.
func (h *Host) Connect(addr string) *net.TCPConn {
	h.lab.t.Helper()
	conn, err := h.Dial(addr)
	h.lab.Must(err)
	h.lab.t.Cleanup(func() { conn.Close() })
	return conn
}

// Call makes one small checksummed exchange on a new connection, and returns the app's name.
func (h *Host) Call(addr string) (name string, err error) { return h.call(addr, 10*time.Second) }

func (h *Host) call(addr string, dialTimeout time.Duration) (name string, err error) {
	conn, err := h.dial(addr, dialTimeout)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(15 * time.Second))
	return app.Exchange(conn, 1000, 1000)
}

// WaitApp waits until calls to addr have reached each of the named apps.
func (h *Host) WaitApp(addr string, names ...string) {
	h.lab.t.Helper()
	reached := map[string]bool{}
	h.lab.Eventually(fmt.Sprintf("%s to lead to %q", addr, names), func() error {
		name, err := h.call(addr, quickDial)
		if err != nil {
			return err
		}
		reached[name] = true
		for _, name := range names {
			if !reached[name] {
				return fmt.Errorf("reached only %v", reached)
			}
		}
		return nil
	})
}

// HTTPClient returns a client that calls from this host, on a new connection each time.
func (h *Host) HTTPClient() *http.Client {
	return &http.Client{
		Timeout:   Patience,
		Transport: &http.Transport{DialContext: h.DialContext, DisableKeepAlives: true},
	}
}

// Get returns the body of url. Any status but 200 is an error.
func (h *Host) Get(url string) (string, error) { return Get(h.HTTPClient(), url) }

// Get is [Host.Get] with a client of the caller's.
func Get(client *http.Client, url string) (string, error) {
	resp, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %s", url, resp.Status, body)
	}
	return string(body), err
}

// Listen listens on addr in this host's network namespace, until the test ends.
func (h *Host) Listen(addr string) (ln net.Listener) {
	h.lab.t.Helper()
	h.lab.Must(h.network.Do(func() (err error) {
		ln, err = net.Listen("tcp", addr)
		return err
	}))
	h.lab.t.Cleanup(func() { ln.Close() })
	return ln
}
