package rules

import (
	"cmp"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
)

// defaultBackoff is Envoy's.
const defaultBackoff = 25 * time.Millisecond

// Retry says when a request is repeated. The zero value never repeats one.
type Retry struct {
	// Retries are the attempts after the first.
	Retries int
	// PerTry runs from the end of the request to the head of an attempt's answer. Zero is none.
	PerTry time.Duration
	// AvoidTried prefers an endpoint that has not had the request.
	AvoidTried bool

	conditions []func(Outcome) bool
	backoff    time.Duration
}

// A Failure is why an attempt has no answer.
type Failure int

// The failures that retry policies tell apart.
const (
	Answered Failure = iota
	// NotConnected means that no endpoint got any of the request.
	NotConnected
	// Refused means that an HTTP/2 server has said that it did not act on it.
	Refused
	// Reset is any other, such as a per-try timeout. The request may have been acted on.
	Reset
)

// An Outcome is how an attempt ended.
type Outcome struct {
	Failure Failure
	Status  int
	// GRPCStatus is set only if it came in the head of the answer.
	GRPCStatus string
}

func failed(kind Failure) func(Outcome) bool {
	return func(o Outcome) bool { return o.Failure == kind }
}
func grpcStatus(code string) func(Outcome) bool {
	return func(o Outcome) bool { return o.GRPCStatus == code }
}

var retryConditions = map[string]func(Outcome) bool{
	"5xx":                  func(o Outcome) bool { return o.Failure != Answered || o.Status >= 500 },
	"gateway-error":        func(o Outcome) bool { return o.Failure != Answered || o.Status >= 502 && o.Status <= 504 },
	"reset":                func(o Outcome) bool { return o.Failure != Answered },
	"retriable-4xx":        func(o Outcome) bool { return o.Status == http.StatusConflict },
	"connect-failure":      failed(NotConnected),
	"reset-before-request": failed(NotConnected),
	"refused-stream":       failed(Refused),
	"cancelled":            grpcStatus("1"),
	"deadline-exceeded":    grpcStatus("4"),
	"resource-exhausted":   grpcStatus("8"),
	"internal":             grpcStatus("13"),
	"unavailable":          grpcStatus("14"),
}

// Covers reports whether an outcome is one to repeat the request after.
func (r *Retry) Covers(o Outcome) bool {
	return slices.ContainsFunc(r.conditions, func(holds func(Outcome) bool) bool { return holds(o) })
}

// Delay draws the wait before a retry, the first of which is number 1. Its bound doubles, up to ten times the first.
func (r *Retry) Delay(retry int) time.Duration {
	return rand.N(r.backoff * time.Duration(min(1<<min(retry-1, 4), 10)))
}

func (c *compiler) retry(in *routev3.RetryPolicy) Retry {
	if in == nil {
		return Retry{}
	}
	r := Retry{
		Retries: 1, PerTry: in.GetPerTryTimeout().AsDuration(),
		backoff: min(cmp.Or(max(in.GetRetryBackOff().GetBaseInterval().AsDuration(), 0), defaultBackoff), time.Hour),
	}
	if n := in.GetNumRetries(); n != nil {
		r.Retries = int(n.GetValue())
	}
	for name := range strings.SplitSeq(in.GetRetryOn(), ",") {
		switch condition := retryConditions[name]; {
		case condition != nil:
			r.conditions = append(r.conditions, condition)
		case name == "retriable-status-codes":
			statuses := in.GetRetriableStatusCodes()
			r.conditions = append(r.conditions, func(o Outcome) bool { return slices.Contains(statuses, uint32(o.Status)) })
		case name != "":
			c.skip("retryOn %s", name)
		}
	}
	for _, predicate := range in.GetRetryHostPredicate() {
		if predicate.GetName() == "envoy.retry_host_predicates.previous_hosts" {
			r.AvoidTried = true
		} else {
			c.skip("the retry predicate %s", predicate.GetName())
		}
	}
	return r
}
