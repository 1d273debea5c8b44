package h2

import (
	"context"
	"crypto/tls"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/retry"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/hbone"
)

const (
	// maxPooledStreams is what ztunnel puts on one connection. A peer may allow fewer.
	maxPooledStreams = 100
	// A connection beyond either of these bounds carries one call, and ends with it.
	maxPooledPerKey   = 8
	maxPooledPerOwner = 256
	// expiryMargin is how long before the end of either certificate a connection gets its last call.
	expiryMargin = 2 * time.Second
	// A pod that has vanished sends no reset. So a call that has no answer after quickAnswer pings
	// the peer, and leaves the connection unless that is answered within pingTimeout.
	quickAnswer = 250 * time.Millisecond
	pingTimeout = time.Second
	// Most writes end at once. So a call that finds one on every connection looks again, this often and this far apart, before it makes its own.
	writeChecks        = 10
	writeCheckInterval = 5 * time.Millisecond
)

// ErrNotPooled means that a call needs a new connection.
var ErrNotPooled = errors.New("no pooled connection can take the call")

// A PoolKey is all that calls must have in common to share a connection.
type PoolKey struct {
	// Owner is whose part of the budget the streams use.
	Owner string
	// Own and Trust are those of the handshake, so a renewal or a change of roots leads to new connections.
	Own   *mtls.Credential
	Trust *mtls.Trust
	Peer  mtls.Identity
	Addr  netip.AddrPort
}

// A Pool keeps HBONE connections for later calls. It is safe for concurrent use.
type Pool struct {
	budget  *hbone.Budget
	life    context.Context
	cancel  context.CancelFunc
	keepers sync.WaitGroup

	mu      sync.Mutex
	byKey   map[PoolKey][]*pooled // those that take new calls, oldest first
	byOwner map[string]int
}

type pooled struct {
	*hbone.Conn
	key      PoolKey
	lastCall time.Time // when it must take no more
	busy     time.Time // when it was last seen with a call; guarded by the pool's lock
	// writes counts those under way. A relay waits for its stream's own window before it writes, so a write
	// lasts only while the whole connection has no room, as when a few streams that the peer does not read have filled it.
	writes atomic.Int32
}

type pooledStream struct {
	stream
	conn *pooled
}

func (s pooledStream) Write(p []byte) (int, error) {
	s.conn.writes.Add(1)
	defer s.conn.writes.Add(-1)
	return s.stream.Write(p)
}

// NewPool returns an empty one.
func NewPool(budget *hbone.Budget) *Pool {
	p := &Pool{budget: budget, byKey: map[PoolKey][]*pooled{}, byOwner: map[string]int{}}
	p.life, p.cancel = context.WithCancel(context.Background())
	return p
}

// Close closes the pooled connections, with any streams that they still carry.
func (p *Pool) Close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.keepers.Wait()
}

// Open is [OpenHBONE] for a new connection, which is kept for later calls if its first is accepted.
// By then the peer has said how many streams it allows.
func (p *Pool) Open(ctx context.Context, key PoolKey, secure *tls.Conn, authority string) (tunnel.Stream, error) {
	expires := slices.MinFunc([]time.Time{key.Own.Expires, secure.ConnectionState().PeerCertificates[0].NotAfter}, time.Time.Compare)
	conn, opened, err := openFirst(ctx, secure, p.budget, key.Owner, authority)
	if err != nil {
		return nil, err
	}
	c := &pooled{Conn: conn, key: key, lastCall: expires.Add(-expiryMargin), busy: time.Now()}
	if !p.add(c) {
		closeAfter(opened, conn)
	}
	return pooledStream{stream{opened}, c}, nil
}

