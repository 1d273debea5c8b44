package namespace

import (
	"encoding/json"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxMessage has room for the text of a resolv.conf, and maxFiles for the device and the helper's channel.
	maxMessage = 64 << 10
	maxFiles   = 2
	// answerTimeout bounds the agent's wait for a process inside.
	answerTimeout = 10 * time.Second
)

// A channel carries messages and open files between the agent and a process inside.
type channel struct {
	*net.UnixConn
	buffer []byte
}

// socketPair returns the two ends of a channel.
func socketPair() (a, b *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(fds[0]), "channel"), os.NewFile(uintptr(fds[1]), "channel"), nil
}

// openChannel takes over one end.
func openChannel(end *os.File) (*channel, error) {
	defer end.Close()
	conn, err := net.FileConn(end)
	if err != nil {
		return nil, err
	}
	return &channel{UnixConn: conn.(*net.UnixConn), buffer: make([]byte, maxMessage)}, nil
}

func send[M any](c *channel, message M, fds ...int) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	_, _, err = c.WriteMsgUnix(data, rights, nil)
	return err
}

// receive returns io.EOF once the other end is closed.
func receive[M any](c *channel) (message M, fds []int, err error) {
	control := make([]byte, unix.CmsgSpace(maxFiles*4))
	n, controlSize, _, _, err := c.ReadMsgUnix(c.buffer, control)
	if err != nil {
		return message, nil, err
	} else if n == 0 {
		return message, nil, io.EOF
	}
	if parts, _ := unix.ParseSocketControlMessage(control[:controlSize]); len(parts) > 0 {
		fds, _ = unix.ParseUnixRights(&parts[0]) // the caller counts them
	}
	return message, fds, json.Unmarshal(c.buffer[:n], &message)
}
