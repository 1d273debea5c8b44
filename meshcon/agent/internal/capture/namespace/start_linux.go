package namespace

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/names"
	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/tun"
)

// ownProgram works even after an upgrade has replaced the file.
const ownProgram = "/proc/self/exe"

// Config is what the command is to find inside.
type Config struct {
	Ranges     names.Ranges
	ResolvConf string
}

// order is the agent's first message to the process inside.
type order struct {
	Config
	// OwnUser says that the process has a user namespace, and its capabilities only from that.
	OwnUser bool
	// LowestPort is the lowest that a user may bind on the machine.
	LowestPort []byte
}

// A report says that the namespaces are ready, or that a step failed. A successful exec sends none.
type report struct {
	Ranges names.Ranges
	Helper int // its process ID
	Error  string
	Errno  syscall.Errno
}

// A Namespace holds a command that has yet to run.
type Namespace struct {
	Device *os.File
	// Ranges lacks IPv6 if the namespace does.
	Ranges names.Ranges
	*Sockets

	cmd     *exec.Cmd
	path    string
	channel *channel
}

// Start takes the place of cmd.Start. The caller must go on to [Namespace.Exec] or [Namespace.Abandon].
func Start(cmd *exec.Cmd, cfg Config) (*Namespace, error) {
	if cmd.Err != nil {
		return nil, cmd.Err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	n := &Namespace{cmd: cmd, path: cmd.Path}
	if n.channel, err = openChannel(ours); err != nil {
		return nil, err
	}
	o := order{Config: cfg, OwnUser: !privileged()}
	o.LowestPort, _ = os.ReadFile(lowestPortFile) // without it, the kernel's default stands
	const firstExtraFile = 3
	cmd.Args = append([]string{setupName, strconv.Itoa(firstExtraFile + len(cmd.ExtraFiles)), cmd.Path}, cmd.Args...)
	cmd.Path, cmd.ExtraFiles = ownProgram, append(cmd.ExtraFiles, theirs)
	isolate(cmd, o.OwnUser)
	if err := cmd.Start(); err != nil {
		_ = n.channel.Close()
		return nil, explain(fmt.Errorf("making the namespaces: %w", errors.Unwrap(err)))
	}
	_ = theirs.Close() // so that the process's end shows as the channel's
	if err := n.await(o); err != nil {
		n.Abandon()
		return nil, explain(err)
	}
	return n, nil
}

// privileged reports whether this process is root in full. Its command then stays root, with no user namespace.
func privileged() bool {
	const needed = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_NET_ADMIN
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && os.Geteuid() == 0 && sets[0].Effective&needed == needed
}

func isolate(cmd *exec.Cmd, ownUser bool) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	attr := cmd.SysProcAttr
	attr.Cloneflags |= unix.CLONE_NEWNET | unix.CLONE_NEWNS
	if ownUser {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN}
	}
}

func (n *Namespace) await(o order) error {
	_ = n.channel.SetDeadline(time.Now().Add(answerTimeout))
	if err := send(n.channel, o); err != nil {
		return err
	}
	r, fds, err := receive[report](n.channel)
	switch {
	case err != nil:
		return fmt.Errorf("the process that sets up the namespaces did not answer: %w", err)
	case r.Error != "":
		return errors.New(r.Error)
	case len(fds) != maxFiles:
		return syscall.EMFILE
	}
	n.Device, n.Ranges = os.NewFile(uintptr(fds[0]), tun.Name), r.Ranges
	n.Sockets, err = newSockets(os.NewFile(uintptr(fds[1]), "channel"), r.Helper)
	return err
}

// explain adds the ways out to a failure of the set-up.
func explain(err error) error {
	return fmt.Errorf("--capture command cannot work here: %w. It needs user namespaces and %s. "+
		"On Ubuntu 24.04 and later, install meshcon's AppArmor profile (see docs/capture.md). "+
		"Or else use --capture host as root, or leave out --capture to run the command with the proxy", err, tun.Path)
}

// Exec lets the command run. It fails as cmd.Start would have.
func (n *Namespace) Exec() error {
	defer n.channel.Close()
	_ = n.channel.SetDeadline(time.Now().Add(answerTimeout))
	var r report
	err := send(n.channel, struct{}{})
	if err == nil {
		r, _, err = receive[report](n.channel)
	}
	switch {
	case errors.Is(err, io.EOF): // exec has closed the channel
		return nil
	case err == nil:
		err = &fs.PathError{Op: "exec", Path: n.path, Err: r.Errno}
	}
	n.end()
	return err
}

// Abandon ends the process inside before it has become the command, and closes all.
func (n *Namespace) Abandon() {
	_ = n.channel.Close()
	n.end()
	n.Close()
}

func (n *Namespace) end() {
	_ = n.cmd.Process.Kill()
	_ = n.cmd.Wait()
}

// Close leaves whatever still runs inside with only its loopback.
func (n *Namespace) Close() {
	_ = n.Device.Close()
	if n.Sockets != nil {
		n.close()
	}
}