// Reuse is [OpenHBONE] on a pooled connection. It returns [ErrNotPooled] if there is none, or if
// the call failed in a way that the connection may be to blame for. No byte of a call is sent
// before its answer, so making it again repeats nothing.
func (p *Pool) Reuse(ctx context.Context, key PoolKey, authority string) (tunnel.Stream, error) {
	c, opened, writing := p.start(key, authority)
	for checks := 0; writing && checks < writeChecks; checks++ {
		retry.Sleep(ctx, writeCheckInterval)
		c, opened, writing = p.start(key, authority)
	}
	if c == nil {
		return nil, ErrNotPooled
	}
	err := within(ctx, quickAnswer, opened.Await)
	slow := errors.Is(err, context.DeadlineExceeded)
	if slow {
		err = within(ctx, pingTimeout, c.Ping)
		if err == nil {
			err = opened.Await(ctx)
		} else if ctx.Err() == nil {
			p.withdraw(c)
		}
	}
	if err == nil {
		return pooledStream{stream{opened}, c}, nil
	}
	opened.Reset()
	// A stream that the peer never looked at also counts as a 503. Only a denial is surely the peer's
	// verdict, and a refusal that took a while, which is a dial that failed.
	err = fromIstio(err)
	if answer := refusal.As(err); ctx.Err() != nil || answer != nil && (answer.Reason == refusal.Forbidden || slow && !c.retiring()) {
		return nil, err
	}
	return nil, ErrNotPooled
}

func within(ctx context.Context, limit time.Duration, wait func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return wait(ctx)
}

func (c *pooled) retiring() bool {
	select {
	case <-c.Retiring():
		return true
	default:
		return false
	}
}

// start opens a stream on the oldest connection that has room, so that the others fall idle.
// If there is none, it reports whether it passed over one for a write under way.
func (p *Pool) start(key PoolKey, authority string) (_ *pooled, _ *hbone.Stream, writing bool) {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.byKey[key] {
		if now.After(c.lastCall) || c.Streams() >= maxPooledStreams {
			continue
		}
		if c.writes.Load() > 0 {
			writing = true
			continue
		}
		if opened, err := c.Open(hbone.Request{Authority: authority}); err == nil {
			c.busy = now
			return c, opened, false
		}
	}
	return nil, nil, writing
}

// add reports whether the pool has taken the connection over.
func (p *Pool) add(c *pooled) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil || len(p.byKey[c.key]) >= maxPooledPerKey || p.byOwner[c.key.Owner] >= maxPooledPerOwner {
		return false
	}
	p.byKey[c.key] = append(p.byKey[c.key], c)
	p.byOwner[c.key.Owner]++
	p.keepers.Go(func() { p.keep(c) })
	return true
}

// withdraw lets a connection take no more calls. Those that it has go on.
func (p *Pool) withdraw(c *pooled) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.byKey[c.key], c)
	if i < 0 {
		return
	}
	p.byKey[c.key] = slices.Delete(p.byKey[c.key], i, i+1)
	if len(p.byKey[c.key]) == 0 {
		delete(p.byKey, c.key)
	}
	p.byOwner[c.key.Owner]--
	if p.byOwner[c.key.Owner] == 0 {
		delete(p.byOwner, c.key.Owner)
	}
}

// wanted reports whether a connection is to stay in the pool.
func (p *Pool) wanted(c *pooled, now time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.Streams() > 0 {
		c.busy = now
	}
	return slices.Contains(p.byKey[c.key], c) && !c.retiring() && now.Before(c.lastCall) && now.Sub(c.busy) < idleTimeout
}

// keep closes a connection once it is no longer wanted, and its last stream has ended.
func (p *Pool) keep(c *pooled) {
	defer c.Close()
	defer p.withdraw(c)
	review := time.NewTicker(reviewInterval)
	defer review.Stop()
	for {
		select {
		case <-p.life.Done():
			return
		case <-c.Done():
			return
		case now := <-review.C:
			if p.wanted(c, now) {
				continue
			}
			p.withdraw(c)
			if c.Streams() == 0 {
				flush(p.life, c.Conn)
				return
			}
		}
	}
}
