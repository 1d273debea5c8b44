package wan

import (
	"os"

	"github.com/vishvananda/netlink"
)

// openTUN makes a device that lasts until its file is closed.
func openTUN(name string) (*os.File, error) {
	device := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: name},
		Mode:      netlink.TUNTAP_MODE_TUN, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true,
	}
	if err := netlink.LinkAdd(device); err != nil {
		return nil, err
	}
	return device.Fds[0], nil
}
