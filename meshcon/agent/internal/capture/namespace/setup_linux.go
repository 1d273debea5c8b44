package namespace

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/resolver"
	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/tun"
)

const (
	// The process inside is started as: setupName CHANNEL-DESCRIPTOR PATH ARGV...
	setupName = "meshcon-capture-setup"

	lowestPortFile = "/proc/sys/net/ipv4/ip_unprivileged_port_start"
)

// lookupSockets lead the C library to daemons that would look names up outside the namespace.
var lookupSockets = []string{"/var/run/nscd/socket", "/run/systemd/resolve/io.systemd.Resolve"}

// sshIncludes must be root's or the user's, or ssh and git refuse to run. In a user namespace
// root's files seem to be nobody's, so the command gets copies.
var sshIncludes = []string{"/etc/ssh/ssh_config.d/*", "/etc/crypto-policies/back-ends/openssh.config"}

// Both roles need nothing of the program's main, so they take over before that. An init function
// also stays on one thread, which matters since capabilities belong to a thread.
func init() {
	switch {
	case len(os.Args) > 3 && os.Args[0] == setupName:
		fd, _ := strconv.Atoi(os.Args[1])
		if agent, err := openChannel(os.NewFile(uintptr(fd), "channel")); err == nil {
			err = becomeCommand(agent, os.Args[2], os.Args[3:])
			errno, _ := errors.AsType[syscall.Errno](err)
			_ = send(agent, report{Error: err.Error(), Errno: errno}) // if the agent has gone, nobody is left to tell
		}
		os.Exit(1)
	case len(os.Args) == 1 && os.Args[0] == helperName:
		makeSockets()
		os.Exit(0)
	}
}

// becomeCommand returns only if it fails.
func becomeCommand(agent *channel, path string, argv []string) error {
	o, _, err := receive[order](agent)
	if err != nil {
		return err
	}
	device, err := setUpNetwork(o)
	if err != nil {
		return err
	}
	if err := setUpMounts(o); err != nil {
		return err
	}
	if o.OwnUser {
		// Ambient capabilities go with the inheritable ones.
		if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]); err != nil {
			return fmt.Errorf("giving up capabilities: %w", err)
		}
	}
	helper, pid, err := startHelper()
	if err != nil {
		return fmt.Errorf("starting the helper: %w", err)
	}
	if err := send(agent, report{Ranges: device.Ranges, Helper: pid}, int(device.File.Fd()), int(helper.Fd())); err != nil {
		return err
	}
	_, _ = device.File.Close(), helper.Close()
	if _, _, err := receive[struct{}](agent); err != nil {
		return err
	}
	return syscall.Exec(path, argv, os.Environ())
}

func setUpNetwork(o order) (*tun.Device, error) {
	loopback, err := netlink.LinkByName("lo")
	if err == nil {
		err = netlink.LinkSetUp(loopback)
	}
	if err != nil {
		return nil, fmt.Errorf("setting up the namespace's network: %w", err)
	}
	_ = os.WriteFile(lowestPortFile, o.LowestPort, 0) // a container may forbid it
	device, err := tun.Create(o.Ranges)
	if err != nil {
		return nil, err
	}
	// The ranges have routes of their own, so that a capture within this one chooses others.
	return device, device.Route(unix.RT_TABLE_MAIN, append(tun.Everything(), device.Ranges.All()...)...)
}

func setUpMounts(o order) error {
	// The machine's later mounts show inside, and ours do not show outside.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("setting up the namespace's mounts: %w", err)
	}
	for _, socket := range lookupSockets {
		if err := cover(socket, os.DevNull); err != nil {
			return err
		}
	}
	texts := map[string][]byte{resolver.ConfPath: []byte(o.ResolvConf)}
	for _, pattern := range sshIncludes {
		paths, _ := filepath.Glob(pattern) // the patterns are well formed
		for _, path := range paths {
			if text, err := os.ReadFile(path); err == nil && o.OwnUser {
				texts[path] = text
			}
		}
	}
	return coverWithTexts(texts)
}

// coverWithTexts keeps the texts in a file system of their own, so that nothing is left behind. Any folder can hold that for a moment.
func coverWithTexts(texts map[string][]byte) error {
	scratch := filepath.Dir(tun.Path)
	if err := unix.Mount("tmpfs", scratch, "tmpfs", 0, ""); err != nil {
		return fmt.Errorf("mounting a tmpfs: %w", err)
	}
	for path, text := range texts {
		file := filepath.Join(scratch, url.PathEscape(path))
		if err := cmp.Or(os.WriteFile(file, text, 0o600), os.Chmod(file, 0o644), cover(path, file)); err != nil {
			return err
		}
	}
	return os.NewSyscallError("umount", unix.Unmount(scratch, unix.MNT_DETACH))
}

// cover shows another file at path, if there is one.
func cover(path, with string) error {
	if err := unix.Mount(with, path, "", unix.MS_BIND, ""); err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, unix.EACCES) {
		return fmt.Errorf("mounting over %s: %w", path, err)
	}
	return nil
}
