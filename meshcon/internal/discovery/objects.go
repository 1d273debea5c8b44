package discovery

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// Key names an object of a known kind.
type Key = types.NamespacedName

// Meta identifies one version of an object.
type Meta struct {
	Key
	UID             types.UID
	ResourceVersion string
}

// GetObjectMeta lets an informer store the slim objects in place of the full ones.
func (m *Meta) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: m.Namespace, Name: m.Name, UID: m.UID, ResourceVersion: m.ResourceVersion}
}

// IfUnchanged makes a delete apply to this version only, so that a late one does no harm.
func (m *Meta) IfUnchanged() metav1.DeleteOptions {
	return metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &m.UID, ResourceVersion: &m.ResourceVersion}}
}

func (m *Meta) key() Key { return m.Key }

// Owner is the workload that controls an object, or zero.
type Owner struct {
	Name string
	UID  types.UID
	// Machine is set if that is an instance workload, for which its RemoteInstance stands in the API.
	Machine string
}

// Service is a Service.
type Service struct {
	Meta
	Owner      Owner
	Type       corev1.ServiceType
	Headless   bool
	ClusterIPs []netip.Addr
	// ExternalName is set only for that type, and has no final dot.
	ExternalName string
	Families     []corev1.IPFamily
	Ports        []ServicePort
	Selector     labels.Set
	Consent      Consent
	Balancer     Balancer
	Waypoint     Waypoint
	// EntryFor names the workload, if this is its entry Service. ExportTo is Istio's annotation of that name.
	EntryFor Key
	ExportTo string
	// Sharers are the other workloads that own a Service of ours, so that it outlives its Owner.
	Sharers []Owner
	// Applied is set on a Service of ours if someone has applied their own manifest over it.
	Applied bool
	Traffic Traffic
}

// Traffic is what a Service's spec says about which endpoint gets a connection.
// The zero value is Kubernetes' default.
type Traffic struct {
	// Affinity is the timeout of sessionAffinity: ClientIP, or zero without it.
	Affinity time.Duration
	// Distribution is spec.trafficDistribution.
	Distribution string
	// InternalLocal and ExternalLocal are set where that traffic policy is Local.
	InternalLocal, ExternalLocal bool
	// TopologyAware is set by the annotation that asks for topology-aware routing.
	TopologyAware   bool
	PublishNotReady bool
	HasExternalIPs  bool
	HasSourceRanges bool
}

// ServicePort is a port of a Service.
type ServicePort struct {
	Name        string
	Port        uint16
	TargetPort  intstr.IntOrString
	Protocol    corev1.Protocol
	AppProtocol string
}

// IsTCP reports whether the port's protocol is TCP.
func (p ServicePort) IsTCP() bool { return p.Protocol == corev1.ProtocolTCP }

// DescribePorts lists the ports for a message.
func (s *Service) DescribePorts() string {
	var ports []string
	for _, p := range s.Ports {
		text := strings.TrimSpace(fmt.Sprintf("%s %d", p.Name, p.Port))
		if !p.IsTCP() {
			text += "/" + string(p.Protocol)
		}
		ports = append(ports, text)
	}
	if len(ports) == 0 {
		return "it has none"
	}
	return "it has " + strings.Join(ports, ", ")
}

// Balancer is set on a Service that is labelled as one of the gateway's load balancers.
type Balancer struct {
	Role string
	// Host is empty until the balancer has an address.
	Host string
	// Port is where agents reach the tunnel port. It is 0 if the Service has none.
	Port uint16
}

// AnnotationBalancerAddress gives HOST or HOST:PORT for agents to dial, in place of the address in a balancer's status.
const AnnotationBalancerAddress = "meshcon.io/balancer-address"

// Slice is an EndpointSlice. One of FQDNs has no endpoints.
type Slice struct {
	Meta
	Owner       Owner
	Service     string
	AddressType discoveryv1.AddressType
	Ports       []SlicePort
	Endpoints   []Endpoint
	// Ours is whether it is labelled as managed by meshcon. Only then are
	// Gateway and Workload set. Anyone who can write slices can forge all three.
	Ours     bool
	Gateway  string
	Workload Key
	// OwnerUID is that of its first owner, of any kind.
	OwnerUID types.UID
	// ForEntry is whether it is ours and backs an entry Service.
	ForEntry bool
	// Topology is that of our slice's one endpoint. Nothing reads it of other slices, which have many.
	Topology Topology
}

