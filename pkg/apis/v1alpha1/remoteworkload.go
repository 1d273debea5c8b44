package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// RemoteWorkload makes a workload outside the cluster a member of it: who may
// connect as the workload, which ports it serves, and what it may call.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=rw,categories=meshcon
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Accepted",type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].status`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Instances",type=integer,JSONPath=`.status.readyInstances`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Registration",type=string,JSONPath=`.spec.registration`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 63",message="metadata.name becomes a label value: keep it to 63 characters"
// +kubebuilder:validation:XValidation:rule="!has(self.spec.ports) || size(self.spec.ports) == 0 || has(self.spec.serviceName) || self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",message="metadata.name is not a valid Service name (a letter first, and no dots): rename it, or set spec.serviceName"
type RemoteWorkload struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is what the workload is and may do.
	// +optional
	// +kubebuilder:default={registration: EndpointSlice}
	Spec RemoteWorkloadSpec `json:"spec"`
	// Status is what the gateway has seen of it.
	// +optional
	Status RemoteWorkloadStatus `json:"status,omitzero"`
}

// RemoteWorkloadList is a list of RemoteWorkloads.
//
// +kubebuilder:object:root=true
type RemoteWorkloadList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []RemoteWorkload `json:"items"`
}

// RemoteWorkloadSpec is what a workload is and may do.
//
// +kubebuilder:validation:XValidation:rule="!has(self.cloudRun) || self.cloudRun.protocol != 'HTTP' || self.registration != 'WorkloadEntry'",message="cloudRun.protocol HTTP cannot carry Istio mTLS: use protocol Tunnel, or registration EndpointSlice"
// +kubebuilder:validation:XValidation:rule="!has(self.cloudRun) || self.registration != 'EndpointSlice' || has(self.allowFrom)",message="cloudRun with registration EndpointSlice would open a private service to every pod: write out allowFrom"
// +kubebuilder:validation:XValidation:rule="!has(self.cloudRun) || (has(self.ports) && size(self.ports) > 0)",message="cloudRun needs a port to be called on: add one to ports"
// +kubebuilder:validation:XValidation:rule="self.registration != 'WorkloadEntry' || has(self.serviceAccountName)",message="registration WorkloadEntry needs an Istio identity: set serviceAccountName"
// +kubebuilder:validation:XValidation:rule="self.registration != 'WorkloadEntry' || !has(self.ports) || !self.ports.exists(p, has(p.protocol) && p.protocol == 'UDP')",message="Istio's mTLS and policies do not cover UDP: use registration EndpointSlice, or give the UDP ports a RemoteWorkload of their own"
// +kubebuilder:validation:XValidation:rule="!has(self.cloudRun) || !has(self.ports) || !self.ports.exists(p, has(p.protocol) && p.protocol == 'UDP')",message="cloudRun cannot carry UDP: remove the UDP ports"
// +kubebuilder:validation:XValidation:rule="!has(self.routing) || self.routing != 'Istio' || has(self.serviceAccountName)",message="routing Istio needs an Istio identity: set serviceAccountName"
type RemoteWorkloadSpec struct {
	// Principals may connect as this workload. With none, nobody may.
	// +kubebuilder:validation:MaxItems=64
	// +listType=atomic
	Principals []Principal `json:"principals,omitempty"`

	// Ports are the ports that it serves. With none, it only calls out and has no Service.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, b.port == a.port && (has(a.protocol) && a.protocol == 'UDP') == (has(b.protocol) && b.protocol == 'UDP')))",message="two ports have the same number and protocol: give each its own number"
	// +listType=map
	// +listMapKey=name
	Ports []Port `json:"ports,omitempty"`

	// AllowFrom lists the namespaces whose pods and remote workloads may call it,
	// judged by source address. Left out, or with "*", any caller may; empty, none may.
	// +optional
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:Pattern=`^(\*|[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)$`
	// +listType=atomic
	AllowFrom []string `json:"allowFrom,omitzero"`

	// Egress lists what it may call. With none, it may call nothing.
	// +kubebuilder:validation:MaxItems=256
	// +listType=atomic
	Egress []EgressRule `json:"egress,omitempty"`

	// Routing is what chooses the backend of its own calls. Kubernetes, the default, gives each connection to an endpoint
	// of the Service. Istio routes each request to an HTTP port by the mesh's VirtualServices and HTTPRoutes.
	Routing Routing `json:"routing,omitempty"`

	// Registration is how callers find it. EndpointSlice serves any caller, in
	// plaintext inside the cluster. WorkloadEntry serves Istio callers, with mTLS.
	// +kubebuilder:default=EndpointSlice
	Registration Registration `json:"registration,omitempty"`

	// ServiceName is the Service that it backs, by default the object's name.
	// meshcon creates it, or joins an existing one that has the annotation meshcon.io/accept.
	// +kubebuilder:validation:Pattern=`^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$`
	ServiceName string `json:"serviceName,omitempty"`

	// InstanceServices gives each of its RemoteInstances a Service of that name, which
	// leads to that machine alone, whatever its probe says.
	InstanceServices bool `json:"instanceServices,omitempty"`

	// ServiceAccountName is its Istio identity, needed for WorkloadEntry, for routing Istio and for calling mTLS backends.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	ServiceAccountName string `json:"serviceAccountName,omitempty"`

	// Labels go on its WorkloadEntry, for Services, subsets and policies to select. A route's sourceLabels match them too.
	// +kubebuilder:validation:MaxProperties=64
	Labels map[string]string `json:"labels,omitempty"`

	// CloudRun makes the gateway reach it by URL, so that it can scale to zero.
	CloudRun *CloudRun `json:"cloudRun,omitempty"`
}

