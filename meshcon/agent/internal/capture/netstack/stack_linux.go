package netstack

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"github.com/meshcon/meshcon/meshcon/internal/datagram"
)

const (
	nic tcpip.NICID = 1

	// maxDials bounds the connections that wait for their answer. A further SYN is dropped, and its sender repeats it.
	maxDials = 1024
	// maxBuffer bounds what one connection holds in each direction. The other end is on this machine, so little is in flight.
	maxBuffer = 1 << 20
	// timeWait can be short, since the device neither delays nor repeats a packet.
	timeWait = time.Second
)

// Handlers take what programs send. In a key, the local end is the address that the program asked for.
type Handlers struct {
	// TCP owns each request, on a goroutine of its own.
	TCP func(*Request)
	// UDP must not wait, or keep the payload.
	UDP func(key datagram.Key, payload []byte)
}

// A Stack answers for every address that is routed to its device.
type Stack struct {
	stack *stack.Stack
	link  *link

	mu       sync.Mutex
	stopped  bool
	requests sync.WaitGroup
}

// New takes over a device. Nothing is read from it before [Stack.Run].
func New(device *os.File) (*Stack, error) {
	link, err := newLink(device)
	if err != nil {
		return nil, err
	}
	s := &Stack{link: link, stack: stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, ipv6.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
	})}
	failures := []tcpip.Error{s.stack.CreateNIC(nic, link), s.stack.SetPromiscuousMode(nic, true), s.stack.SetSpoofing(nic, true)}
	for _, option := range []tcpip.SettableTransportProtocolOption{
		new(tcpip.TCPSACKEnabled(true)),
		new(tcpip.TCPRecovery(0)), // no RACK, which in gVisor takes a busy receiver for loss
		new(tcpip.TCPTimeWaitTimeoutOption(timeWait)),
		&tcpip.TCPReceiveBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: maxBuffer, Max: maxBuffer},
		&tcpip.TCPSendBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: maxBuffer, Max: maxBuffer},
	} {
		failures = append(failures, s.stack.SetTransportProtocolOption(tcp.ProtocolNumber, option))
	}
	if i := slices.IndexFunc(failures, func(err tcpip.Error) bool { return err != nil }); i >= 0 {
		s.stack.Destroy()
		return nil, fmt.Errorf("starting the TCP/IP stack: %s", failures[i])
	}
	s.stack.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: nic}, {Destination: header.IPv6EmptySubnet, NIC: nic}})
	return s, nil
}

// Run serves until ctx ends or the device fails. It then resets every connection, and waits for the handlers.
// The device stays open.
func (s *Stack) Run(ctx context.Context, h Handlers) error {
	forwarder := tcp.NewForwarder(s.stack, 0, maxDials, func(r *tcp.ForwarderRequest) {
		if !s.enter() {
			r.Complete(true)
			return
		}
		defer s.requests.Done()
		h.TCP(&Request{request: r, Key: keyOf(r.ID())})
	})
	s.stack.SetTransportProtocolHandler(tcp.ProtocolNumber, forwarder.HandlePacket)
	s.stack.SetTransportProtocolHandler(udp.ProtocolNumber, func(id stack.TransportEndpointID, packet *stack.PacketBuffer) bool {
		length := int(header.UDP(packet.TransportHeader().Slice()).Length()) - header.UDPMinimumSize
		if length >= 0 && length <= packet.Data().Size() {
			payload, _ := packet.Data().PullUp(length)
			h.UDP(keyOf(id), payload)
		}
		return true
	})

	defer context.AfterFunc(ctx, func() { _ = s.link.device.SetReadDeadline(time.Unix(1, 0)) })()
	err := s.link.receive()
	s.stop()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	return err
}

func (s *Stack) stop() {
	s.mu.Lock()
	s.stopped = true
	s.mu.Unlock()
	handled := make(chan struct{})
	go func() {
		defer close(handled)
		s.requests.Wait()
	}()
	// A handler may yet start a handshake, which nothing would complete.
	for {
		for _, endpoint := range s.stack.RegisteredEndpoints() {
			endpoint.Abort()
		}
		select {
		case <-handled:
			s.stack.Destroy()
			return
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func (s *Stack) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stopped {
		s.requests.Add(1)
	}
	return !s.stopped
}

// Busy reports whether a connection is open, or has been closed with bytes that its program has yet to receive.
func (s *Stack) Busy() bool {
	return slices.ContainsFunc(s.stack.RegisteredEndpoints(), func(e stack.TransportEndpoint) bool {
		endpoint, ok := e.(*tcp.Endpoint)
		return ok && !slices.Contains([]tcp.EndpointState{tcp.StateFinWait2, tcp.StateTimeWait, tcp.StateClose, tcp.StateError}, endpoint.EndpointState())
	})
}

func keyOf(id stack.TransportEndpointID) datagram.Key {
	local, _ := netip.AddrFromSlice(id.LocalAddress.AsSlice())
	remote, _ := netip.AddrFromSlice(id.RemoteAddress.AsSlice())
	return datagram.Key{Local: netip.AddrPortFrom(local, id.LocalPort), Remote: netip.AddrPortFrom(remote, id.RemotePort)}
}
