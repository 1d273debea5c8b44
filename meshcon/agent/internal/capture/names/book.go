package names

import (
	"errors"
	"hash/crc32"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"
)

// reuseAfter is how long an address must have gone unused to pass to another name.
// Answers are valid for seconds, but a connection pool or a JVM may keep one for far longer.
const reuseAfter = 24 * time.Hour

// ErrFull means that a name got no address.
var ErrFull = errors.New("every made-up address has been used in the last day: restart the agent with another --capture-range")

// A Book knows which name has which addresses. It is safe for concurrent use.
type Book struct {
	ranges Ranges

	mu     sync.Mutex
	slots  []*entry
	byName map[string]*entry
	store  *store // nil unless the book outlives the process
}

type entry struct {
	name      string
	slot      int
	used      time.Time
	confirmed time.Time // zero unless the gateway's last word was that the name may be called
}

// NewBook returns an empty book.
func NewBook(r Ranges) *Book {
	return &Book{ranges: r, slots: make([]*entry, r.slots()), byName: map[string]*entry{}}
}

// Confirm notes that a name may be called, and returns its addresses.
func (b *Book) Confirm(name string) ([]netip.Addr, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.byName[name]
	if e == nil {
		slot, ok := b.vacancy(name)
		if !ok {
			return nil, ErrFull
		}
		// It is stored before anyone can cache it.
		if err := b.store.write(slot, name); err != nil {
			return nil, err
		}
		e = b.put(slot, name)
	}
	e.used = time.Now()
	e.confirmed = e.used
	return b.ranges.addresses(e.slot), nil
}

// vacancy starts its search at the name's hash, so that a name tends to have the same address in every run.
func (b *Book) vacancy(name string) (slot int, ok bool) {
	start, expired := int(crc32.ChecksumIEEE([]byte(name))>>1), time.Now().Add(-reuseAfter)
	for i := range b.slots {
		next := (start%len(b.slots) + i) % len(b.slots)
		switch e := b.slots[next]; {
		case !usable(next):
		case e == nil:
			return next, true
		case e.used.Before(expired):
			slot, ok, expired = next, true, e.used
		}
	}
	return slot, ok
}

func (b *Book) put(slot int, name string) *entry {
	if old := b.slots[slot]; old != nil {
		delete(b.byName, old.name)
	}
	e := &entry{name: name, slot: slot, used: time.Now()}
	b.slots[slot], b.byName[name] = e, e
	return e
}

// Deny notes that a name may not be called. Its addresses stay its own.
func (b *Book) Deny(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e := b.byName[name]; e != nil {
		e.confirmed = time.Time{}
	}
}

// Confirmed returns a name's addresses and when it was confirmed, or none if it has been denied since.
func (b *Book) Confirmed(name string) ([]netip.Addr, time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.byName[name]
	if e == nil || e.confirmed.IsZero() {
		return nil, time.Time{}
	}
	e.used = time.Now()
	return b.ranges.addresses(e.slot), e.confirmed
}

// Namespaces returns those of all its names.
func (b *Book) Namespaces() (namespaces []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for name := range b.byName {
		namespaces = append(namespaces, name[strings.LastIndexByte(name, '.')+1:])
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}

// Name returns the name that has an address.
func (b *Book) Name(addr netip.Addr) (name string, ok bool) {
	slot, ok := b.ranges.slot(addr)
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.slots[slot]
	if !ok || e == nil {
		return "", false
	}
	e.used = time.Now()
	return e.name, true
}
