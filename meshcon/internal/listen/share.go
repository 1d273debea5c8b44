// Package listen makes the sockets that others can cause a program to hold: those that
// it accepts, and those that it dials for a caller.
//
// It keeps a reserve of file descriptors for the program's own needs, such as its health
// port, its tunnels and its token files, and it shares out the rest. When they run short,
// whoever holds the most is refused first. No connection that carries a user's bytes is cut.
//
// If the process is killed, each of its TCP sockets is reset, so no peer reads a clean end.
package listen

import (
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
)

// ErrShort means that a socket was refused to save descriptors. It matches syscall.EMFILE.
var ErrShort = fmt.Errorf("%w, so the rest are kept for others", syscall.EMFILE)

var refusals atomic.Uint64

// Refusals returns how many connections the process's listeners have reset to save descriptors.
func Refusals() uint64 { return refusals.Load() }

// reserve is how many of a process's descriptors no caller may take.
func reserve(limit int) int { return min(limit/4, 64+limit/32) }

// A holder is whom a socket counts against. One that was dialled has no source.
type holder struct {
	owner  string
	source netip.Addr
}

// A ledger counts open sockets.
type ledger struct {
	mu       sync.Mutex
	byHolder map[holder]int
	byOwner  map[string]int
	bySource map[netip.Addr]int
}

// sockets is global because the limit on descriptors is the process's.
var sockets = ledger{byHolder: map[holder]int{}, byOwner: map[string]int{}, bySource: map[netip.Addr]int{}}

func (l *ledger) add(h holder, n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	addTo(l.byHolder, h, n)
	addTo(l.byOwner, h.owner, n)
	addTo(l.bySource, h.source, n)
}

func addTo[K comparable](counts map[K]int, key K, n int) {
	if counts[key] += n; counts[key] == 0 {
		delete(counts, key)
	}
}

// fits reports whether a holder may keep a new descriptor.
//
// The kernel always gives out the lowest free number, so that number tells how full the table is,
// whoever filled it. A holder must leave the highest numbers to others, and the more it holds, the
// more it leaves. Alone it gets four fifths of those below the ceiling. After that, its owner's
// other sources still find room, and so does its source at other owners.
func (l *ledger) fits(h holder, fd uintptr, ceiling int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	margin := (2*l.byHolder[h] + l.byOwner[h.owner] + l.bySource[h.source]) / 16
	return int(fd)+margin < ceiling
}

// heaviest returns the index of the first of conns whose holder has the most sockets.
func (l *ledger) heaviest(conns []*Conn) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	found, most := 0, 0
	for i, c := range conns {
		if n := l.byHolder[c.holder]; n > most {
			found, most = i, n
		}
	}
	return found
}
