package tunnel

import (
	"net/netip"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
)

// Message is one line of JSON on the control stream. One field is set, or none
// if a newer peer sent a kind that this build does not know.
type Message struct {
	// From the agent.
	Hello *Hello `json:"hello,omitempty"`
	State *State `json:"state,omitempty"`
	Token *Token `json:"token,omitempty"`
	Sign  *Sign  `json:"sign,omitempty"`
	Enrol *Enrol `json:"enrol,omitempty"`

	// From the gateway.
	Welcome     *Welcome     `json:"welcome,omitempty"`
	Profile     *Profile     `json:"profile,omitempty"`
	Mesh        *MeshConfig  `json:"mesh,omitempty"`
	Certificate *Certificate `json:"certificate,omitempty"`
	// Renew asks for a Token. The agent reads its source afresh and answers
	// even if the token is the same.
	Renew *Signal `json:"renew,omitempty"`
	// Move says that the replica is draining. The agent dials a replacement,
	// prefers other tunnels for its calls, and keeps serving this one until
	// the replica closes it.
	Move *Signal `json:"move,omitempty"`
	// Replicas is sent when the number in [Welcome.Replicas] changes.
	Replicas *int `json:"replicas,omitempty"`
	// Enrolled answers Enrol.
	Enrolled *Signal `json:"enrolled,omitempty"`
	// Roots replace those of an enrolled machine. They follow its Welcome, and are sent again on change.
	Roots []Root `json:"roots,omitempty"`
	// Warning is a fault that the tunnel survives for now, such as a renewed
	// token that was not accepted.
	Warning *refusal.Error `json:"warning,omitempty"`
	// Refusal is the last message of a tunnel that is refused or revoked.
	Refusal *refusal.Error `json:"refusal,omitempty"`
}

// Signal is a message with no content.
type Signal struct{}

// Hello asks for admission.
type Hello struct {
	Version int `json:"version"`
	// AgentID is random, and the same on every tunnel of one agent process:
	// 8 to 64 ASCII letters, digits and hyphens.
	AgentID string `json:"agentID"`
	// Instance and Build (the agent's release) are labels for people.
	Instance string `json:"instance,omitempty"`
	Build    string `json:"build,omitempty"`

	Namespace string `json:"namespace"`
	Workload  string `json:"workload"`
	Token     string `json:"token"`
	// Proof takes the place of the token for an enrolled machine.
	Proof *Proof `json:"proof,omitempty"`

	// Ports are the names of the TCP ports that the agent serves, and UDPPorts those of the UDP ports.
	Ports    []string `json:"ports,omitempty"`
	UDPPorts []string `json:"udpPorts,omitempty"`
	State    State    `json:"state"`

	Features Features `json:"features,omitempty"`
	// Bundle is the secret from this replica's last Welcome. With it, the tunnel can take over that one's streams.
	Bundle string `json:"bundle,omitempty"`
	// Extra marks a tunnel that only adds to its bundle. The replica does not publish the workload for it.
	Extra bool `json:"extra,omitempty"`
}

// State is whether an instance should get new connections. It is sent on change.
type State struct {
	// Ready is whether the app passes its probe. With no port and no probe it is true.
	Ready bool `json:"ready"`
	// Reason says why the app is not ready.
	Reason string `json:"reason,omitempty"`
	// Draining withdraws the instance. While it is still Ready it gets the
	// connections that no other instance can take.
	Draining bool `json:"draining,omitempty"`
	// TokenEnding is set while the agent's token is near its end, and nothing has renewed it.
	TokenEnding bool `json:"tokenEnding,omitempty"`
	// Mesh matters only while the workload's callers use mTLS.
	Mesh MeshState `json:"mesh,omitzero"`
}

// Token answers Renew.
type Token struct {
	// Value is empty if the agent could not get a token.
	Value string `json:"value,omitempty"`
}

// Welcome admits a tunnel.
type Welcome struct {
	Version int `json:"version"`
	// Identity is who the token proved the agent to be, for people.
	Identity string  `json:"identity,omitempty"`
	Profile  Profile `json:"profile"`
	// Replicas is how many the gateway has, or 0 if it does not say. It tells an
	// agent behind a balancer whether more dials could find another.
	Replicas int `json:"replicas,omitempty"`
	// Addr is where the replica took the connection. An agent that dialled just that has no balancer before it.
	Addr netip.AddrPort `json:"addr,omitzero"`

	Features Features `json:"features,omitempty"`
	// Bundle is set if both ends have [FeatureResume]. It is the hello's if the tunnel has joined that bundle, and else a new secret.
	Bundle string `json:"bundle,omitempty"`
}

// Profile is what an agent knows of its workload. It is sent again on change.
type Profile struct {
	ClusterDomain string `json:"clusterDomain"`
	// Namespaces are the workload's own and those in spec.egress: see [Profile.InCluster].
	Namespaces []string `json:"namespaces"`
	// Ports are the declared ports.
	Ports []DeclaredPort `json:"ports,omitempty"`
	// Obstacle is a cause, in the cluster, why no call can reach this instance. The agent logs it.
	Obstacle string `json:"obstacle,omitempty"`
}
