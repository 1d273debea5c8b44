package network

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/datagram"
)

// A UDPPort is one UDP port, open on each of some addresses.
type UDPPort struct{ listeners []*datagram.Listener }

// ListenUDP opens all the addresses, or none. The table bounds their flows.
func ListenUDP(flows *datagram.Table, addrs ...string) (*UDPPort, error) {
	p := &UDPPort{}
	for _, addr := range addrs {
		l, err := flows.Listen(context.Background(), addr)
		if err != nil {
			p.Close()
			return nil, err
		}
		p.listeners = append(p.listeners, l)
	}
	return p, nil
}

// Close stops listening, and ends the port's flows.
func (p *UDPPort) Close() {
	for _, l := range p.listeners {
		_ = l.Close()
	}
}

// Serve gives each flow to handle, on a goroutine of its own, until the port is closed. It does not wait for the handlers.
func (p *UDPPort) Serve(handle func(net.Conn)) {
	var wg sync.WaitGroup
	for _, l := range p.listeners {
		wg.Go(func() { l.Serve(func(f *datagram.Flow) { go handle(f) }) })
	}
	wg.Wait()
}

// LastHeard returns about when the last datagram arrived, or zero if none has.
func (p *UDPPort) LastHeard() (last time.Time) {
	for _, l := range p.listeners {
		if heard := l.LastHeard(); heard.After(last) {
			last = heard
		}
	}
	return last
}

// DialUDP starts a flow in a table. Its socket counts against owner's share of descriptors.
func (d *Dialer) DialUDP(ctx context.Context, flows *datagram.Table, owner string, to netip.AddrPort) (net.Conn, error) {
	var dialer net.Dialer
	if source, bound := d.family(to.Addr()).LocalAddr.(*net.TCPAddr); bound {
		dialer.LocalAddr = net.UDPAddrFromAddrPort(source.AddrPort())
	}
	flow, err := flows.Dial(ctx, dialer, owner, to.String())
	if err != nil {
		return nil, err
	}
	return flow, nil
}