// SlicePort is a port of an EndpointSlice that has a number.
type SlicePort struct {
	Name        string
	Port        uint16
	Protocol    corev1.Protocol
	AppProtocol string
}

// Endpoint is one address of an EndpointSlice.
type Endpoint struct {
	Addr     netip.Addr
	Hostname string
	// Pod is the name in its targetRef, if that is a Pod of the slice's namespace.
	Pod                         string
	Ready, Serving, Terminating bool
}

// Topology is where an endpoint is, and whom it is hinted for.
type Topology struct {
	Node, Zone Name
	// ForNode and ForZone are its first hint of each kind. Kubernetes writes no more than one.
	ForNode, ForZone Name
}

// Pod is a Pod.
type Pod struct {
	Meta
	// Addrs is empty once the Pod has finished, since they may then be reused.
	Addrs []netip.Addr
	// Node is empty until the Pod is scheduled.
	Node        Name
	HostNetwork bool
	Deleting    bool
	Ready       bool
	// Ended is whether the kubelet says that the main container has run and is not running now.
	Ended bool
	// LastEnd is when that container last ended, by its node's clock, or zero.
	LastEnd        time.Time
	Phase          corev1.PodPhase
	Created        time.Time
	ServiceAccount string
	// Mesh is nil unless the Pod is in an Istio mesh.
	Mesh *PodMesh
	// DNS is nil unless the Pod asks for a name.
	DNS *PodDNS
}

// Finished reports whether the Pod's containers have ended for good.
func (p *Pod) Finished() bool { return p.Phase == corev1.PodSucceeded || p.Phase == corev1.PodFailed }

// awaitsAddress reports whether the Pod may be running at an address that its status does not give yet.
func (p *Pod) awaitsAddress() bool {
	return p.Node != Name{} && len(p.Addrs) == 0 && !p.HostNetwork && !p.Finished()
}

// PodDNS holds a Pod's DNS annotations as they were written, and the node that they speak of.
type PodDNS struct{ Internal, External, Node string }

// Workload is a RemoteWorkload.
type Workload struct {
	Meta
	Generation int64
	// Deleting workloads, which wait for a finalizer, count as gone.
	Deleting bool
	// Temporary is set by the label of that name.
	Temporary bool
	// Instance is set only on an instance workload.
	Instance Instance
	Consent  Consent
	Spec     v1alpha1.RemoteWorkloadSpec
	Status   v1alpha1.RemoteWorkloadStatus
}

// Service is the key of the Service that the workload backs.
func (w *Workload) Service() Key {
	if w.Spec.ServiceName != "" {
		return Key{Namespace: w.Namespace, Name: w.Spec.ServiceName}
	}
	return w.Key
}

// SameSpec reports whether two versions, either of which may be nil, differ
// only in status.
func (w *Workload) SameSpec(other *Workload) bool {
	return w != nil && other != nil &&
		w.UID == other.UID && w.Generation == other.Generation && w.Consent == other.Consent && w.Instance == other.Instance
}

// Annotations by which a replica's Lease says where it listens.
const (
	AnnotationAddresses     = "meshcon.io/addresses"
	AnnotationWorkloadPorts = "meshcon.io/workload-ports"
	AnnotationPeerPort      = "meshcon.io/peer-port"
	AnnotationHealthPort    = "meshcon.io/health-port"
)

// AnnotationDoubts lists, on a replica's Lease, the replicas that have stopped answering it.
const AnnotationDoubts = "meshcon.io/doubts"

// Replica is the Lease of a gateway replica. Leases are in the gateway's own
// namespace, so unlike a slice they can be believed.
type Replica struct {
	Meta
	// Gateway is the replica's Pod name.
	Gateway       string
	Addrs         []netip.Addr
	WorkloadPorts PortRange
	// PeerPort is where it takes calls that other replicas forward, or zero if it has no such port.
	PeerPort uint16
	// Older is set for a replica of the first release, which knows entry Services only in the gateway's namespace.
	Older bool
	// HealthPort is where other replicas can ask whether it lives, or zero.
	HealthPort uint16
	// Doubts are the replicas that it asks to renew their Leases at once.
	Doubts []string
	// Started is when its process began, or zero.
	Started, Renewed time.Time
}