// Principal is one identity that may connect as a workload.
//
// +kubebuilder:validation:XValidation:rule="[has(self.serviceAccount), has(self.google), has(self.oidc), has(self.enrolled) && self.enrolled].exists_one(set, set)",message="set exactly one of serviceAccount, google, oidc and enrolled: true in each principal"
type Principal struct {
	// ServiceAccount is the name of a ServiceAccount in the workload's namespace.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	ServiceAccount string `json:"serviceAccount,omitempty"`

	// Google is the email address of a Google service account.
	// +kubebuilder:validation:MaxLength=254
	// +kubebuilder:validation:Pattern=`^[^@\s]+@[^@\s]+$`
	Google string `json:"google,omitempty"`

	// OIDC matches the ID tokens of another issuer.
	OIDC *OIDCPrincipal `json:"oidc,omitempty"`

	// Enrolled admits the machines of this workload's RemoteInstances, which `meshcon invite` makes.
	Enrolled bool `json:"enrolled,omitempty"`
}

// OIDCPrincipal matches ID tokens by their claims.
//
// +kubebuilder:validation:XValidation:rule="has(self.claims) && size(self.claims) > 0",message="an oidc principal with no claim would admit everyone that the issuer knows: add one to claims"
type OIDCPrincipal struct {
	// Issuer must be one that the gateway lists in --oidc-issuer.
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:Pattern=`^https://\S+$`
	Issuer string `json:"issuer"`

	// Claims must all be in the token, with exactly these values.
	// +kubebuilder:validation:MaxProperties=32
	Claims map[string]string `json:"claims,omitempty"`
}

// Port is a port that a workload serves.
type Port struct {
	// Name is what the agent's --port flag refers to.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`

	// Port is the number on the Service. The app may listen on any other.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port"`

	// AppProtocol is copied to the Service port.
	// +kubebuilder:validation:MaxLength=316
	// +kubebuilder:validation:Pattern=`^([a-z0-9]([-.a-z0-9]*[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$`
	AppProtocol string `json:"appProtocol,omitempty"`

	// Protocol is TCP if left out. A number may stand once for each protocol.
	Protocol Protocol `json:"protocol,omitempty"`
}

// Protocol is what a port carries.
//
// +kubebuilder:validation:Enum=TCP;UDP
type Protocol string

// The protocols that a port may have.
const (
	ProtocolTCP Protocol = "TCP"
	ProtocolUDP Protocol = "UDP"
)

// EgressRule lets a workload call a Service.
type EgressRule struct {
	// Namespace defaults to the workload's. A Service in another one must also
	// consent, with the annotation meshcon.io/remote-callers.
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`
	Namespace string `json:"namespace,omitempty"`

	// Service is a Service's name, or "*" for every one in the namespace.
	// +kubebuilder:validation:Pattern=`^(\*|[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)$`
	Service string `json:"service"`

	// Ports are the Service's port numbers, for both TCP and UDP. With none, any of its ports.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:Minimum=1
	// +kubebuilder:validation:items:Maximum=65535
	// +listType=atomic
	Ports []int32 `json:"ports,omitempty"`
}

// Routing is what chooses the backend of a workload's own calls.
//
// +kubebuilder:validation:Enum=Kubernetes;Istio
type Routing string

// The ways to route a workload's calls.
const (
	RoutingKubernetes Routing = "Kubernetes"
	RoutingIstio      Routing = "Istio"
)

// Registration is how a workload is made known to its callers.
//
// +kubebuilder:validation:Enum=EndpointSlice;WorkloadEntry
type Registration string

// The ways to register a workload.
const (
	RegistrationEndpointSlice Registration = "EndpointSlice"
	RegistrationWorkloadEntry Registration = "WorkloadEntry"
)

// CloudRun is a Cloud Run service that the gateway calls with an ID token.
type CloudRun struct {
	// URL is the service's address. The gateway's --cloud-run-allow must permit it for this namespace.
	// +kubebuilder:validation:MaxLength=300
	// +kubebuilder:validation:Pattern=`^https://[A-Za-z0-9]([-.A-Za-z0-9]*[A-Za-z0-9])?(:[0-9]{1,5})?/?$`
	URL string `json:"url"`

	// Protocol is HTTP to proxy each request, with no agent, or Tunnel to send each TCP connection to an agent.
	// +kubebuilder:default=HTTP
	Protocol CloudRunProtocol `json:"protocol,omitempty"`
}

// CloudRunProtocol is how the gateway carries traffic to a Cloud Run service.
//
// +kubebuilder:validation:Enum=HTTP;Tunnel
type CloudRunProtocol string

// The ways to reach a Cloud Run service.
const (
	CloudRunHTTP   CloudRunProtocol = "HTTP"
	CloudRunTunnel CloudRunProtocol = "Tunnel"
)
