package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/relay"
)

// Dial opens a stream to target, and ctx bounds only that. If caller is not nil, its
// first bytes are sent without waiting for the answer, which saves a round trip.
func (p *Pool) Dial(ctx context.Context, target tunnel.Target, caller *relay.Caller) (tunnel.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, tunnel.AnswerTimeout)
	defer cancel()
	return p.request(ctx, target.Request(), target.Needs(), caller)
}

// request opens a stream on the best tunnel whose replica has the needed features, and waits for its answer.
func (p *Pool) request(ctx context.Context, req tunnel.Request, needs tunnel.Features, caller *relay.Caller) (tunnel.Stream, error) {
	var tried []*link
	var failure error
	for range maxAttempts {
		l, rank, err := p.pick(ctx, tried, failure)
		if err != nil {
			return nil, err
		}
		tried = append(tried, l)
		stream, err := l.open(req, needs)
		if err != nil {
			failure = err
			continue
		}
		// A call cannot move to another tunnel once its bytes have been sent,
		// so they are held back on a tunnel that is probably dead.
		sent := false
		if caller != nil && rank != overdue {
			err = caller.Offer(ctx, stream)
			sent = caller.Sent()
		} else {
			err = p.awaitAnswer(ctx, stream, tried, rank)
		}
		if err == nil {
			return stream, nil
		}
		if refused := refusal.As(err); refused != nil {
			failure = refused
			if !aboutTheReplica(refused.Reason) {
				break
			}
			continue
		}
		failure = fmt.Errorf("no answer from the gateway: %w", err)
		if gone := l.conn.Err() != nil || errors.Is(err, errOvertaken); sent || !gone {
			break
		}
	}
	return nil, failure
}

var errOvertaken = errors.New("the tunnel has gone silent")

// awaitAnswer waits for the answer to a stream on the last tunnel tried. It gives
// up early if that tunnel is overdue and an untried one is not.
func (p *Pool) awaitAnswer(ctx context.Context, s tunnel.Stream, tried []*link, rank fitness) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	patience := reviewInterval // most calls are answered before there is anything to watch
	if rank == overdue {
		patience = 0
	}
	defer time.AfterFunc(patience, func() {
		overtaken := func() bool {
			other := p.best(tried)
			return other != nil && other.fitness() != overdue && tried[len(tried)-1].fitness() == overdue
		}
		if p.await(ctx, overtaken) == nil {
			cancel(errOvertaken)
		}
	}).Stop()
	err := s.Await(ctx)
	if err != nil {
		s.Reset()
	}
	return err
}

func (l *link) open(req tunnel.Request, needs tunnel.Features) (tunnel.Stream, error) {
	if refused := l.features.Require(needs, "the gateway"); refused != nil {
		return nil, refused
	}
	stream, err := l.conn.Open(req)
	if errors.Is(err, tunnel.ErrStreamLimit) {
		return nil, refusal.New(refusal.Limit, "every tunnel holds its limit of %d connections: close some, or run more agents", tunnel.MaxStreams)
	}
	return stream, err
}

// aboutTheReplica reports whether another replica might not refuse in the same way.
func aboutTheReplica(r refusal.Reason) bool {
	return r == refusal.Draining || r == refusal.Limit || r == refusal.Other
}

// pick returns the best tunnel that has not been tried, and waits a while for one.
// After a refusal it does not wait if the pool has a healthy tunnel, since no new one will be dialled.
func (p *Pool) pick(ctx context.Context, tried []*link, failure error) (l *link, rank fitness, err error) {
	refused := refusal.As(failure)
	decided := func() bool {
		p.noticePause()
		if l = p.best(tried); l != nil {
			rank = l.fitness()
			return true
		}
		return refused != nil && refused.Reason != refusal.Draining && slices.ContainsFunc(p.links, (*link).healthy)
	}
	p.mu.Lock()
	known := decided()
	p.mu.Unlock()
	if !known {
		ctx, cancel := context.WithTimeout(ctx, tunnelWait)
		defer cancel()
		err = p.await(ctx, decided)
	}
	if l == nil {
		return nil, rank, cmp.Or(failure, err)
	}
	return l, rank, nil
}

// best prefers the better fitness, and then the lighter load.
func (p *Pool) best(tried []*link) *link {
	var best *link
	for _, l := range p.links {
		if slices.Contains(tried, l) {
			continue
		}
		if best == nil || cmp.Or(cmp.Compare(l.fitness(), best.fitness()), cmp.Compare(l.streams(), best.streams())) < 0 {
			best = l
		}
	}
	return best
}
