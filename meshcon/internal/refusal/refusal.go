// Package refusal is the error that tells a person why a tunnel or a connection was turned away.
//
// A refusal also makes a promise: whoever refused has used none of the caller's bytes,
// so the call can safely be tried elsewhere.
package refusal

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/meshcon/meshcon/meshcon/internal/safetext"
)

// Reason is why a tunnel or a stream was refused. A newer peer may send one
// that is not listed here: see [Reason.Known].
type Reason string

// Reasons to refuse a tunnel.
const (
	BadHello     Reason = "bad_hello"
	BadToken     Reason = "bad_token"
	TokenExpired Reason = "token_expired"
	NotPrincipal Reason = "not_principal"
	Unverifiable Reason = "unverifiable"
	Draining     Reason = "draining"
	// BadInvitation is final: the invitation is unknown, used or expired.
	BadInvitation Reason = "bad_invitation"
	NotEnrolled   Reason = "not_enrolled"
)

// Reasons to refuse a stream. Limit refuses tunnels too.
const (
	BadName    Reason = "bad_name"
	Forbidden  Reason = "forbidden"
	NoService  Reason = "no_service"
	NoPort     Reason = "no_port"
	NoEndpoint Reason = "no_endpoint"
	DialFailed Reason = "dial_failed"
	Limit      Reason = "limit"
	// These three are faults in a caller's own TLS. BadHello can be one too.
	NotTLS       Reason = "not_tls"
	HelloTimeout Reason = "hello_timeout"
	Handshake    Reason = "handshake_failed"
	// NoIdentity means that the target needs mTLS, and the caller has no certificate.
	NoIdentity Reason = "no_identity"
	// Other stands for every reason that this build does not know.
	Other Reason = "other"
)

var statuses = map[Reason]int{
	BadHello:      http.StatusBadRequest,
	BadToken:      http.StatusUnauthorized,
	TokenExpired:  http.StatusUnauthorized,
	NotPrincipal:  http.StatusForbidden,
	BadInvitation: http.StatusUnauthorized,
	NotEnrolled:   http.StatusUnauthorized,
	Unverifiable:  http.StatusServiceUnavailable,
	Draining:      http.StatusServiceUnavailable,
	BadName:       http.StatusBadRequest,
	Forbidden:     http.StatusForbidden,
	NoService:     http.StatusNotFound,
	NoPort:        http.StatusNotFound,
	NoEndpoint:    http.StatusServiceUnavailable,
	DialFailed:    http.StatusServiceUnavailable,
	Limit:         http.StatusTooManyRequests,
	NotTLS:        http.StatusBadRequest,
	HelloTimeout:  http.StatusRequestTimeout,
	Handshake:     http.StatusBadGateway,
	NoIdentity:    http.StatusForbidden,
	Other:         http.StatusBadGateway,
}

// Known returns r, or [Other] if this build does not list it. The result
// is safe as a metric label.
func (r Reason) Known() Reason {
	if _, ok := statuses[r]; ok {
		return r
	}
	return Other
}

// Status is the HTTP status of a stream refused for this reason.
func (r Reason) Status() int { return statuses[r.Known()] }

// MaxText is how many characters of a message are shown or sent.
const MaxText = 1024

// Error is a refusal. It travels as JSON on the control stream, and as a header on other streams.
type Error struct {
	Reason Reason `json:"reason"`
	// Message names the object, the cause and the fix.
	Message string `json:"message"`
	// ExternalName is set if the call names a Service that stands for this host outside the cluster.
	// The gateway dials no such host, but the agent may.
	ExternalName string `json:"-"`
	// Private, if set, says more than the peer may know. It is never sent.
	Private string `json:"-"`
}

// New makes a refusal with a formatted message.
func New(reason Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// As returns the refusal that err is or wraps, or nil.
func As(err error) *Error {
	refused, _ := errors.AsType[*Error](err)
	return refused
}

func (e *Error) Error() string { return safetext.Printable(e.Message, MaxText) }

// ForOwner is the message for the workload's status.
func (e *Error) ForOwner() string { return safetext.Printable(cmp.Or(e.Private, e.Message), MaxText) }
