package h2

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/hbone"
)

const (
	// maxHBONEStreams is what ztunnel allows its own callers.
	maxHBONEStreams = 200
	// idleTimeout ends a connection that carries nothing. On Cloud Run it
	// would keep an instance running.
	idleTimeout = 30 * time.Second
	// A served connection is retired at a random age between these. A caller's calls all go where its
	// connection does, so a busy one would otherwise never reach a new instance or replica.
	minAge = 30 * time.Second
	maxAge = 45 * time.Second
	// reviewInterval is how often a connection is checked for idleness and expiry.
	reviewInterval = time.Second
	// drainPoll is how often one that is going away is checked for its last stream.
	drainPoll = 100 * time.Millisecond
	// flushTimeout bounds the wait for the peer to have read the last bytes.
	flushTimeout = 20 * time.Second
)

// HBONEServer serves the CONNECT streams of accepted connections.
type HBONEServer struct {
	Budget *hbone.Budget
	// Handler owns each stream.
	Handler func(tunnel.Stream)
	// Retire is closed when the caller should take new streams elsewhere.
	Retire <-chan struct{}
}

// Serve returns once the connection is closed. The caller or the end of ctx closes it at once. One
// that is idle, old or retired, or is about to outlive the caller's certificate is closed after its last stream.
func (s HBONEServer) Serve(ctx context.Context, a mtls.Accepted) {
	var used atomic.Bool
	conn := hbone.Server(a.Conn, hbone.Config{Budget: s.Budget, MaxStreams: maxHBONEStreams, Handler: func(opened *hbone.Stream) {
		used.Store(true)
		if time.Now().After(a.Expires) {
			_ = opened.Refuse(http.StatusUnauthorized, nil) // fails only if the caller has left
			return
		}
		s.Handler(istioStream{stream{opened}})
	}})
	conn.SetOwner(a.Caller.String())
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	review := time.NewTicker(reviewInterval)
	defer review.Stop()
	old := time.NewTimer(minAge + rand.N(maxAge-minAge))
	defer old.Stop()
	for busy, retired := time.Now(), false; !retired; {
		select {
		case <-conn.Done():
			return
		case <-s.Retire:
			retired = true
		case <-old.C:
			retired = true
		case now := <-review.C:
			if used.Swap(false) || conn.Streams() > 0 {
				busy = now
			}
			retired = now.Sub(busy) > idleTimeout || now.Add(2*reviewInterval).After(a.Expires)
		}
	}
	notice, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	conn.Retire(notice)
	for retire := s.Retire; conn.Streams() > 0; {
		select {
		case <-conn.Done():
			return
		case <-retire:
			// Someone may be waiting now. Until then, each long call would cost ten checks a second.
			retire = nil
			review.Reset(drainPoll)
		case <-review.C:
		}
	}
	flush(ctx, conn)
}

// An istioStream refuses with the three statuses that Istio's callers expect.
type istioStream struct{ stream }

func (s istioStream) Refuse(r *refusal.Error) {
	switch r.Reason {
	case refusal.BadName, refusal.NoService, refusal.NoPort:
		s.refuse(http.StatusBadRequest, r)
	case refusal.Forbidden:
		s.refuse(http.StatusUnauthorized, r)
	default:
		s.refuse(http.StatusServiceUnavailable, r)
	}
}

// flush waits until the peer has read all that was sent. Closing sooner could
// make the kernel answer a late frame with a reset, and drop what it still held.
func flush(ctx context.Context, conn *hbone.Conn) {
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	_ = conn.Ping(ctx) // either way, there is nothing more to wait for
}

// OpenHBONE opens the only stream of a connection from [mtls.Connect], and waits for its answer.
// The connection is closed after the stream, or on an error. The stream uses owner's part of the budget.
//
// If the peer answers no, the error is a refusal: Forbidden for a denial by policy, or else DialFailed.
func OpenHBONE(ctx context.Context, secure net.Conn, budget *hbone.Budget, owner, authority string) (tunnel.Stream, error) {
	conn, opened, err := openFirst(ctx, secure, budget, owner, authority)
	if err != nil {
		return nil, err
	}
	closeAfter(opened, conn)
	return stream{opened}, nil
}

func openFirst(ctx context.Context, secure net.Conn, budget *hbone.Budget, owner, authority string) (*hbone.Conn, *hbone.Stream, error) {
	conn := hbone.Client(secure, hbone.Config{Budget: budget})
	conn.SetOwner(owner)
	opened, err := conn.Open(hbone.Request{Authority: authority})
	if err == nil {
		err = opened.Await(ctx)
	}
	if err != nil {
		_ = conn.Close()
		return nil, nil, fromIstio(err)
	}
	return conn, opened, nil
}

func closeAfter(only *hbone.Stream, conn *hbone.Conn) {
	context.AfterFunc(only.Context(), func() {
		flush(context.Background(), conn)
		_ = conn.Close()
	})
}

// fromIstio picks a refusal's reason from the HTTP status, since Istio's proxies send no meshcon-reason header.
func fromIstio(err error) error {
	answer, ok := errors.AsType[*hbone.RefusedError](err)
	if !ok {
		return err
	}
	r := refusalOf(answer)
	r.Reason = refusal.DialFailed
	if answer.Status == http.StatusUnauthorized || answer.Status == http.StatusForbidden {
		r.Reason = refusal.Forbidden
	}
	return r
}
