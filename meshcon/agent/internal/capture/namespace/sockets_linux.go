package namespace

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// helperName is the helper's only argument.
const helperName = "meshcon-capture-helper"

// A socket belongs to the network namespace in which it was made, whoever then holds it.
type socketRequest struct{ ID, Domain, Type, Protocol int }

type socketReply struct {
	ID    int
	Errno syscall.Errno
}

// startHelper returns the channel to it. It is made the agent's child, since the command may wait for all of its own.
func startHelper() (*os.File, int, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, 0, err
	}
	defer theirs.Close()
	helper := exec.Cmd{
		Path: ownProgram, Args: []string{helperName}, Dir: "/", Stdin: theirs,
		SysProcAttr: &syscall.SysProcAttr{Cloneflags: unix.CLONE_PARENT, Setsid: true}, // away from the keyboard's signals
	}
	if err := helper.Start(); err != nil {
		return nil, 0, err
	}
	return ours, helper.Process.Pid, nil
}

// makeSockets is the helper's own program. It ends when the agent does.
func makeSockets() {
	// A service manager signals every process at once, and the agent needs sockets until its drain is over.
	signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	agent, err := openChannel(os.Stdin)
	for err == nil {
		var r socketRequest
		if r, _, err = receive[socketRequest](agent); err != nil {
			return
		}
		fd, failed := unix.Socket(r.Domain, r.Type|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, r.Protocol)
		if errno, ok := errors.AsType[syscall.Errno](failed); ok {
			err = send(agent, socketReply{r.ID, errno})
			continue
		}
		err = send(agent, socketReply{ID: r.ID}, fd)
		_ = unix.Close(fd)
	}
}

// Sockets makes sockets inside a namespace. It is safe for concurrent use.
type Sockets struct {
	helper *os.Process

	mu      sync.Mutex
	channel *channel
	lastID  int
}

func newSockets(end *os.File, pid int) (*Sockets, error) {
	c, err := openChannel(end)
	if err != nil {
		return nil, err
	}
	helper, _ := os.FindProcess(pid) // never fails on Linux
	return &Sockets{channel: c, helper: helper}, nil
}

// Socket is the system call of that name. The descriptor does not block, and is closed on exec.
func (s *Sockets) Socket(domain, kind, protocol int) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID++
	_ = s.channel.SetDeadline(time.Now().Add(answerTimeout))
	err := send(s.channel, socketRequest{s.lastID, domain, kind, protocol})
	for err == nil {
		var reply socketReply
		var fds []int
		switch reply, fds, err = receive[socketReply](s.channel); {
		case err != nil:
		case reply.ID != s.lastID: // its caller gave up
			for _, fd := range fds {
				_ = unix.Close(fd)
			}
		case len(fds) == 0: // the kernel drops a descriptor that we have no room for
			return -1, os.NewSyscallError("socket", cmp.Or(reply.Errno, syscall.EMFILE))
		default:
			return fds[0], nil
		}
	}
	return -1, fmt.Errorf("the helper process in the command's namespace does not answer: %w", err)
}

// Control is for a [net.Dialer] or a [net.ListenConfig]. It puts a socket from inside in the place of theirs.
func (s *Sockets) Control(_, _ string, raw syscall.RawConn) error {
	var failed error
	err := raw.Control(func(fd uintptr) { failed = s.replace(int(fd)) })
	return cmp.Or(err, failed)
}

func (s *Sockets) replace(fd int) error {
	domain, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN) // these work on any socket
	kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	inside, err := s.Socket(domain, kind, 0)
	if err != nil {
		return err
	}
	defer unix.Close(inside)
	// These are the options that package net has set so far.
	for _, option := range [][2]int{{unix.SOL_SOCKET, unix.SO_REUSEADDR}, {unix.IPPROTO_IPV6, unix.IPV6_V6ONLY}} {
		if value, err := unix.GetsockoptInt(fd, option[0], option[1]); err == nil {
			_ = unix.SetsockoptInt(inside, option[0], option[1], value)
		}
	}
	return os.NewSyscallError("dup3", unix.Dup3(inside, fd, unix.O_CLOEXEC))
}

func (s *Sockets) close() {
	_ = s.channel.Close()
	_ = s.helper.Kill()
	_, _ = s.helper.Wait()
}
