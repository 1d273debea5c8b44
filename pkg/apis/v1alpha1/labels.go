package v1alpha1

// Annotations by which a Service gives its consent. A RemoteWorkload passes
// the last two on to the Service that it owns.
const (
	// AnnotationAccept lists the RemoteWorkloads that may add endpoints to the Service.
	AnnotationAccept = "meshcon.io/accept"
	// AnnotationRemoteCallers lists the other namespaces whose RemoteWorkloads may call it, or is "*".
	AnnotationRemoteCallers = "meshcon.io/remote-callers"
	// AnnotationExpose, when "true", serves it on the shared SNI and HBONE ports.
	AnnotationExpose = "meshcon.io/expose"
)

// Labels on the objects that meshcon writes.
const (
	// ManagedBy is the value of their managed-by labels.
	ManagedBy = "meshcon.io"
	// LabelGateway names the replica that an EndpointSlice or a Lease belongs to.
	LabelGateway = "meshcon.io/gateway"
	// LabelWorkload names the RemoteWorkload that an object was written for.
	LabelWorkload = "meshcon.io/workload"
	// LabelWorkloadNamespace gives that workload's namespace, on the Service that a WorkloadEntry points at, and on its slices.
	LabelWorkloadNamespace = "meshcon.io/workload-namespace"
)

// LabelTemporary is "true" on a RemoteWorkload that `meshcon connect` made for one run.
// The gateway deletes such a workload once it has had no tunnel for a while.
const LabelTemporary = "meshcon.io/temporary"

// LabelBalancer marks a Service in the gateway's namespace as its "public" or
// "internal" load balancer, whose address is then published in mesh-env.
const LabelBalancer = "meshcon.io/balancer"

// Annotations by which a Pod on the host network asks for DNS names, in a list
// with commas. They are the ones that kops reads.
const (
	// AnnotationDNSInternal names the Pod's own addresses.
	AnnotationDNSInternal = "dns.alpha.kubernetes.io/internal"
	// AnnotationDNSExternal names the external addresses of its node.
	AnnotationDNSExternal = "dns.alpha.kubernetes.io/external"
)

// LabelPublishLookups is "true" on a Namespace that wants a PodService for each of its serving Pods.
const LabelPublishLookups = "meshcon.io/publish-lookups"
