package httproute

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/rules"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/reverse"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
)

// A responseFlag is Envoy's code for something that befell a request.
type responseFlag string

const (
	noRoute       responseFlag = "NR"
	noCluster     responseFlag = "NC"
	noEndpoint    responseFlag = "UH"
	notConnected  responseFlag = "UF"
	backendReset  responseFlag = "UC"
	timedOut      responseFlag = "UT"
	overflow      responseFlag = "UO"
	retriesSpent  responseFlag = "URX"
	forbidden     responseFlag = "UAEX"
	delayInjected responseFlag = "DI"
	faultInjected responseFlag = "FI"
	callerGone    responseFlag = "DC"
)

// A failure is why a request has no backend's answer, and what the caller is told in its place.
type failure struct {
	status int
	flag   responseFlag
	text   string
	// kind is what a retry policy judges. It is zero for a failure that no retry could mend.
	kind rules.Failure
}

func (f *failure) Error() string { return f.text }

func failed(status int, flag responseFlag, format string, args ...any) *failure {
	return &failure{status: status, flag: flag, text: fmt.Sprintf(format, args...)}
}

func asFailure(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	return failed(http.StatusBadGateway, backendReset, "%v", err)
}

// unreachable is the failure of a request that was sent nowhere.
func unreachable(err error) *failure {
	if refused := refusal.As(err); refused != nil && refused.Reason == refusal.Forbidden {
		return failed(http.StatusForbidden, forbidden, "%v", err)
	}
	return &failure{status: http.StatusServiceUnavailable, flag: notConnected, text: err.Error(), kind: rules.NotConnected}
}

func (x *exchange) fail(f *failure) {
	x.flags = append(x.flags, f.flag)
	x.reply(f.status, "meshcon: "+safetext.Printable(f.text, refusal.MaxText)+"\n")
}

// grpcCodes is gRPC's own mapping. Any other status is Unknown.
var grpcCodes = map[int]codes.Code{
	http.StatusBadRequest: codes.Internal, http.StatusUnauthorized: codes.Unauthenticated, http.StatusForbidden: codes.PermissionDenied,
	http.StatusNotFound: codes.Unimplemented, http.StatusTooManyRequests: codes.Unavailable, http.StatusBadGateway: codes.Unavailable,
	http.StatusServiceUnavailable: codes.Unavailable, http.StatusGatewayTimeout: codes.Unavailable,
}

// reply answers without a backend.
func (x *exchange) reply(status int, text string) {
	if x.grpc {
		code, mapped := grpcCodes[status]
		if !mapped {
			code = codes.Unknown
		}
		x.replyGRPC(int(code), strings.TrimSuffix(text, "\n"))
		return
	}
	if text != "" {
		x.w.Header().Set("Content-Type", "text/plain")
	}
	x.status = status
	x.write(status, text)
}

// replyGRPC puts the status where a gRPC client shows it, with its message.
func (x *exchange) replyGRPC(code int, message string) {
	x.status, x.grpcStatus = http.StatusOK, strconv.Itoa(code)
	h := x.w.Header()
	h.Set("Content-Type", "application/grpc")
	h.Set("Grpc-Status", x.grpcStatus)
	h.Set("Grpc-Message", url.PathEscape(message))
	x.write(http.StatusOK, "")
}

func (x *exchange) write(status int, text string) {
	write := func() {
		x.finishHeader(x.w.Header())
		x.w.WriteHeader(status)
		x.w.Write([]byte(text))
	}
	if x.to != nil {
		write() // forwarding has begun, and sees to the request's body
		return
	}
	reverse.Answer(x.w, x.in, write)
}
