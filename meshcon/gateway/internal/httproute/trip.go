package httproute

import (
	"context"
	"net/http"
	"slices"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/rules"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/route"
)

// A trip is the attempts to get one request to one cluster.
type trip struct {
	caller  *caller
	cluster rules.Cluster
	body    *body
	// missingStatus answers if the cluster does not exist.
	missingStatus int
	// tried are the members to avoid, if there are others.
	tried []memberKey

	// These are the last attempt's, as far as it came.
	target *target
	member *member
	peer   string
	// These it holds until it is ended.
	cancel context.CancelCauseFunc
	link   *link
	resp   *http.Response
}

// attempt gives the request to one backend. It passes over those that it could send nothing to, since that repeats nothing.
func (t *trip) attempt(ctx context.Context, req *http.Request) (*http.Response, *failure) {
	members, f := t.candidates(ctx)
	if f != nil {
		return nil, f
	}
	req = req.WithContext(ctx)
	pool, http2 := t.caller.pool, speaksHTTP2(t.target.route, req)
	for range 1 + maxFailovers {
		t.member, t.peer = pool.choose(t.untried(members)), ""
		var err error
		if t.link, err = pool.take(ctx, t.member, http2); err != nil {
			f, members = unreachable(err), without(members, t.member.key)
		} else {
			f = t.send(req)
		}
		switch {
		case f == nil:
			return t.resp, nil
		case ctx.Err() != nil:
			return nil, asFailure(context.Cause(ctx))
		case len(members) == 0, err == nil && (f.kind != rules.NotConnected || !t.body.rewind()):
			return nil, f
		}
		req = req.WithContext(ctx) // a copy, for the next body
	}
	return nil, f
}

func (t *trip) candidates(ctx context.Context) ([]*member, *failure) {
	target, err := t.caller.targetOf(ctx, t.cluster)
	switch t.target, t.member = target, nil; {
	case ctx.Err() != nil:
		return nil, asFailure(context.Cause(ctx))
	case err != nil:
		return nil, failed(http.StatusServiceUnavailable, noEndpoint, "the gateway has never had Istio's endpoints for %s: %v", t.cluster, err)
	case target.refused != nil && target.refused.Reason == refusal.Forbidden:
		return nil, failed(http.StatusForbidden, forbidden, "a route leads to %s, but %v", t.cluster, target.refused)
	case target.refused != nil:
		return nil, failed(t.missingStatus, noCluster, "a route leads to %s, but %v", t.cluster, target.refused)
	case len(target.members) == 0:
		return nil, failed(http.StatusServiceUnavailable, noEndpoint, "%s has no ready endpoint: check its Pods, and their labels", t.cluster)
	}
	return target.members, nil
}

func (t *trip) untried(members []*member) []*member {
	if len(t.tried) > 0 {
		if rest := without(members, t.tried...); len(rest) > 0 {
			return rest
		}
	}
	return members
}

func without(members []*member, keys ...memberKey) []*member {
	return slices.DeleteFunc(slices.Clone(members), func(m *member) bool { return slices.Contains(keys, m.key) })
}

// speaksHTTP2 goes by what the destination's port declares, as a sidecar does. gRPC cannot do without, and an upgrade cannot do with it.
func speaksHTTP2(to route.Route, req *http.Request) bool {
	switch declared := route.ProtocolOf(to.Port); {
	case req.Header["Upgrade"] != nil:
		return false
	case declared == route.HTTP2:
		return true
	default:
		return req.ProtoMajor == 2 && (!declared.IsHTTP() || isGRPC(req.Header))
	}
}

func (t *trip) send(req *http.Request) *failure {
	t.peer = t.link.peer
	t.body.attach(req)
	resp, kind, err := t.link.roundTrip(req) //nolint:bodyclose // endAttempt closes it
	if err == nil {
		t.resp = resp
		return nil
	}
	t.releaseLink()
	f := failed(http.StatusServiceUnavailable, backendReset, "%s gave no answer: %v", t.cluster, err)
	f.kind = kind
	return f
}

// endAttempt drops what is left of the answer.
func (t *trip) endAttempt() {
	if t.cancel != nil {
		t.cancel(nil)
	}
	if t.resp != nil {
		_ = t.resp.Body.Close()
	}
	t.releaseLink()
	t.cancel, t.resp = nil, nil
}

func (t *trip) releaseLink() {
	if t.link != nil {
		t.caller.pool.release(t.link)
		t.link = nil
	}
}
