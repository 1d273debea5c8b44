package network

import (
	"io"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/listen"
)

const (
	// MaxPending bounds the connections that have not yet proved who they are.
	MaxPending = 1024
	// minPendingAge protects a handshake from newcomers of its own source, so
	// that a crowd behind one address still gets in. It must outlast MaxPending handshakes
	// on a busy replica, or in a stampede each would be ended just before it was done.
	minPendingAge = 8 * time.Second

	// maxStarting bounds the key exchanges that wait for a processor ahead of the replica's other work.
	maxStarting = 16
	// maxTurnWait leaves the rest of a handshake's time for its further round trips and its token's review.
	maxTurnWait = 5 * time.Second
)

// A Gate bounds the connections that are not yet admitted. When it is full, the
// source that holds the most of them makes room, so a flood shuts out only itself.
type Gate struct {
	mu       sync.Mutex
	bySource map[netip.Addr][]*Pass // oldest first
	total    int
	starting chan struct{} // holds one for each turn that is out
}

// A Pass is one connection's place in the gate.
type Pass struct {
	Conn   io.Closer
	Source netip.AddrPort
	Since  time.Time
	left   chan struct{}
}

// Enter returns the newcomer's pass, or nil if there is no room for it, and the
// connection that must be closed, if any.
func (g *Gate) Enter(conn io.Closer, source netip.AddrPort) (p, turnedAway *Pass) {
	p = &Pass{Conn: conn, Source: source, Since: time.Now(), left: make(chan struct{})}
	site := listen.Site(source.Addr())
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.bySource == nil {
		g.bySource, g.starting = map[netip.Addr][]*Pass{}, make(chan struct{}, maxStarting)
	}
	if g.total >= MaxPending {
		heaviest := g.bySource[site]
		for _, passes := range g.bySource {
			if len(passes) > len(heaviest) || len(passes) == len(heaviest) && passes[0].Since.Before(heaviest[0].Since) {
				heaviest = passes
			}
		}
		turnedAway = heaviest[0]
		if len(g.bySource[site])+1 >= len(heaviest) && p.Since.Sub(turnedAway.Since) < minPendingAge {
			return nil, p
		}
		g.remove(turnedAway)
	}
	g.bySource[site] = append(g.bySource[site], p)
	g.total++
	return p, turnedAway
}

// AwaitTurn holds a key exchange back until the work that is ready has run. It reports false if the
// connection has lost its pass, or has waited so long that its peer would give up before the end.
//
// Go runs goroutines in the order in which they become ready. Without turns, every step of a handshake
// would wait behind all the key exchanges of a crowd. A replica that is short of CPU would then start
// every handshake, finish none in time, and never recover.
func (g *Gate) AwaitTurn(p *Pass) bool {
	select {
	case g.starting <- struct{}{}: // a slow peer is no reason to refuse it while nobody waits
	default:
		select {
		case g.starting <- struct{}{}:
		case <-p.left:
			return false
		case <-time.After(time.Until(p.Since.Add(maxTurnWait))):
			return false
		}
	}
	runtime.Gosched()
	<-g.starting
	return true
}

// Leave gives up a pass. It may be called again.
func (g *Gate) Leave(p *Pass) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.remove(p)
}

func (g *Gate) remove(p *Pass) {
	site := listen.Site(p.Source.Addr())
	i := slices.Index(g.bySource[site], p)
	if i < 0 {
		return
	}
	g.total--
	close(p.left)
	if g.bySource[site] = slices.Delete(g.bySource[site], i, i+1); len(g.bySource[site]) == 0 {
		delete(g.bySource, site)
	}
}

// Size returns how many passes are out.
func (g *Gate) Size() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.total
}
