package main

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/miekg/dns"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/load"
)

// The paths that these suites compare ours with.
const (
	forwarded = "--forward"
	overTCP   = "TCP"
)

// capture measures --capture host, whose engine is also that of --capture command.
func (b *bench) capture() {
	var lookups *lab.Flow
	captured := recipe{ours, func(p *path, _ func(string) string) {
		vm := b.callFrom(p, "--capture", "host")
		lookups = vm.DialUDP(netip.AddrPortFrom(vm.Outside.Prev(), 53).String())
		var addr netip.Addr
		b.Eventually("the backend's name to resolve", func() (err error) {
			lookups = vm.DialUDP(lookups.RemoteAddr().String()) // a socket from before the capture is not captured
			addr, err = b.lookUp(lookups)
			return err
		})
		p.Dial = func() (net.Conn, error) {
			return vm.DialContext(context.Background(), "tcp", netip.AddrPortFrom(addr, 80).String())
		}
	}}
	forward := recipe{forwarded, func(p *path, _ func(string) string) {
		local := b.Loopback()
		vm := b.callFrom(p, "--forward", local+":backend:80")
		p.Dial = func() (net.Conn, error) { return vm.DialContext(context.Background(), "tcp", local) }
	}}
	paths := b.start(false, captured, forward)
	defer stop(paths)
	b.compare("Under capture", paths, b.duration,
		bulk("1 connection up", 1, load.Up, atLeast(0.5, forwarded), target{}),
		bulk("1 connection down", 1, load.Down, atLeast(0.5, forwarded), target{}),
		roundTrips(), connects())
	if lookups != nil {
		b.timeLookups(lookups)
	}
}

// callFrom starts a gateway, and an agent on a machine of its own, as the ends of p.
func (b *bench) callFrom(p *path, args ...string) *lab.Host {
	gateway, _ := b.replica(p, b.shop)
	b.Workload(b.shop, "job", "egress: [{service: backend}]")
	vm := b.Remote().OwnFiles()
	agent := gateway.NewAgent(vm, b.shop, "job", args...)
	agent.Privileged = true
	p.runOurs(agent.Process)
	return vm
}

func (b *bench) lookUp(server *lab.Flow) (netip.Addr, error) {
	query, err := new(dns.Msg).SetQuestion("backend."+b.shop+".", dns.TypeA).Pack()
	b.Must(err)
	// Flow.Ask makes a buffer so large that this program's collector would show in the figures.
	message := make([]byte, dns.MinMsgSize)
	server.SetDeadline(time.Now().Add(time.Second))
	_, errWrite := server.Write(query)
	n, err := server.Read(message)
	var reply dns.Msg
	if err = errors.Join(errWrite, err, reply.Unpack(message[:n])); err != nil || len(reply.Answer) != 1 {
		return netip.Addr{}, errors.Join(errors.New("no address came"), err)
	}
	return netip.ParseAddr(dns.Field(reply.Answer[0], 1))
}

func (b *bench) timeLookups(server *lab.Flow) {
	results := newTable("A cached name")
	for range b.rounds {
		timings, err := load.Repeat(1, b.duration, func(int, []byte) error {
			_, err := b.lookUp(server)
			return err
		})
		b.Must(err)
		results.add(bounded("Median lookup, µs", 1000), ours, 1000*milliseconds(timings.Quantile(0.5)))
		results.add(figure{name: "p99 lookup, µs"}, ours, 1000*milliseconds(timings.Quantile(0.99)))
	}
	results.print()
}

// udp measures flows from pods to a workload, and from a workload to pods. The column of ours is UDP's.
func (b *bench) udp() {
	dialUDP := func(addr string) func() (net.Conn, error) {
		return func() (net.Conn, error) { return net.Dial("udp", addr) }
	}
	in := recipe{ours, func(p *path, _ func(string) string) {
		namespace := b.Namespace("shop")
		gateway, _ := b.replica(p, namespace)
		b.Workload(namespace, "app", "ports: [{name: udp, port: 80, protocol: UDP}]")
		p.runOurs(gateway.NewAgent(b.Node(), namespace, "app", "--port", "udp="+b.backendAddr()+"/udp").Process)
		p.Dial = dialUDP(b.WaitEndpoints(namespace, "app", 1)[0])
	}}
	out := recipe{ours, func(p *path, _ func(string) string) {
		gateway, _ := b.replica(p, b.shop)
		b.Workload(b.shop, "job", "egress: [{service: backend}]")
		local := b.Loopback()
		p.runOurs(gateway.NewAgent(b.Node(), b.shop, "job", "--forward", local+":backend:80/udp").Process)
		p.Dial = dialUDP(local)
	}}
	compare := func(title string, udp, tcp recipe) {
		paths := b.start(false, udp, recipe{overTCP, tcp.start})
		defer stop(paths)
		b.compare(title, paths, b.duration, roundTrips(atLeast(0.5, overTCP)))
	}
	compare("UDP to a workload", in, b.tunnel())
	compare("UDP from a workload", out, b.forward())
}
