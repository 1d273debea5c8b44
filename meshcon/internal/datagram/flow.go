package datagram

import (
	"container/list"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"
)

// A Key names a flow by its two ends.
type Key struct{ Local, Remote netip.AddrPort }

// A Flow gives the datagrams that its socket receives to Read, and sends those given to Write, all as
// capsules. Read returns io.EOF once the flow is idle. Its owner must end it with Close or Reset.
type Flow struct {
	table *Table
	key   Key
	send  func(payload []byte) error
	// release gives up the socket, or the flow's part of one.
	release func(reset bool)
	closing sync.Once

	writing sync.Mutex
	decoder decoder

	// The table's lock guards the rest.
	changed  sync.Cond
	place    *list.Element // nil once the flow has ended
	used     time.Time
	queue    []byte
	err      error // what Read returns after the queue
	deadline time.Time
	alarm    *time.Timer
}

var _ net.Conn = (*Flow)(nil)

func (t *Table) newFlow(key Key) *Flow {
	f := &Flow{table: t, key: key}
	f.changed.L = &t.mu
	return f
}

// Key returns the flow's two ends.
func (f *Flow) Key() Key { return f.key }

// push queues a datagram that the socket has received. It needs the table's lock.
func (f *Flow) push(payload []byte) {
	t, size := f.table, len(payload)+maxHeader
	switch {
	case f.place == nil:
		t.dropped(DropRefused)
		return
	case len(payload) > MaxSize:
		t.dropped(DropTooLarge)
	case len(f.queue)+size > maxFlowQueue || t.queued+size > maxTableQueue:
		t.dropped(DropQueueFull)
	default:
		t.queued -= len(f.queue)
		f.queue = AppendCapsule(f.queue, payload)
		t.queued += len(f.queue)
		f.changed.Broadcast()
	}
	f.touch()
}

func (f *Flow) touch() {
	if f.place != nil {
		f.used = time.Now()
		f.table.active.MoveToBack(f.place)
	}
}

// end takes the flow out of use. What it has queued can still be read. It needs the table's lock.
func (f *Flow) end(cause error) {
	if f.place != nil {
		f.table.active.Remove(f.place)
		f.place, f.err = nil, cause
		f.changed.Broadcast()
	}
}

func (f *Flow) fail(cause error) {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	f.end(cause)
}

func (f *Flow) Read(p []byte) (int, error) {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	for {
		switch {
		case !f.deadline.IsZero() && !time.Now().Before(f.deadline):
			return 0, os.ErrDeadlineExceeded
		case len(f.queue) > 0:
			n := copy(p, f.queue)
			f.table.queued -= n
			if f.queue = f.queue[n:]; len(f.queue) == 0 {
				f.queue = nil // an idle flow holds no buffer
			}
			return n, nil
		case f.err != nil:
			return 0, f.err
		}
		f.changed.Wait()
	}
}

// Write takes any part of a stream of capsules. It fails if that is malformed, or if nothing listens at the remote end.
func (f *Flow) Write(p []byte) (int, error) {
	f.table.mu.Lock()
	f.touch()
	err := f.err
	f.table.mu.Unlock()
	if errors.Is(err, net.ErrClosed) || errors.Is(err, errReset) {
		return 0, err
	}

	f.writing.Lock()
	defer f.writing.Unlock()
	if err := f.decoder.write(p, f.deliver, f.table.dropped); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (f *Flow) deliver(payload []byte) error {
	err := f.send(payload)
	if err != nil {
		f.table.dropped(DropNotSent)
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		return err
	}
	return nil // the next datagram may fare better
}

// Close ends the flow. Its sender's next datagram starts another.
func (f *Flow) Close() error {
	f.shut(net.ErrClosed)
	return nil
}

// Reset is Close for a flow that was refused or cut. If it was young, the next must wait: see [Mux].
func (f *Flow) Reset() { f.shut(errReset) }

func (f *Flow) shut(cause error) {
	f.closing.Do(func() {
		t := f.table
		t.mu.Lock()
		f.end(cause)
		t.queued -= len(f.queue)
		f.queue, f.err = nil, cause
		f.setDeadline(time.Time{})
		t.mu.Unlock()
		f.release(errors.Is(cause, errReset))
	})
}

// SetReadDeadline implements [net.Conn].
func (f *Flow) SetReadDeadline(deadline time.Time) error {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	f.setDeadline(deadline)
	return nil
}

func (f *Flow) setDeadline(deadline time.Time) {
	if f.alarm != nil {
		f.alarm.Stop()
	}
	f.deadline = deadline
	f.changed.Broadcast()
	if wait := time.Until(deadline); wait > 0 {
		f.alarm = time.AfterFunc(wait, func() {
			f.table.mu.Lock()
			defer f.table.mu.Unlock()
			f.changed.Broadcast()
		})
	}
}

// SetDeadline implements [net.Conn].
func (f *Flow) SetDeadline(deadline time.Time) error { return f.SetReadDeadline(deadline) }

// SetWriteDeadline does nothing, since a flow drops a datagram rather than wait to send it.
func (f *Flow) SetWriteDeadline(time.Time) error { return nil }

// LocalAddr returns a *net.UDPAddr.
func (f *Flow) LocalAddr() net.Addr { return net.UDPAddrFromAddrPort(f.key.Local) }

// RemoteAddr returns a *net.UDPAddr.
func (f *Flow) RemoteAddr() net.Addr { return net.UDPAddrFromAddrPort(f.key.Remote) }
