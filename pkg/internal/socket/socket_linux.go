package socket

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/meshcon/meshcon/internal/buffer"
)

// rawConn accepts a wrapper only if it offers its socket, since going to the descriptor skips the
// wrapper's Read and Write.
func rawConn(c net.Conn) syscall.RawConn {
	if wrapper, ok := c.(interface{ Socket() *net.TCPConn }); ok {
		c = wrapper.Socket()
	}
	tcp, ok := c.(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil
	}
	return raw
}

// transfer sends or receives on a non-blocking socket. The call cannot sleep, so the scheduler is not
// told of it: that would wake the runtime's monitor thread, which costs more than a small transfer.
func transfer(trap, fd uintptr, p []byte, flags uintptr) (int, syscall.Errno) {
	for {
		//nolint:gosec // The kernel is given p's own address and length.
		n, _, errno := unix.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), flags, 0, 0)
		switch errno {
		case 0:
			return int(n), 0
		case unix.EINTR:
		default:
			return 0, errno
		}
	}
}

// A Reader reads into pooled buffers. It serves one goroutine at a time.
type Reader struct {
	raw     syscall.RawConn
	attempt func(fd uintptr) bool // bound once, so that a read allocates nothing
	limit   int
	got     *buffer.Buffer
	errno   syscall.Errno
}

// NewReader returns nil unless c is a plain TCP connection.
func NewReader(c net.Conn) *Reader {
	raw := rawConn(c)
	if raw == nil {
		return nil
	}
	r := &Reader{raw: raw}
	r.attempt = r.receive
	return r
}

// Next waits for bytes and returns up to limit of them, in a buffer for the caller to release.
func (r *Reader) Next(limit int) (*buffer.Buffer, error) {
	r.limit = limit
	if err := r.raw.Read(r.attempt); err != nil {
		return nil, err
	}
	b := r.got
	r.got = nil
	switch {
	case b != nil:
		return b, nil
	case r.errno != 0:
		return nil, os.NewSyscallError("read", r.errno)
	default:
		return nil, io.EOF
	}
}

// Await waits until Next would not. It needs so little stack that a new goroutine does not grow for it.
func (r *Reader) Await() error {
	if err := r.raw.Read(r.peek); err != nil || r.errno == 0 {
		return err
	}
	return os.NewSyscallError("read", r.errno)
}

func (r *Reader) peek(fd uintptr) bool {
	var one [1]byte
	_, r.errno = transfer(unix.SYS_RECVFROM, fd, one[:], unix.MSG_PEEK)
	return r.errno != unix.EAGAIN
}

func (r *Reader) receive(fd uintptr) bool {
	b := buffer.Get(r.limit)
	var n int
	n, r.errno = transfer(unix.SYS_RECVFROM, fd, b.B[:r.limit], 0)
	if n == 0 {
		b.Release()
		return r.errno != unix.EAGAIN
	}
	b.B = b.B[:n]
	r.got = b
	return true
}

// A Writer writes without waiting. Its user keeps other writes to the connection from overlapping.
type Writer struct {
	raw     syscall.RawConn
	attempt func(fd uintptr)
	p       []byte
	n       int
}

// NewWriter returns nil unless c is a plain TCP connection.
func NewWriter(c net.Conn) *Writer {
	raw := rawConn(c)
	if raw == nil {
		return nil
	}
	w := &Writer{raw: raw}
	w.attempt = w.send
	return w
}

// TryWrite returns how much of p the socket took at once. A nil Writer takes nothing, and neither
// does a broken socket: the ordinary Write that follows reports the error.
func (w *Writer) TryWrite(p []byte) int {
	if w == nil {
		return 0
	}
	w.p, w.n = p, 0
	_ = w.raw.Control(w.attempt)
	w.p = nil
	return w.n
}

func (w *Writer) send(fd uintptr) {
	w.n, _ = transfer(unix.SYS_SENDTO, fd, w.p, unix.MSG_NOSIGNAL)
}

// Severed reports whether the TCP connection at the bottom of c has ended in both directions.
// The kernel reports a reset only once: if a write was told, a read sees what looks like a clean end.
func Severed(c net.Conn) bool {
	raw := rawConn(Bottom(c))
	if raw == nil {
		return false
	}
	var errno syscall.Errno
	_ = raw.Control(func(fd uintptr) { _, errno = transfer(unix.SYS_SENDTO, fd, nil, unix.MSG_NOSIGNAL) })
	return errno != 0 && errno != unix.EAGAIN
}

// LimitUnsent keeps the kernel from queueing much more than n bytes that it cannot send yet.
func LimitUnsent(c net.Conn, n int) {
	if raw := rawConn(c); raw != nil {
		// Without the option the connection works, with longer queues.
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, n) })
	}
}
