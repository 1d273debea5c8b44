package fake

import (
	"context"
	"errors"
	"math"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/wake"
)

// A Path is an address in memory, which works under testing/synctest. Like a
// balancer, it leads to each of its replicas in turn.
type Path struct {
	name string
	life context.Context

	changed  wake.Signal
	mu       sync.Mutex
	replicas []*Replica
	dials    []time.Time
	held     int // the connections of so many first dials carry nothing
	down     bool
}

// NewPath returns a path whose goroutines end with ctx.
func NewPath(ctx context.Context, name string, replicas ...*Replica) *Path {
	return &Path{name: name, life: ctx, replicas: replicas}
}

func (p *Path) String() string { return p.name }

// Secure adds nothing.
func (*Path) Secure(_ context.Context, raw net.Conn, _ tunnel.Aim) (net.Conn, error) { return raw, nil }

// Reach connects to the next replica.
func (p *Path) Reach(ctx context.Context) (net.Conn, error) {
	p.mu.Lock()
	n, down, replicas := len(p.dials), p.down, p.replicas
	p.dials = append(p.dials, time.Now())
	p.mu.Unlock()
	if down {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if len(replicas) == 0 {
		return nil, errors.New("connection refused")
	}
	agent, near := net.Pipe()
	far, replica := net.Pipe()
	go p.carry(n, near, far)
	go p.carry(n, far, near)
	go replicas[n%len(replicas)].Serve(replica)
	return agent, nil
}

// carry buffers as a kernel would, so that a writer does not feel a held path.
func (p *Path) carry(n int, from, to net.Conn) {
	packets := make(chan []byte, 1024)
	go func() {
		defer close(packets)
		for {
			packet := make([]byte, 4096)
			size, err := from.Read(packet)
			if err != nil {
				return
			}
			packets <- packet[:size]
		}
	}()
	defer to.Close()
	for more := true; more; {
		var packet []byte
		packet, more = <-packets
		passes := p.changed.Await(p.life, func() bool {
			p.mu.Lock()
			defer p.mu.Unlock()
			return !p.down && n >= p.held
		})
		if passes && more {
			_, _ = to.Write(packet) // the other direction notices a failure
		}
	}
}

func (p *Path) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	p.changed.Notify()
}

// Lead changes the replicas that later dials reach. With none they are refused.
func (p *Path) Lead(replicas ...*Replica) { p.change(func() { p.replicas = replicas }) }

// Down makes the path silent: dials hang, and nothing is carried.
func (p *Path) Down() { p.change(func() { p.down = true }) }

// Hold silences only the connections that are open now, as a NAT that forgot them would.
func (p *Path) Hold() { p.change(func() { p.held = len(p.dials) }) }

// Stall is Hold, also for connections yet to come, as with a replica that is too busy to answer.
func (p *Path) Stall() { p.change(func() { p.held = math.MaxInt }) }

// Up undoes Down, Hold and Stall. What was sent meanwhile arrives.
func (p *Path) Up() { p.change(func() { p.down, p.held = false, 0 }) }

// Dials returns when each dial began.
func (p *Path) Dials() []time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.dials)
}
