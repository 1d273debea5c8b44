// Package datagram carries UDP over anything that carries a byte stream.
//
// A [Flow] is the datagrams between two addresses. It is a net.Conn whose bytes are RFC 9298's
// capsules, so the code that routes and relays a TCP connection serves a flow as it is.
// Like a network, a flow never makes its sender wait: what does not fit is dropped, and counted.
package datagram

import (
	"container/list"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"sync"
	"time"
)

const (
	// MaxSize is the largest datagram, which is the most that IPv4 can carry.
	MaxSize = 65507
	// IdleTimeout ends a flow that has carried nothing either way. Its sender's next datagram starts another.
	IdleTimeout = 2 * time.Minute
	// MaxFlows bounds the flows of a [Table].
	MaxFlows = 2048

	// A sender that has fewer than fewFlows may use spareFlows more, so that one sender's flood does not shut out the others.
	fewFlows   = 16
	spareFlows = 256

	// evictAfter is how long a flow must have been idle to give its place to a new one. A client
	// may use a new source port for each request, and would otherwise fill a table in no time.
	evictAfter = time.Second
	// maxFlowQueue and maxTableQueue bound the bytes that wait to be read, as they do until a flow has its stream.
	maxFlowQueue  = 512 << 10
	maxTableQueue = 16 << 20
)

// ErrFull means that a [Table] has no place for another flow.
var ErrFull = fmt.Errorf("%d UDP flows are in use, which is the limit", MaxFlows)

// A Drop is why a datagram was dropped.
type Drop string

// The reasons, which are fit to be a metric's label.
const (
	DropFlowLimit Drop = "flow_limit"
	DropQueueFull Drop = "queue_full"
	DropRefused   Drop = "refused"
	DropTooLarge  Drop = "too_large"
	DropMalformed Drop = "malformed"
	DropNotSent   Drop = "not_sent"
)

// A Table bounds the flows of one owner, and ends those that are idle. It is safe for concurrent use.
type Table struct {
	dropped func(Drop)

	// mu also guards the state of each flow.
	mu      sync.Mutex
	active  list.List // of *Flow, the longest idle first
	held    int       // the active flows, and those that have ended and are not closed yet
	queued  int
	senders map[netip.Addr]int // the held flows that a Mux started, by their remote address
	timeout time.Duration
	sweeper *time.Timer // runs while there is an active flow
}

// NewTable returns an empty table, which reports each dropped datagram.
func NewTable(dropped func(Drop)) *Table {
	return &Table{dropped: dropped, timeout: IdleTimeout, senders: map[netip.Addr]int{}}
}

// Drain ends each flow, now and later, once it has been idle for this long.
func (t *Table) Drain(idle time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.timeout = idle
	t.expire()
}

// add gives a flow a place, if need be that of the longest idle one. It may use so many spare ones.
func (t *Table) add(f *Flow, spare int) error {
	// A flow that has ended may still wait for its stream, so those are bounded too.
	if t.held >= 2*MaxFlows+spare {
		return ErrFull
	}
	if t.active.Len() >= MaxFlows+spare {
		oldest := t.oldest()
		if time.Since(oldest.used) < evictAfter {
			return ErrFull
		}
		oldest.end(io.EOF)
	}
	t.held++
	f.used, f.place = time.Now(), t.active.PushBack(f)
	if t.active.Len() == 1 {
		t.expire()
	}
	return nil
}

func (t *Table) oldest() *Flow { return t.active.Front().Value.(*Flow) }

// expire ends the idle flows, and sets the timer for the next.
func (t *Table) expire() {
	if t.sweeper != nil {
		t.sweeper.Stop()
	}
	for t.active.Len() > 0 {
		oldest := t.oldest()
		if left := t.timeout - time.Since(oldest.used); left > 0 {
			t.sweeper = time.AfterFunc(left, func() {
				t.mu.Lock()
				defer t.mu.Unlock()
				t.expire()
			})
			return
		}
		oldest.end(io.EOF)
	}
}

var errReset = errors.New("the flow was reset")
