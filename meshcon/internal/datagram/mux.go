package datagram

import (
	"errors"
	"io"
	"sync"
	"time"
)

// retryAfter is the least time between two flows of one key, if the first is reset. Without it,
// a sender that is refused would cause a call and a line in the log with each datagram.
const retryAfter = time.Second

// A Mux sorts the datagrams that arrive at one place into flows. Set its fields before the first Receive.
type Mux struct {
	Table *Table
	// Handle owns each new flow, on a goroutine of its own.
	Handle func(*Flow)
	// Send sends a datagram from the key's local end to its remote end, and must not wait long.
	Send func(Key, []byte) error
	// Refused, if set, is told of each flow that is reset.
	Refused func(Key)

	handlers sync.WaitGroup
	// The table's lock guards these.
	flows  map[Key]*Flow
	closed bool
}

// Receive takes a copy of a datagram that came from the key's remote end. It never waits.
func (m *Mux) Receive(key Key, payload []byte) {
	t := m.Table
	t.mu.Lock()
	defer t.mu.Unlock()
	f := m.flows[key]
	if m.closed {
		return
	}
	if f == nil || f.place == nil && !errors.Is(f.err, errReset) {
		if f = m.start(key); f == nil {
			t.dropped(DropFlowLimit)
			return
		}
	}
	f.push(payload)
}

func (m *Mux) start(key Key) *Flow {
	f, began := m.Table.newFlow(key), time.Now()
	f.send = func(payload []byte) error { return m.Send(key, payload) }
	f.release = func(reset bool) {
		if reset && m.Refused != nil {
			m.Refused(key)
		}
		if wait := retryAfter - time.Since(began); reset && wait > 0 {
			time.AfterFunc(wait, func() { m.forget(f) })
		} else {
			m.forget(f)
		}
	}
	sender, spare := key.Remote.Addr(), 0
	if m.Table.senders[sender] < fewFlows {
		spare = spareFlows
	}
	if m.Table.add(f, spare) != nil {
		return nil
	}
	m.Table.senders[sender]++
	if m.flows == nil {
		m.flows = map[Key]*Flow{}
	}
	m.flows[key] = f
	m.handlers.Go(func() { m.Handle(f) })
	return f
}

func (m *Mux) forget(f *Flow) {
	m.Table.mu.Lock()
	defer m.Table.mu.Unlock()
	m.Table.held--
	sender := f.key.Remote.Addr()
	if m.Table.senders[sender]--; m.Table.senders[sender] == 0 {
		delete(m.Table.senders, sender)
	}
	if m.flows[f.key] == f {
		delete(m.flows, f.key)
	}
}

// Close ends the flows as if they were idle, and starts no more.
func (m *Mux) Close() {
	m.Table.mu.Lock()
	defer m.Table.mu.Unlock()
	m.closed = true
	for _, f := range m.flows {
		f.end(io.EOF)
	}
}

// Wait follows Close, and returns once every call of Handle has.
func (m *Mux) Wait() { m.handlers.Wait() }
