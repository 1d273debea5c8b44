package lab

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net"
	"net/netip"
	"time"
)

// MaxDatagram is the most that UDP over IPv4 can carry.
const MaxDatagram = 65507

// A UDPApp asked this answers with its name. It echoes any other datagram.
const whoAreYou = "who are you?"

// quickReply is how long a wait gives each datagram, since one that is lost gets no answer at all.
const quickReply = 500 * time.Millisecond

// ListenUDP opens addr in this host's network namespace, until the test ends.
func (h *Host) ListenUDP(addr string) (socket *net.UDPConn) {
	h.lab.t.Helper()
	h.lab.Must(h.network.Do(func() (err error) {
		socket, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(addr)))
		return err
	}))
	h.lab.t.Cleanup(func() { socket.Close() })
	return socket
}

// UDPApp serves UDP until the test ends, and returns its first address. With none given, it listens
// on PodPort of a pod's addresses, or on a loopback port of any other host.
func (h *Host) UDPApp(name string, addrs ...string) string {
	h.lab.t.Helper()
	switch {
	case len(addrs) > 0:
	case h.IP.IsValid():
		addrs = []string{h.Addr(PodPort), h.Addr6(PodPort)}
	default:
		addrs = []string{h.lab.Loopback()}
	}
	for _, addr := range addrs {
		socket := h.ListenUDP(addr)
		go func() {
			buffer := make([]byte, MaxDatagram+1)
			for {
				n, from, err := socket.ReadFromUDPAddrPort(buffer)
				if err != nil {
					return
				}
				reply := buffer[:n]
				if string(reply) == whoAreYou {
					reply = []byte(name)
				}
				_, _ = socket.WriteToUDPAddrPort(reply, from) // the caller notices a loss
			}
		}()
	}
	return addrs[0]
}

// A Flow is a UDP socket that is connected to one address.
type Flow struct {
	*net.UDPConn
	lab *Lab
}

// DialUDP returns a flow from this host to IP:PORT. It is closed when the test ends.
func (h *Host) DialUDP(addr string) *Flow {
	h.lab.t.Helper()
	to, source := netip.MustParseAddrPort(addr), h.IP
	if to.Addr().Is6() {
		source = h.IP6
	}
	var from *net.UDPAddr
	if source.IsValid() {
		from = &net.UDPAddr{IP: source.AsSlice()}
	}
	f := &Flow{lab: h.lab}
	h.lab.Must(h.network.Do(func() (err error) {
		f.UDPConn, err = net.DialUDP("udp", from, net.UDPAddrFromAddrPort(to))
		return err
	}))
	h.lab.t.Cleanup(func() { f.Close() })
	return f
}

// Ask sends a datagram, and returns the next one that arrives within the timeout.
func (f *Flow) Ask(question []byte, timeout time.Duration) ([]byte, error) {
	f.SetDeadline(time.Now().Add(timeout))
	if _, err := f.Write(question); err != nil {
		return nil, err
	}
	reply := make([]byte, MaxDatagram+1)
	n, err := f.Read(reply)
	return reply[:n], err
}

// Name asks a UDPApp for its name, and gives up soon. It is for use in [Lab.Eventually].
func (f *Flow) Name() (string, error) {
	name, err := f.Ask([]byte(whoAreYou), quickReply)
	return string(name), err
}

// WaitApp keeps sending on this flow until the named UDPApp answers.
func (f *Flow) WaitApp(want string) *Flow {
	f.lab.t.Helper()
	f.lab.Eventually(fmt.Sprintf("the flow to %s to lead to %q", f.RemoteAddr(), want), func() error { return f.leadsTo(want) })
	return f
}

func (f *Flow) leadsTo(want string) error {
	name, err := f.Name()
	if err != nil {
		return err
	}
	return Is(name, want)
}

// Echo checks that a UDPApp returns a random datagram of this size whole.
func (f *Flow) Echo(size int) error {
	sent := make([]byte, size)
	_, _ = rand.Read(sent) // it never fails
	got, err := f.Ask(sent, 10*time.Second)
	if err == nil && !bytes.Equal(got, sent) {
		err = fmt.Errorf("sent a datagram of %d bytes to %s, and got another of %d", size, f.RemoteAddr(), len(got))
	}
	return err
}

// WaitUDPApp waits until a new flow to addr reaches the named UDPApp, and returns that flow.
// Each try has a socket of its own, since conntrack keeps the first verdict on a flow.
func (h *Host) WaitUDPApp(addr, want string) (f *Flow) {
	h.lab.t.Helper()
	h.lab.Eventually(fmt.Sprintf("%s to lead to %q by UDP", addr, want), func() error {
		f = h.DialUDP(addr)
		err := f.leadsTo(want)
		if err != nil {
			f.Close()
		}
		return err
	})
	return f
}
