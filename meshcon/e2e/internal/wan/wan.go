// Package wan puts a slow, long and lossy link before a TCP server. The link carries IP packets, so
// the kernel's handshake, congestion control and retransmission all play their part.
//
// Both ends stay in the caller's network namespace, which must be a sandbox's. The server gets a
// second address, whose route leads to a TUN device. The link hands each packet back with its source
// and destination swapped, so each end sees the other at that second address.
package wan

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const mtu = 1500

// Settings describe a link. They hold for each direction.
type Settings struct {
	BitsPerSecond int
	RoundTrip     time.Duration // with empty queues
	Queue         time.Duration // the longest wait at the bottleneck; a packet that would wait longer is dropped
	Loss          float64       // the share of packets lost at random
	// Locked keeps a socket from choosing its congestion control. Either way it starts with CUBIC,
	// which most systems do, whatever this one's default is.
	Locked bool
}

// A Link is running.
type Link struct {
	// Addr leads to the server, over the link.
	Addr netip.AddrPort

	device  *os.File
	running sync.WaitGroup
}

var links atomic.Uint32

// Open starts a link to a server on an IPv4 address of this namespace.
func Open(server netip.AddrPort, s Settings) (*Link, error) {
	n := links.Add(1)
	name, far := fmt.Sprint("wan", n), netip.AddrFrom4([4]byte{10, 202, byte(n >> 8), byte(n)})
	device, err := openTUN(name)
	if err != nil {
		return nil, fmt.Errorf("making the device %s: %w", name, err)
	}
	if err := route(name, far, server.Addr(), s.Locked); err != nil {
		_ = device.Close()
		return nil, fmt.Errorf("routing %s to %s: %w", far, name, err)
	}
	l := &Link{Addr: netip.AddrPortFrom(far, server.Port()), device: device}
	l.running.Go(func() { l.carry(s) })
	return l, nil
}

func route(device string, far, server netip.Addr, locked bool) error {
	// This lets the server be on loopback.
	if err := os.WriteFile("/proc/sys/net/ipv4/conf/"+device+"/route_localnet", []byte("1"), 0); err != nil {
		return err
	}
	algorithm := "cubic"
	if locked {
		algorithm = "lock cubic"
	}
	ip := exec.Command("ip", "-batch", "-")
	ip.Stdin = strings.NewReader(fmt.Sprintf("link set %s up mtu %d txqueuelen 10000\nroute add %s dev %[1]s src %[4]s congctl %s\n",
		device, mtu, far, server, algorithm))
	if out, err := ip.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

// Close removes the link, with its route.
func (l *Link) Close() {
	_ = l.device.Close() // nothing is left to write
	l.running.Wait()
}

type packet struct {
	data []byte
	due  time.Time
}

func (l *Link) carry(s Settings) {
	// This holds a second of the smallest packets at 20 Mbit/s, and of full ones at 780.
	const mostInFlight = 1 << 16
	type direction struct {
		*wire
		inFlight chan packet
	}
	start := func(seed uint64) direction {
		d := direction{newWire(s, seed), make(chan packet, mostInFlight)}
		l.running.Go(func() { l.deliver(d.inFlight) })
		return d
	}
	forth, back := start(1), start(2)
	defer close(forth.inFlight)
	defer close(back.inFlight)
	for {
		data := make([]byte, mtu)
		n, err := l.device.Read(data)
		if err != nil {
			return // the link is closed
		}
		port, ok := turnAround(data[:n])
		if !ok {
			continue
		}
		d := back
		if port == l.Addr.Port() {
			d = forth
		}
		if due, arrives := d.send(time.Now(), n); arrives {
			d.inFlight <- packet{data[:n], due}
		}
	}
}

func (l *Link) deliver(inFlight <-chan packet) {
	for p := range inFlight {
		time.Sleep(time.Until(p.due))
		_, _ = l.device.Write(p.data) // a link may drop a packet
	}
}

// turnAround swaps the addresses of an IPv4 packet, which leaves its checksums right, and returns
// its destination port. It passes over anything else, such as the kernel's IPv6 announcements.
func turnAround(packet []byte) (port uint16, ok bool) {
	const source, destination, size = 12, 16, 4
	version, transport := packet[0]>>4, packet[min(4*int(packet[0]&0xf), len(packet)):]
	if version != 4 || len(transport) < 4 {
		return 0, false
	}
	from, to := (*[size]byte)(packet[source:]), (*[size]byte)(packet[destination:])
	*from, *to = *to, *from
	return binary.BigEndian.Uint16(transport[2:]), true
}

// A wire decides the fate of the packets of one direction.
type wire struct {
	Settings
	random *rand.Rand
	free   time.Time // when the bottleneck will have sent all that it holds
}

func newWire(s Settings, seed uint64) *wire {
	return &wire{Settings: s, random: rand.New(rand.NewPCG(seed, 0))}
}

// send returns when a packet of this size reaches the other end, if it does.
func (w *wire) send(now time.Time, size int) (due time.Time, arrives bool) {
	if w.free.Before(now) {
		w.free = now
	}
	if w.free.Sub(now) > w.Queue || w.random.Float64() < w.Loss {
		return time.Time{}, false
	}
	w.free = w.free.Add(time.Duration(8*size) * time.Second / time.Duration(w.BitsPerSecond))
	return w.free.Add(w.RoundTrip / 2), true
}
