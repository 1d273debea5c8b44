package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// RemoteWorkloadStatus is what the gateway has seen of a workload.
type RemoteWorkloadStatus struct {
	// ObservedGeneration is the generation that the conditions describe.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// ReadyInstances counts distinct ready agents, however many tunnels each holds.
	// +optional
	ReadyInstances int32 `json:"readyInstances"`

	// Conditions are Accepted, Ready and, with Istio, Mesh. When one is false, its message says what to do.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// JoinedService names someone else's Service that it has joined. meshcon
	// never creates a Service of that name for it, even while there is none.
	JoinedService string `json:"joinedService,omitempty"`

	// Gateways has an entry for each replica that knows something of the workload.
	// +listType=map
	// +listMapKey=name
	Gateways []GatewayStatus `json:"gateways,omitempty"`
}

// GatewayStatus is what only one replica knows of a workload.
type GatewayStatus struct {
	// Name is the replica's Pod name.
	Name string `json:"name"`

	// ReadyInstances counts the ready agents on this replica, listed or not.
	ReadyInstances int32 `json:"readyInstances,omitempty"`

	// Instances lists up to 100 of the connected agents.
	// +listType=atomic
	Instances []Instance `json:"instances,omitempty"`

	// Left is true while this replica's last agents stop cleanly, and for 10 s after that.
	Left bool `json:"left,omitempty"`

	// Problem says why this replica cannot publish the workload.
	Problem string `json:"problem,omitempty"`

	// LastRefusal is the last time in the past hour that a verified identity was turned away.
	LastRefusal *Refusal `json:"lastRefusal,omitempty"`

	// CloudRun is how this replica's last call to spec.cloudRun.url went. Nothing
	// polls the service, so it is absent until the first call.
	CloudRun *CloudRunAnswer `json:"cloudRun,omitempty"`

	// Routing is what this replica cannot do of Istio's routes, for the Services that the workload has lately called.
	Routing *RoutingProblem `json:"routing,omitempty"`
}

// RoutingProblem is where a workload's calls differ from those of a pod with a sidecar.
type RoutingProblem struct {
	// Reason is that of the gravest difference: NoRoutes, RouteRefused or RouteNotApplied.
	Reason string `json:"reason"`

	// Message names each difference.
	Message string `json:"message"`
}

// Instance is one agent process.
type Instance struct {
	// ID is random, and new at each start of the agent.
	ID string `json:"id"`

	// Name is the label that the agent gave itself.
	Name string `json:"name,omitempty"`

	// Machine is the RemoteInstance whose key the agent has proved that it holds.
	Machine string `json:"machine,omitempty"`

	// Ready is whether it gets new connections.
	Ready bool `json:"ready"`

	// Reason says why it is not ready.
	Reason string `json:"reason,omitempty"`

	// TokenExpires is when its token ends. For one that is renewed often, it may
	// be that of an earlier token. An enrolled machine has none.
	TokenExpires *metav1.Time `json:"tokenExpires,omitempty"`

	// TokenEnding is true while that time is near, and nothing has renewed the token.
	TokenEnding bool `json:"tokenEnding,omitempty"`

	// Ports are the declared ports that it serves.
	// +listType=atomic
	Ports []string `json:"ports,omitempty"`
}

// Refusal records a tunnel that was refused or revoked.
type Refusal struct {
	// Time is when it happened; a repeat moves it at most once a minute.
	Time metav1.Time `json:"time"`

	// Identity is who the token proved the agent to be.
	Identity string `json:"identity,omitempty"`

	// Reason is the kind of refusal, as in the gateway's metrics.
	Reason string `json:"reason"`

	// Message gives the cause and the fix.
	Message string `json:"message"`
}

// CloudRunAnswer is the outcome of a call to a Cloud Run service.
type CloudRunAnswer struct {
	// Time is when calls began to end this way.
	Time metav1.Time `json:"time"`

	// Class is the kind of outcome: OK, NoToken, Unreachable, Unauthenticated,
	// Forbidden, NotFound, Overloaded or Failed.
	Class CloudRunClass `json:"class"`

	// Message gives the likely cause and the fix, unless the class is OK.
	Message string `json:"message,omitempty"`
}

// CloudRunClass is a kind of outcome of a call to a Cloud Run service.
type CloudRunClass string

// The outcomes of a call to a Cloud Run service.
const (
	CloudRunOK              CloudRunClass = "OK"
	CloudRunNoToken         CloudRunClass = "NoToken"         // so nothing was sent
	CloudRunUnreachable     CloudRunClass = "Unreachable"     // no answer came
	CloudRunUnauthenticated CloudRunClass = "Unauthenticated" // 401
	CloudRunForbidden       CloudRunClass = "Forbidden"       // 403
	CloudRunNotFound        CloudRunClass = "NotFound"        // 404
	CloudRunOverloaded      CloudRunClass = "Overloaded"      // 429
	CloudRunFailed          CloudRunClass = "Failed"          // 5xx, or no tunnel's answer
)

// The conditions of a RemoteWorkload.
const (
	// ConditionAccepted is whether the spec can be carried out.
	ConditionAccepted = "Accepted"
	// ConditionReady is whether an instance is there to take traffic.
	ConditionReady = "Ready"
	// ConditionMesh is whether Istio's part works. Only a gateway with --istiod sets
	// it, on a workload that has an Istio identity or needs one.
	ConditionMesh = "Mesh"
)

// Reasons of the Accepted condition. Ready repeats them while Accepted is false.
const (
	ReasonAccepted         = "Accepted"
	ReasonServiceConflict  = "ServiceConflict"
	ReasonServiceRejected  = "ServiceRejected"
	ReasonServiceMissing   = "ServiceMissing" // someone else's Service has been deleted
	ReasonPortMismatch     = "PortMismatch"
	ReasonURLNotAllowed    = "URLNotAllowed"
	ReasonIstioDisabled    = "IstioDisabled"
	ReasonIstioUnavailable = "IstioUnavailable"
	ReasonEntryRejected    = "EntryRejected"
)

// Reasons of the Ready condition.
const (
	ReasonReady        = "Ready"
	ReasonNoAgent      = "NoAgent"
	ReasonAgentLeft    = "AgentLeft" // the last agent was stopped cleanly, which is no fault
	ReasonAppNotReady  = "AppNotReady"
	ReasonNotPublished = "NotPublished"
	ReasonDeleting     = "Deleting" // the workload is deleted, and waits for a finalizer
)

// Reasons of the Mesh condition, which can also be [ReasonPortMismatch] or [ReasonEntryRejected].
const (
	ReasonMember         = "Member"
	ReasonNoToken        = "NoToken"
	ReasonNoCertificate  = "NoCertificate"
	ReasonMTLSDisabled   = "MTLSDisabled"
	ReasonMTLSMismatch   = "MTLSMismatch"
	ReasonPolicyNeedsL7  = "PolicyNeedsL7"
	ReasonPolicyTooLarge = "PolicyTooLarge"
	ReasonH2Upgrade      = "H2Upgrade"
	ReasonSharedEndpoint = "SharedEndpoint"

	ReasonNoRoutes        = "NoRoutes"        // istiod does not answer
	ReasonRouteRefused    = "RouteRefused"    // a route leads where the workload cannot go
	ReasonRouteNotApplied = "RouteNotApplied" // a part of a route has no effect
)
