// Package ports decides which listener belongs to which workload.
//
// A port that passed straight to another workload would get that one's callers,
// for as long as some node's kube-proxy lags. So a withdrawn port first stays open (it
// lingers), and is then closed but kept for its last owner (it rests). A [Ledger] carries that over a restart.
//
// A steady UDP sender keeps its conntrack entry for ever, and kube-proxy does not always clear that.
// So a resting UDP port still listens, and its rest begins again with each datagram.
package ports

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/fnv"
	"log/slog"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/network"
	"github.com/meshcon/meshcon/meshcon/internal/datagram"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

const (
	// linger outlasts kube-proxy's lag, which is over a minute after an API outage.
	linger = 2 * time.Minute
	// rest is how long a closed port is kept for its last owner.
	rest = 10 * time.Minute
)

// An Owner is a declared port of a workload, as one Service leads to it.
type Owner struct {
	Workload discovery.Key
	Port     tunnel.Port
	// Service is that Service's name. It is empty for a workload in the mesh, which any Service may select.
	Service string
}

// Config is what a Table needs.
type Config struct {
	Range discovery.PortRange
	Hosts network.Hosts
	// Handle gets each connection and each UDP flow, on a goroutine of its own.
	Handle func(Owner, net.Conn)
	// Flows returns the table that bounds the UDP flows to a workload. The zero key stands for all resting ports.
	Flows func(workload discovery.Key) *datagram.Table
	Log   *slog.Logger
}

// Table is safe for concurrent use.
type Table struct {
	cfg          Config
	linger, rest time.Duration
	serving      sync.WaitGroup

	mu         sync.Mutex
	byNumber   map[uint16]*slot
	byWorkload map[discovery.Key][]*slot
	inherited  map[mark]*slot
	salt       salt
	closed     bool
	// version counts the slots that have been given an owner. The ledger holds those up to recordedVersion.
	version, recordedVersion uint64
}

// A slot is a port number that is in use, lingering or resting.
type slot struct {
	Owner   // zero while only the mark is known
	mark    mark
	version uint64
	number  uint16
	stop    func()           // closes the listener; nil while resting
	watcher *network.UDPPort // set while a UDP port rests
	next    *time.Timer      // ends the lingering or the rest; nil while in use
}

// New returns an empty table.
func New(cfg Config) *Table {
	t := &Table{
		cfg: cfg, linger: linger, rest: rest,
		byNumber: map[uint16]*slot{}, byWorkload: map[discovery.Key][]*slot{}, inherited: map[mark]*slot{},
	}
	_, _ = rand.Read(t.salt[:]) // it never fails
	return t
}

// Open listens for an owner, on its last port if it still has one, and returns the number.
func (t *Table) Open(owner Owner) (uint16, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return 0, net.ErrClosed
	}
	m := t.markOf(owner)
	if s := t.inherited[m]; s != nil && s.Owner == (Owner{}) {
		t.assign(s, owner)
	}
	for _, s := range t.byWorkload[owner.Workload] {
		if s.Owner == owner && s.mark == m && (s.stop != nil || t.listen(s) == nil) {
			s.cancel()
			return s.number, nil
		}
	}

	if len(t.byNumber) >= maxPorts {
		return 0, fmt.Errorf("the replica has its limit of %d workload ports, so port %s has none: serve some namespaces from another gateway", maxPorts, owner.Port)
	}
	// A hash gives the same first choice in every process.
	hash := fnv.New32a()
	_, _ = fmt.Fprintf(hash, "%s/%s", owner.Workload, owner.Port)
	size := t.cfg.Range.Size()
	for i := range size {
		number := t.cfg.Range.First + uint16((int(hash.Sum32()>>1)+i)%size)
		if t.byNumber[number] != nil {
			continue
		}
		s := t.add(owner, number)
		err := t.listen(s)
		if err == nil {
			return number, nil
		}
		if t.free(s); !errors.Is(err, syscall.EADDRINUSE) {
			return 0, fmt.Errorf("cannot listen for port %s: %w", owner.Port, err)
		}
	}
	return 0, fmt.Errorf("no port of %s is free for port %s (a freed one rests for %v): widen --workload-ports", t.cfg.Range, owner.Port, linger+rest)
}

// Release withdraws a workload's ports, except those in keep, which it reopens
// if they had been withdrawn. Keep every port that a slice still points at.
func (t *Table) Release(workload discovery.Key, keep func(number uint16) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.byWorkload[workload] {
		if keep(s.number) {
			s.cancel()
		} else if s.next == nil && !t.closed {
			t.after(s, t.linger, t.beginRest)
		}
	}
}

// Used returns how many numbers are not free.
func (t *Table) Used() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.byNumber)
}

// Close closes every listener, for good. Open connections go on.
func (t *Table) Close() {
	t.mu.Lock()
	t.closed = true
	for _, s := range t.byNumber {
		s.cancel()
		s.close()
	}
	t.mu.Unlock()
	t.serving.Wait()
}

func (t *Table) add(owner Owner, number uint16) *slot {
	s := &slot{number: number, mark: t.markOf(owner)}
	t.byNumber[number] = s
	t.assign(s, owner)
	return s
}

func (t *Table) assign(s *slot, owner Owner) {
	t.version++
	s.Owner, s.version = owner, t.version
	t.byWorkload[owner.Workload] = append(t.byWorkload[owner.Workload], s)
}

func (t *Table) free(s *slot) {
	delete(t.byNumber, s.number)
	if t.inherited[s.mark] == s {
		delete(t.inherited, s.mark)
	}
	t.byWorkload[s.Workload] = slices.DeleteFunc(t.byWorkload[s.Workload], func(o *slot) bool { return o == s })
	if len(t.byWorkload[s.Workload]) == 0 {
		delete(t.byWorkload, s.Workload)
	}
}

func (t *Table) listen(s *slot) error {
	s.close() // it may be resting
	if s.Port.Protocol == tunnel.UDP {
		return t.listenUDP(s)
	}
	port, err := network.Listen(t.cfg.Hosts.Addrs(s.number)...)
	if err != nil {
		return err
	}
	port.Guard.Owner = s.Workload.String()
	s.stop = port.Close
	t.serving.Go(func() {
		port.Serve(context.Background(), t.cfg.Log, func(conn net.Conn) { t.cfg.Handle(s.Owner, conn) })
	})
	return nil
}

func (t *Table) listenUDP(s *slot) error {
	port, err := network.ListenUDP(t.cfg.Flows(s.Workload), t.cfg.Hosts.Addrs(s.number)...)
	if err != nil {
		return err
	}
	s.stop = port.Close
	t.serving.Go(func() { port.Serve(func(flow net.Conn) { t.cfg.Handle(s.Owner, flow) }) })
	return nil
}

// after runs step under the lock once the delay is over, unless it is cancelled first.
func (t *Table) after(s *slot, delay time.Duration, step func(*slot)) {
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if s.next == timer {
			step(s)
		}
	})
	s.next = timer
}

func (s *slot) cancel() {
	if s.next != nil {
		s.next.Stop()
		s.next = nil
	}
}

func (s *slot) close() {
	if s.stop != nil {
		s.stop()
		s.stop = nil
	}
	if s.watcher != nil {
		s.watcher.Close()
		s.watcher = nil
	}
}
