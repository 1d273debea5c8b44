package httproute

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

// A pool is one workload's connections to its backends.
type pool struct {
	life context.Context
	dial func(ctx context.Context, to *member, http2 bool) (*link, error)

	mu        sync.Mutex
	endpoints map[memberKey]*endpoint
}

// An endpoint is what the pool knows of a member.
type endpoint struct {
	// requests counts those under way, and those that wait for a connection.
	requests int
	shunned  time.Time // until then
	idle     []*link   // HTTP/1, the last used last
	shared   []*link   // HTTP/2
	dialling singleflight.Group
}

func newPool(life context.Context, dial func(context.Context, *member, bool) (*link, error)) *pool {
	return &pool{life: life, dial: dial, endpoints: map[memberKey]*endpoint{}}
}

// choose draws two members and returns the one with fewer requests, as Istio does by default.
func (p *pool) choose(members []*member) *member {
	if len(members) == 1 {
		return members[0]
	}
	i := rand.IntN(len(members))
	a, b := members[i], members[(i+1+rand.IntN(len(members)-1))%len(members)]
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.load(b) < p.load(a) {
		return b
	}
	return a
}

func (p *pool) load(m *member) int {
	switch e := p.endpoints[m.key]; {
	case e == nil:
		return 0
	case !e.shunned.IsZero() && time.Now().Before(e.shunned):
		return e.requests + maxRequests
	default:
		return e.requests
	}
}

// take returns a connection with room for one request. The caller must release it.
func (p *pool) take(ctx context.Context, m *member, http2 bool) (*link, error) {
	p.mu.Lock()
	e := p.endpointOf(m)
	e.requests++
	l := e.reserve(http2)
	p.mu.Unlock()
	if l != nil {
		return l, nil
	}

	var err error
	if http2 {
		l, err = p.share(ctx, m, e)
	} else {
		l, err = p.dial(ctx, m, false)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil {
		e.requests--
		if ctx.Err() == nil {
			e.shunned = time.Now().Add(shunTime)
		}
		return nil, err
	}
	if !http2 {
		l.endpoint, l.requests = e, 1
	}
	return l, nil
}

// share makes one more HTTP/2 connection for all the requests that wait, and returns any that has room.
func (p *pool) share(ctx context.Context, m *member, e *endpoint) (*link, error) {
	for range maxFailovers {
		dialled := e.dialling.DoChan("", func() (any, error) { return nil, p.addShared(m) })
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case result := <-dialled:
			if result.Err != nil {
				return nil, result.Err
			}
		}
		p.mu.Lock()
		l := e.reserve(true)
		p.mu.Unlock()
		if l != nil {
			return l, nil
		}
	}
	return nil, errors.New("its HTTP/2 connections have no room for a request")
}

// addShared outlasts the request that began it, since others may wait for it.
func (p *pool) addShared(m *member) error {
	l, err := p.dial(p.life, m, true)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.endpointOf(m)
	l.endpoint, l.idleSince, e.shared = e, time.Now(), append(e.shared, l)
	p.closeIfEnded(l)
	return nil
}

// endpointOf needs the lock.
func (p *pool) endpointOf(m *member) *endpoint {
	e := p.endpoints[m.key]
	if e == nil {
		e = &endpoint{}
		p.endpoints[m.key] = e
	}
	return e
}

// reserve needs the pool's lock.
func (e *endpoint) reserve(http2 bool) *link {
	if http2 {
		for _, l := range e.shared {
			if l.reserve() {
				return l
			}
		}
		return nil
	}
	for len(e.idle) > 0 {
		l := e.idle[len(e.idle)-1]
		e.idle = slices.Delete(e.idle, len(e.idle)-1, len(e.idle))
		if l.reserve() {
			return l
		}
		l.close()
	}
	return nil
}

// release ends a request, whose answer must have been closed.
func (p *pool) release(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := l.endpoint
	e.requests--
	l.requests--
	l.idleSince = time.Now()
	switch {
	case l.http2:
	case l.client.Available() > 0 && len(e.idle) < maxIdle:
		e.idle = append(e.idle, l)
	default:
		l.close()
	}
	p.closeIfEnded(l)
}

// closeIfEnded is for a connection that comes back after the last sweep.
func (p *pool) closeIfEnded(l *link) {
	if p.life.Err() != nil {
		l.close()
	}
}

// closeIdle closes the connections that have had no request for some time, or can take no more.
func (p *pool) closeIdle(limit time.Duration) {
	closed := func(l *link) bool {
		if l.requests > 0 || time.Since(l.idleSince) < limit && l.reusable() {
			return false
		}
		l.close()
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, e := range p.endpoints {
		e.idle, e.shared = slices.DeleteFunc(e.idle, closed), slices.DeleteFunc(e.shared, closed)
		if e.requests+len(e.idle)+len(e.shared) == 0 && time.Now().After(e.shunned) {
			delete(p.endpoints, key)
		}
	}
}
