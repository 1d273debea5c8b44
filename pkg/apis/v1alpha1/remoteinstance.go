package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// RemoteInstance is one machine that may connect as a workload, with a key of its own.
// `meshcon invite` makes it, and deleting it evicts the machine. Writing one grants a credential.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=ri,categories=meshcon
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Workload",type=string,JSONPath=`.spec.workload`
// +kubebuilder:printcolumn:name="Enrolled",type=date,JSONPath=`.spec.key.enrolled`
// +kubebuilder:printcolumn:name="Last seen",type=date,JSONPath=`.status.lastSeen`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')",message="metadata.name may become a Service's name: use up to 63 lower-case letters, digits and hyphens, a letter first"
type RemoteInstance struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the machine's workload and its credential.
	Spec RemoteInstanceSpec `json:"spec"`
	// Status is what the gateway has seen of it.
	// +optional
	Status RemoteInstanceStatus `json:"status,omitzero"`
}

// RemoteInstanceList is a list of RemoteInstances.
//
// +kubebuilder:object:root=true
type RemoteInstanceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []RemoteInstance `json:"items"`
}

// RemoteInstanceSpec is a machine's workload and its credential.
type RemoteInstanceSpec struct {
	// Workload is the RemoteWorkload, in the same namespace, that the machine connects as.
	// That must have the principal `{enrolled: true}`.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	Workload string `json:"workload"`

	// Invitation lets one machine set the key, while there is none.
	Invitation *Invitation `json:"invitation,omitempty"`

	// Key is written by the gateway when the machine enrols. It is in the spec, so that a backup keeps it.
	Key *MachineKey `json:"key,omitempty"`
}

// Invitation is what the cluster keeps of an invitation.
type Invitation struct {
	// SecretHash is the SHA-256 hash of its one-time secret, in hex.
	// +kubebuilder:validation:Pattern=`^[0-9a-f]{64}$`
	SecretHash string `json:"secretHash"`

	// Expires is when it can no longer be used.
	Expires metav1.Time `json:"expires"`
}

// MachineKey is the public half of a machine's key. It does not expire.
type MachineKey struct {
	// Ed25519 is the key's 32 bytes, in base64.
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9+/]{43}=$`
	Ed25519 string `json:"ed25519"`

	// Enrolled is when the machine used its invitation.
	Enrolled metav1.Time `json:"enrolled"`
}

// RemoteInstanceStatus is what the gateway has seen of a machine.
type RemoteInstanceStatus struct {
	// LastSeen is when the machine last had a tunnel. It moves when a tunnel opens or
	// closes, at most once a minute, and every hour while one is open.
	LastSeen *metav1.Time `json:"lastSeen,omitempty"`
}
