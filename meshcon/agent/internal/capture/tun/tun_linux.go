package tun

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/names"
)

const (
	// Name is the device's. A network namespace has room for only one.
	Name = "meshcon0"
	// Path is the file through which devices are made.
	Path = "/dev/net/tun"
	// MTU is near the largest, since the cost of a packet hardly depends on its size.
	MTU = 65520

	// queueLength lets a burst of datagrams wait for the agent. The kernel's default is 500.
	queueLength = 4096
)

// A Device is up and has its addresses. Closing its file removes it, with all its routes.
type Device struct {
	File  *os.File
	Index int
	// Ranges are those that were asked for, less IPv6 if the kernel has that turned off.
	Ranges names.Ranges
}

// Create makes the device in this process's network namespace. It fails with EBUSY if there is one.
func Create(ranges names.Ranges) (*Device, error) {
	fd, err := unix.Open(Path, unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: Path, Err: err}
	}
	request, _ := unix.NewIfreq(Name) // the name is short enough
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI | unix.IFF_TUN_EXCL)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("making the device %s: %w", Name, err)
	}
	d := &Device{File: os.NewFile(uintptr(fd), Name), Ranges: ranges}
	if err := d.configure(); err != nil {
		_ = d.File.Close()
		return nil, fmt.Errorf("setting up the device %s: %w", Name, err)
	}
	return d, nil
}

func (d *Device) configure() error {
	link, err := netlink.LinkByName(Name)
	if err != nil {
		return err
	}
	d.Index = link.Attrs().Index
	if err := errors.Join(netlink.LinkSetMTU(link, MTU), netlink.LinkSetTxQLen(link, queueLength), netlink.LinkSetUp(link)); err != nil {
		return err
	}
	add := func(p netip.Prefix) error {
		addr := names.Machine(p)
		return netlink.AddrAdd(link, &netlink.Addr{IPNet: IPNet(netip.PrefixFrom(addr, addr.BitLen())), Flags: unix.IFA_F_NODAD})
	}
	if d.Ranges.V6.IsValid() && add(d.Ranges.V6) != nil {
		d.Ranges.V6 = netip.Prefix{}
	}
	return add(d.Ranges.V4)
}

// Route leads ranges to the device in a routing table. It passes over those of a family that the device lacks.
func (d *Device) Route(table int, prefixes ...netip.Prefix) error {
	for _, p := range prefixes {
		if p.Addr().Is6() && !d.Ranges.V6.IsValid() {
			continue
		}
		// Replacing a route would tell every browser that the network has changed.
		err := netlink.RouteAdd(&netlink.Route{LinkIndex: d.Index, Dst: IPNet(p), Table: table, Scope: netlink.SCOPE_LINK})
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("adding a route to %s: %w", p, err)
		}
	}
	return nil
}

// Everything is the default route of each family.
func Everything() []netip.Prefix {
	return []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
}

// IPNet returns a range in the form that netlink takes.
func IPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

// RoutesInUse returns the machine's routes in every table, but for those that only stand for a default route.
func RoutesInUse() (used []names.Use, err error) {
	// A VPN overrides the default route with a few very wide ones, such as 0.0.0.0/1.
	const widest = 8
	routes, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("listing this machine's routes: %w", err)
	}
	for _, route := range routes {
		if p, err := netip.ParsePrefix(route.Dst.String()); err == nil && p.Bits() >= widest {
			used = append(used, names.Use{Prefix: p, By: "this machine's route to " + p.String()})
		}
	}
	return used, nil
}
