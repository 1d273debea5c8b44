package tunnel

import (
	"net/netip"
	"strings"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/pkg/hbone"
)

const (
	headerCaller   = "meshcon-caller"
	headerPod      = "meshcon-caller-pod"
	headerWorkload = "meshcon-caller-workload"
	headerInner    = "meshcon-inner-port"
	headerProtocol = "meshcon-protocol"
	headerReason   = "meshcon-reason"
	headerMessage  = "meshcon-message"
	headerExternal = "meshcon-external-name"
	headerName     = "meshcon-name"
)

// Inbound is a connection that the gateway hands to an agent.
type Inbound struct {
	Port   Port
	Caller Caller
}

// A Caller is what is known of who made a connection.
type Caller struct {
	// Addr is the connection's source, if that is in the cluster.
	Addr netip.AddrPort `json:"addr,omitzero"`
	// Pod is the NAMESPACE/NAME of the Pod at Addr, and Workload that of a RemoteWorkload that calls.
	Pod      string `json:"pod,omitempty"`
	Workload string `json:"workload,omitempty"`
	// SPIFFEID is never sent. The agent sets it, once it has verified the caller's certificate itself.
	SPIFFEID string `json:"-"`
}

// Request opens the stream for the connection.
func (in Inbound) Request() Request {
	req := Request{Authority: in.Port.Name}
	if in.Caller.Addr.IsValid() {
		req.Header = with(req.Header, headerCaller, in.Caller.Addr.String())
	}
	req.Header = with(req.Header, headerPod, in.Caller.Pod)
	req.Header = with(req.Header, headerWorkload, in.Caller.Workload)
	if in.Port.Mesh {
		req.Authority, req.Header = MeshAuthority, with(req.Header, headerInner, in.Port.Name)
	}
	req.Header = with(req.Header, headerProtocol, string(in.Port.Protocol))
	return req
}

// ParseInbound is the inverse of [Inbound.Request].
func ParseInbound(req Request) Inbound {
	in := Inbound{Port: Port{Name: req.Authority, Protocol: Protocol(req.Header.Get(headerProtocol))}}
	if req.Authority == MeshAuthority {
		in.Port.Name, in.Port.Mesh = req.Header.Get(headerInner), true
	}
	in.Caller = Caller{Pod: req.Header.Get(headerPod), Workload: req.Header.Get(headerWorkload)}
	in.Caller.Addr, _ = netip.ParseAddrPort(req.Header.Get(headerCaller)) // optional
	return in
}

// Request opens the stream for a call.
func (t Target) Request() Request {
	return Request{Authority: t.String(), Header: with(nil, headerProtocol, string(t.Protocol))}
}

// TargetIn is the inverse of [Target.Request].
func TargetIn(req Request) (Target, *refusal.Error) {
	t, refused := ParseTarget(req.Authority)
	t.Protocol = Protocol(req.Header.Get(headerProtocol))
	return t, refused
}

// IsConnection reports whether a request is for a TCP connection, as opposed to a UDP flow or a lookup.
func IsConnection(req Request) bool {
	return req.Header.Get(headerProtocol) == string(TCP) && req.Authority != LookupAuthority
}

// RefusalHeader is a refusal as the answer to a stream carries it.
func RefusalHeader(r *refusal.Error) Header {
	h := Header{{Name: headerReason, Value: string(r.Reason)}, {Name: headerMessage, Value: strings.TrimSpace(r.Error())}}
	return with(h, headerExternal, r.ExternalName)
}

// RefusalIn is the inverse of [RefusalHeader]. The message is empty if the answer gave none.
func RefusalIn(h Header) *refusal.Error {
	return &refusal.Error{Reason: refusal.Reason(h.Get(headerReason)).Known(), Message: h.Get(headerMessage), ExternalName: h.Get(headerExternal)}
}

// with adds a field, unless its value is empty.
func with(h Header, name, value string) Header {
	if value == "" {
		return h
	}
	return append(h, hbone.Field{Name: name, Value: value})
}
