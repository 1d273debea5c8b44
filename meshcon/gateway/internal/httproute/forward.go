package httproute

import (
	"context"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/rules"
	"github.com/meshcon/meshcon/meshcon/internal/retry"
)

// RoundTrip sends the request to its route's destination, as often as the route says.
func (x *exchange) RoundTrip(out *http.Request) (*http.Response, error) {
	f := x.route.Forward
	x.request.Header = out.Header
	x.route.Rewrite(&x.request, x.to)
	out.URL, out.Host = x.request.URL(), x.request.Host

	t := &x.trip
	*t = trip{caller: x.caller, cluster: x.to.Cluster, missingStatus: f.MissingStatus}
	mirrors := drawMirrors(f, out)
	if out.Body != nil {
		t.body = newBody(out, x.kept, x.holder, f.Retry.Retries > 0, len(mirrors) > 0)
	}
	copied := x.mirror(mirrors, out, t.body)
	// Timeouts and mirrors start at the end of the request. To read a body that the caller holds back would ask for it.
	var ahead bool
	if (f.Timeout > 0 || f.Retry.PerTry > 0 || copied != nil) && out.Header.Get("Expect") == "" {
		ahead = t.body.readAhead()
	}

	ctx := out.Context()
	if f.Timeout > 0 {
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		x.stopTimeout = x.after(f.Timeout, func() {
			cancel(failed(http.StatusGatewayTimeout, timedOut, "%s did not answer within the route's timeout of %v", t.cluster, f.Timeout))
		})
	}
	resp, failure := x.tryAndRetry(ctx, out)
	t.body.settle(false)
	if failure == nil {
		return resp, nil
	}
	if ahead && copied != nil {
		select {
		case <-copied:
		case <-time.After(mirrorWait):
		}
	}
	return nil, failure
}

func (x *exchange) answered(resp *http.Response) {
	if resp.StatusCode == http.StatusSwitchingProtocols && x.stopTimeout != nil {
		x.stopTimeout()
	}
	x.status = resp.StatusCode
	x.finishHeader(resp.Header)
}

func (x *exchange) tryAndRetry(ctx context.Context, out *http.Request) (*http.Response, *failure) {
	policy := &x.route.Forward.Retry
	for attempt := 1; ; attempt++ {
		if x.route.Forward.CountAttempts {
			out.Header["X-Envoy-Attempt-Count"] = []string{strconv.Itoa(attempt)}
		}
		resp, failure := x.try(ctx, out, policy.PerTry)
		var outcome rules.Outcome
		if failure == nil {
			outcome.Status, outcome.GRPCStatus = resp.StatusCode, resp.Header.Get("Grpc-Status")
		} else {
			outcome.Failure = failure.kind
		}
		switch {
		case ctx.Err() != nil, !policy.Covers(outcome):
			return resp, failure
		case attempt > policy.Retries:
			x.flags = append(x.flags, retriesSpent)
			return resp, failure
		case !x.trip.body.rewind():
			return resp, failure
		}
		x.trip.endAttempt()
		if m := x.trip.member; m != nil && policy.AvoidTried {
			x.trip.tried = append(x.trip.tried, m.key)
		}
		if !retry.Sleep(ctx, policy.Delay(attempt)) {
			return nil, asFailure(context.Cause(ctx))
		}
		out = out.WithContext(ctx)
		out.Header = out.Header.Clone() // the last attempt may still be reading it
	}
}

// try makes one attempt, whose answer must begin within limit unless that is zero.
func (x *exchange) try(ctx context.Context, out *http.Request, limit time.Duration) (*http.Response, *failure) {
	t := &x.trip
	ctx, cancel := context.WithCancelCause(ctx)
	t.cancel = cancel
	if limit <= 0 {
		return t.attempt(ctx, out)
	}
	late := failed(http.StatusGatewayTimeout, timedOut, "%s did not answer within the route's perTryTimeout of %v", t.cluster, limit)
	late.kind = rules.Reset
	stop := x.after(limit, func() { cancel(late) })
	resp, failure := t.attempt(ctx, out)
	if !stop() {
		return nil, late
	}
	return resp, failure
}

// after calls f when d has passed since the end of the request, unless stop comes first and so reports true.
// A caller that streams its request has no timeout until it has finished, as with Envoy.
func (x *exchange) after(d time.Duration, f func()) (stop func() bool) {
	var decided atomic.Bool
	var timer atomic.Pointer[time.Timer]
	x.trip.body.whenRead(func() {
		if !decided.Load() {
			timer.Store(time.AfterFunc(d, func() {
				if !decided.Swap(true) {
					f()
				}
			}))
		}
	})
	return func() bool {
		if t := timer.Load(); t != nil {
			t.Stop()
		}
		return !decided.Swap(true)
	}
}

// endTrip frees what forwarding has held, once the answer has been passed on or cut.
func (x *exchange) endTrip() {
	if x.stopTimeout != nil {
		x.stopTimeout()
	}
	if resp := x.trip.resp; resp != nil && x.grpc && x.grpcStatus == "" {
		x.grpcStatus = resp.Header.Get("Grpc-Status") + resp.Trailer.Get("Grpc-Status")
	}
	x.trip.endAttempt()
	x.trip.body.settle(true)
}
