// Package tunnel is the protocol between an agent and a gateway replica.
//
// A tunnel is a TLS 1.3 connection, dialled by the agent, that carries HTTP/2
// in which either end opens CONNECT streams:
//
//  1. The agent opens the control stream, to [ControlAuthority]. The answer
//     names the replica in [HeaderReplica], so an agent that already has a
//     tunnel there can leave without showing its token. A replica that is
//     draining or full refuses the stream.
//  2. The agent sends a [Hello]. The replica answers with a [Welcome], or with
//     a refusal and closes. A machine first sends [Enrol], once, on a connection of its own.
//  3. The replica opens a stream for each [Inbound] connection, and the agent
//     one for each call to a [Target]. Both exchange [Message] values for as
//     long as the tunnel lasts; the end of the control stream ends it.
//
// The stream of a UDP flow carries its datagrams as RFC 9298's capsules: see package datagram.
//
// A dial can name its replica: see [Aim]. Where both ends have [FeatureResume], an agent's tunnels to one
// replica share their streams, which then outlive any one of them: see package resume.
//
// An older agent must work with a newer gateway. So both ends ignore fields,
// messages and headers that they do not know, and none is ever given a new meaning.
// Anything that an old peer must not silently ignore is a [Feature], and is used only if the peer has listed it.
//
// The rest of meshcon sees a tunnel as a [Session] with [Stream] values in it.
// Package h2 implements both on HTTP/2.
package tunnel

import "time"

// Version is the protocol version that this build speaks. It rises only when
// the gateway must treat newer agents differently from older ones.
const Version = 1

const (
	// ALPN is the application protocol of the tunnel's TLS.
	ALPN = "h2"
	// ServerName is the name in certificates from the gateway's own CA.
	ServerName = "meshcon-gateway"
	// DefaultPort is the gateway's tunnel port.
	DefaultPort = 15441
	// DefaultAudience is what tokens must carry unless the operator chose otherwise.
	DefaultAudience = "meshcon"
	// WebSocketProtocol is the subprotocol whose binary messages carry the tunnel's TLS.
	WebSocketProtocol = "meshcon"

	// ControlAuthority marks the control stream. No [Target] has port 0.
	ControlAuthority = "control:0"
	// HeaderReplica names the replica, in the answer to the control stream.
	HeaderReplica = "meshcon-replica"
)

// The bounds that both ends rely on.
const (
	// HandshakeTimeout runs from the TCP connection to the Welcome.
	HandshakeTimeout = 10 * time.Second
	// PingInterval is how often each end pings.
	PingInterval = 5 * time.Second
	// PingTimeout is the silence after which a tunnel is dead.
	PingTimeout = 15 * time.Second
	// DialTimeout bounds one dial of an app or of an endpoint.
	DialTimeout = 5 * time.Second
	// AnswerTimeout is how long a stream's opener waits for its answer. The
	// other end gives up sooner, so that its refusal says why.
	AnswerTimeout = 30 * time.Second
	// MaxStreams is how many streams each end may hold open on one tunnel.
	MaxStreams = 10_000
	// MaxMessageSize bounds one line of the control stream.
	MaxMessageSize = 1 << 20
	// MaxHelloSize is the tighter bound on what an agent sends.
	MaxHelloSize = 64 << 10
)
