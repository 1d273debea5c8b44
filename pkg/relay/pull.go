package relay

import (
	"errors"
	"os"
	"time"

	"github.com/meshcon/meshcon/internal/buffer"
	"github.com/meshcon/meshcon/pkg/internal/socket"
)

// A socket that brings nothing for one to two of these is idle.
const idleAfter = 50 * time.Millisecond

// pull copies from a source that has to be read.
func (f *flow) pull() {
	if f.prelude != nil {
		if f.writeErr, f.prelude = f.prelude(), nil; f.writeErr != nil {
			f.End(f.writeErr)
			return
		}
	}
	f.src.socket = socket.NewReader(f.src.conn)
	f.resume()
}

// resume copies until the source ends or falls idle. Copying grows a stack to several times its first
// size, and Go would keep that; so the wait for an idle source is left to a new goroutine.
func (f *flow) resume() {
	if f.src.socket == nil {
		f.End(f.copy())
		return
	}
	f.rearm()
	if err := f.copy(); f.writeErr != nil || !errors.Is(err, os.ErrDeadlineExceeded) {
		f.End(err)
		return
	}
	_ = f.src.conn.SetReadDeadline(time.Time{})
	go f.rest()
}

func (f *flow) rest() {
	if err := f.src.socket.Await(); err != nil {
		f.End(err)
		return
	}
	f.resume()
}

func (f *flow) rearm() {
	f.stirred = false
	_ = f.src.conn.SetReadDeadline(time.Now().Add(idleAfter))
}

// stillBusy reports whether err is only our own deadline, on a source that has not fallen idle.
func (f *flow) stillBusy(err error) bool {
	if f.src.socket == nil || !f.stirred || !errors.Is(err, os.ErrDeadlineExceeded) {
		return false
	}
	f.rearm()
	return true
}

func (f *flow) copy() error {
	paced, _ := f.dst.(interface{ AwaitRoom() int })
	for maySplice := true; ; {
		limit := readSize
		if paced != nil {
			limit = min(limit, paced.AwaitRoom())
		}
		b, err := f.src.next(limit)
		if f.stillBusy(err) {
			continue
		} else if err != nil {
			return err
		}
		f.stirred = true
		bulk := len(b.B) >= spliceAfter
		if f.pass(b); f.writeErr != nil {
			return f.writeErr
		}
		// A pipe costs two descriptors, and pays only for bulk.
		if bulk && maySplice {
			maySplice = false
			if pipe := socket.NewPipe(f.dst, f.src.conn); pipe != nil {
				return f.splice(pipe)
			}
		}
	}
}

// pass writes a buffer to the destination, and releases it. One that keeps what it has sent takes the buffer itself.
func (f *flow) pass(b *buffer.Buffer) {
	if keeper, ok := f.dst.(interface {
		WriteBuffer(*buffer.Buffer) (int, error)
	}); ok {
		var n int
		n, f.writeErr = keeper.WriteBuffer(b)
		f.count(n)
		return
	}
	if n := f.TryWrite(b.B); n < len(b.B) {
		_, f.writeErr = f.Write(b.B[n:])
	}
	b.Release()
}

func (f *flow) splice(pipe *socket.Pipe) error {
	defer pipe.Close()
	for f.writeErr == nil {
		if err := pipe.Fill(); f.stillBusy(err) {
			continue
		} else if err != nil {
			return err
		}
		var n int
		n, f.writeErr = pipe.Drain()
		f.stirred = true
		f.count(n)
	}
	return f.writeErr
}
