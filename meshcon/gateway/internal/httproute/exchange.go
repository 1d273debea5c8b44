package httproute

import (
	"cmp"
	"net/http"
	"net/http/httputil"
	"strings"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/rules"
	"github.com/meshcon/meshcon/meshcon/internal/retry"
	"github.com/meshcon/meshcon/meshcon/internal/reverse"
)

// An exchange is one request and its answer.
type exchange struct {
	*caller
	conn    *conn
	w       http.ResponseWriter
	in      *http.Request
	request rules.Request
	grpc    bool

	// These are set as they are chosen.
	route *rules.Route
	to    *rules.Destination
	trip  trip
	// stopTimeout is set if the route has one.
	stopTimeout func() bool

	// For the metrics.
	status     int
	grpcStatus string
	flags      []responseFlag
}

func serveRequest(w http.ResponseWriter, r *http.Request) {
	c := r.Context().Value(connKey{}).(*conn)
	c.busy.Add(1)
	defer c.busy.Add(-1)
	x := &exchange{caller: c.caller, conn: c, w: w, in: r, request: rules.NewRequest(r), grpc: isGRPC(r.Header)}
	x.request.Host = cmp.Or(x.request.Host, c.dialled.Host) // HTTP/1.0 needs none
	defer x.record(time.Now())
	if !x.requests.Enter(x.holder) {
		x.fail(failed(http.StatusServiceUnavailable, overflow, "%s has its share of replica %s's %d requests under way: add replicas", x.key, x.cfg.Replica, maxRequests))
		return
	}
	defer x.requests.Leave(x.holder)
	x.serve(r)
}

func isGRPC(h http.Header) bool {
	rest, ok := strings.CutPrefix(h.Get("Content-Type"), "application/grpc")
	return ok && (rest == "" || rest[0] == '+' || rest[0] == ';')
}

func (x *exchange) serve(r *http.Request) {
	table, err := x.routes.Routes(r.Context(), x.conn.dialled)
	if err != nil {
		x.abandonIfGone(r)
		x.fail(failed(http.StatusServiceUnavailable, noRoute, "the gateway has never had Istio's routes for %s: %v: check that istiod runs", x.conn.dialled, err))
		return
	}
	if x.route = table.Match(&x.request); x.route == nil {
		x.fail(failed(http.StatusNotFound, noRoute, "no route for %s takes this request: see %s", x.conn.dialled, cmp.Or(strings.Join(table.Sources, ", "), "its method and path")))
		return
	}

	fault := x.route.Fault
	if fault.Delayed.Draw() {
		x.flags = append(x.flags, delayInjected)
		retry.Sleep(r.Context(), fault.Delay)
		x.abandonIfGone(r)
	}
	switch {
	case fault.Aborted.Draw():
		x.flags = append(x.flags, faultInjected)
		if fault.Status == 0 && x.grpc {
			x.replyGRPC(fault.GRPCStatus, abortText)
		} else {
			x.reply(cmp.Or(fault.Status, http.StatusOK), abortText)
		}
	case x.route.Redirect != nil:
		x.w.Header().Set("Location", x.route.Redirect.Location(&x.request))
		x.reply(x.route.Redirect.Status, "")
	case x.route.Direct != nil:
		x.reply(x.route.Direct.Status, x.route.Direct.Body)
	default:
		x.to = x.route.Forward.Choose()
		defer x.endTrip()
		proxy := reverse.Proxy{Rewrite: dropH2CUpgrade, Transport: x, Answered: x.answered, Failed: func(_ http.ResponseWriter, _ *http.Request, err error) {
			x.abandonIfGone(r)
			x.fail(asFailure(err))
		}}
		proxy.ServeHTTP(x.w, r)
	}
}

// abortText is Envoy's, which people look for.
const abortText = "fault filter abort"

// dropH2CUpgrade keeps a connection from switching to HTTP/2 with one backend, past the routes. Callers that offer it do as well without.
func dropH2CUpgrade(pr *httputil.ProxyRequest) {
	if h := pr.Out.Header; strings.EqualFold(h.Get("Upgrade"), "h2c") {
		h.Del("Upgrade")
		h.Del("Connection")
	}
}

// abandonIfGone ends the handler without an answer, if the caller has stopped waiting for one.
func (x *exchange) abandonIfGone(r *http.Request) {
	if r.Context().Err() != nil {
		x.flags = append(x.flags, callerGone)
		panic(http.ErrAbortHandler)
	}
}

// finishHeader applies the route to the header of any answer, a backend's or ours.
func (x *exchange) finishHeader(h http.Header) {
	own := x.w.Header()
	closing := x.conn.leaving.Load() || own.Get("Connection") == "close" // which no route may undo
	if x.to != nil {
		x.to.Headers.Response.Apply(h)
	}
	if x.route != nil {
		x.route.Headers.Response.Apply(h)
	}
	if h["Content-Type"] == nil {
		own["Content-Type"] = nil // or the server would guess one
	}
	if closing {
		own.Set("Connection", "close") // in HTTP/2, the server makes a GOAWAY of it
	}
}
