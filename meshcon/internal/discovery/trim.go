package discovery

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"istio.io/api/annotation"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// TrimService returns what the mirror keeps of a Service.
func TrimService(in *corev1.Service) *Service {
	out := &Service{
		Meta:       trimMeta(in),
		Owner:      OwnerOf(in),
		Type:       in.Spec.Type,
		Headless:   in.Spec.ClusterIP == corev1.ClusterIPNone,
		ClusterIPs: parseAddrs(in.Spec.ClusterIPs...),
		Families:   in.Spec.IPFamilies,
		Selector:   in.Spec.Selector,
		Consent:    trimConsent(in),
		Balancer:   trimBalancer(in),
		Waypoint:   trimWaypoint(in),
		EntryFor:   trimEntryServiceFor(in),
		ExportTo:   in.Annotations[annotation.NetworkingExportTo.Name],
		Traffic:    trimTraffic(in),
	}
	if in.Spec.Type == corev1.ServiceTypeExternalName {
		out.ExternalName = strings.TrimSuffix(in.Spec.ExternalName, ".")
	}
	out.Sharers = trimSharers(in)
	out.Applied = out.Ours() && kube.Applied(in, "ports", "selector", "externalName")
	for _, p := range in.Spec.Ports {
		out.Ports = append(out.Ports, ServicePort{
			Name: p.Name, Port: uint16(p.Port), TargetPort: p.TargetPort,
			Protocol: p.Protocol, AppProtocol: ptr.Deref(p.AppProtocol, ""),
		})
	}
	return out
}

func trimBalancer(in *corev1.Service) Balancer {
	b := Balancer{Role: in.Labels[v1alpha1.LabelBalancer]}
	if b.Role == "" {
		return b
	}
	if ingress := in.Status.LoadBalancer.Ingress; len(ingress) > 0 {
		b.Host = cmp.Or(ingress[0].IP, ingress[0].Hostname)
	}
	for _, p := range in.Spec.Ports {
		if p.Name == "tunnel" && in.Spec.Type == corev1.ServiceTypeNodePort {
			b.Port = uint16(p.NodePort)
		} else if p.Name == "tunnel" {
			b.Port = uint16(p.Port)
		}
	}
	given := in.Annotations[AnnotationBalancerAddress]
	host, port, _ := net.SplitHostPort(given) // both are empty unless it has a port
	if number, err := strconv.ParseUint(port, 10, 16); err == nil {
		b.Host, b.Port = host, uint16(number)
	} else if given != "" {
		b.Host = strings.Trim(given, "[]")
	}
	return b
}

func trimTraffic(in *corev1.Service) Traffic {
	spec := &in.Spec
	// As in Kubernetes, the older annotation wins.
	mode := cmp.Or(in.Annotations[corev1.DeprecatedAnnotationTopologyAwareHints], in.Annotations[corev1.AnnotationTopologyMode])
	out := Traffic{
		Distribution:    ptr.Deref(spec.TrafficDistribution, ""),
		InternalLocal:   ptr.Deref(spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal,
		ExternalLocal:   spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal,
		TopologyAware:   strings.EqualFold(mode, "auto"),
		PublishNotReady: spec.PublishNotReadyAddresses,
		HasExternalIPs:  len(spec.ExternalIPs) > 0,
		HasSourceRanges: len(spec.LoadBalancerSourceRanges) > 0,
	}
	if spec.SessionAffinity == corev1.ServiceAffinityClientIP {
		seconds := corev1.DefaultClientIPServiceAffinitySeconds
		if c := spec.SessionAffinityConfig; c != nil && c.ClientIP != nil {
			seconds = ptr.Deref(c.ClientIP.TimeoutSeconds, seconds)
		}
		out.Affinity = time.Duration(seconds) * time.Second
	}
	return out
}

// TrimSlice returns what the mirror keeps of an EndpointSlice.
func TrimSlice(in *discoveryv1.EndpointSlice) *Slice {
	out := &Slice{
		Meta:        trimMeta(in),
		Owner:       OwnerOf(in),
		Service:     in.Labels[discoveryv1.LabelServiceName],
		AddressType: in.AddressType,
		Ours:        in.Labels[discoveryv1.LabelManagedBy] == v1alpha1.ManagedBy,
	}
	if out.Ours {
		out.Gateway = in.Labels[v1alpha1.LabelGateway]
		if len(in.OwnerReferences) > 0 {
			out.OwnerUID = in.OwnerReferences[0].UID
		}
		entryFor := trimEntryFor(in)
		out.Workload = cmp.Or(entryFor, Key{Namespace: in.Namespace, Name: in.Labels[v1alpha1.LabelWorkload]})
		out.ForEntry = entryFor != Key{}
	}
	for _, p := range in.Ports {
		if n := ptr.Deref(p.Port, 0); n > 0 && n <= 65535 {
			out.Ports = append(out.Ports, SlicePort{
				Name: ptr.Deref(p.Name, ""), Port: uint16(n),
				Protocol: ptr.Deref(p.Protocol, corev1.ProtocolTCP), AppProtocol: ptr.Deref(p.AppProtocol, ""),
			})
		}
	}
	if in.AddressType == discoveryv1.AddressTypeFQDN {
		return out
	}
	out.Endpoints = make([]Endpoint, 0, len(in.Endpoints))
	for _, e := range in.Endpoints {
		// Kubernetes gives meaning only to an endpoint's first address.
		addrs := parseAddrs(e.Addresses[:min(1, len(e.Addresses))]...)
		if len(addrs) == 0 {
			continue
		}
		endpoint := Endpoint{
			Addr:        addrs[0],
			Hostname:    ptr.Deref(e.Hostname, ""),
			Ready:       ptr.Deref(e.Conditions.Ready, true),
			Serving:     ptr.Deref(e.Conditions.Serving, true),
			Terminating: ptr.Deref(e.Conditions.Terminating, false),
		}
		if out.Ours {
			out.Topology = trimTopology(e)
		}
		if ref := e.TargetRef; ref != nil && ref.Kind == "Pod" && (out.ForEntry || cmp.Or(ref.Namespace, in.Namespace) == in.Namespace) {
			endpoint.Pod = ref.Name
		}
		out.Endpoints = append(out.Endpoints, endpoint)
	}
	return out
}

func trimTopology(e discoveryv1.Endpoint) Topology {
	out := Topology{Node: NameOf(ptr.Deref(e.NodeName, "")), Zone: NameOf(ptr.Deref(e.Zone, ""))}
	if e.Hints != nil && len(e.Hints.ForNodes) > 0 {
		out.ForNode = NameOf(e.Hints.ForNodes[0].Name)
	}
	if e.Hints != nil && len(e.Hints.ForZones) > 0 {
		out.ForZone = NameOf(e.Hints.ForZones[0].Name)
	}
	return out
}

// TrimPod returns what the mirror keeps of a Pod.
func TrimPod(in *corev1.Pod) *Pod {
	out := &Pod{
		Meta:        trimMeta(in),
		Node:        NameOf(in.Spec.NodeName),
		HostNetwork: in.Spec.HostNetwork,
		Deleting:    in.DeletionTimestamp != nil,
		Ready: slices.ContainsFunc(in.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		}),
		Phase:          in.Status.Phase,
		ServiceAccount: in.Spec.ServiceAccountName,
		Mesh:           trimPodMesh(in),
		Created:        in.CreationTimestamp.Time,
	}
	main := mainContainer(in)
	if end := cmp.Or(main.State.Terminated, main.LastTerminationState.Terminated); end != nil {
		out.Ended, out.LastEnd = main.State.Running == nil, end.FinishedAt.Time
	}
	internal, external := in.Annotations[v1alpha1.AnnotationDNSInternal], in.Annotations[v1alpha1.AnnotationDNSExternal]
	if internal != "" || external != "" {
		out.DNS = &PodDNS{Internal: internal, External: external, Node: in.Spec.NodeName}
	}
	if !out.Finished() {
		for _, ip := range in.Status.PodIPs {
			out.Addrs = append(out.Addrs, parseAddrs(ip.IP)...)
		}
	}
	return out
}

// mainContainer returns the status of a replica's own container, or else of the Pod's first.
// It goes by name, since an injector may put its sidecar first.
func mainContainer(in *corev1.Pod) (main corev1.ContainerStatus) {
	for _, c := range in.Status.ContainerStatuses {
		if c.Name == "gateway" {
			return c
		} else if len(in.Spec.Containers) > 0 && c.Name == in.Spec.Containers[0].Name {
			main = c
		}
	}
	return main
}

// TrimWorkload returns what the mirror keeps of a RemoteWorkload.
func TrimWorkload(in *v1alpha1.RemoteWorkload) *Workload {
	return &Workload{
		Meta:       trimMeta(in),
		Generation: in.Generation,
		Deleting:   in.DeletionTimestamp != nil,
		Temporary:  in.Labels[v1alpha1.LabelTemporary] == "true",
		Consent:    trimConsent(in),
		Spec:       in.Spec,
		Status:     in.Status,
	}
}

// TrimReplica returns what the mirror keeps of a replica's Lease.
func TrimReplica(in *coordinationv1.Lease) *Replica {
	ports, _ := ParsePortRange(in.Annotations[AnnotationWorkloadPorts])              // else none, and nothing is forwarded there
	peerPort, _ := strconv.ParseUint(in.Annotations[AnnotationPeerPort], 10, 16)     // absent from older replicas
	healthPort, _ := strconv.ParseUint(in.Annotations[AnnotationHealthPort], 10, 16) // likewise
	return &Replica{
		Meta:          trimMeta(in),
		Gateway:       in.Labels[v1alpha1.LabelGateway],
		Addrs:         parseAddrs(strings.Split(in.Annotations[AnnotationAddresses], ",")...),
		WorkloadPorts: ports,
		PeerPort:      uint16(peerPort),
		Older:         in.Annotations[AnnotationPeerPort] == "",
		HealthPort:    uint16(healthPort),
		Doubts:        strings.FieldsFunc(in.Annotations[AnnotationDoubts], func(r rune) bool { return r == ',' }),
		Started:       ptr.Deref(in.Spec.AcquireTime, metav1.MicroTime{}).Time,
		Renewed:       ptr.Deref(in.Spec.RenewTime, metav1.MicroTime{}).Time,
	}
}

func trimMeta(in metav1.Object) Meta {
	return Meta{Key: Key{Namespace: in.GetNamespace(), Name: in.GetName()}, UID: in.GetUID(), ResourceVersion: in.GetResourceVersion()}
}

func trimConsent(in metav1.Object) Consent {
	a := in.GetAnnotations()
	return Consent{Accept: a[v1alpha1.AnnotationAccept], RemoteCallers: a[v1alpha1.AnnotationRemoteCallers], Expose: a[v1alpha1.AnnotationExpose]}
}

// parseAddrs skips what is no address, such as the ClusterIP "None".
func parseAddrs(texts ...string) []netip.Addr {
	var addrs []netip.Addr
	for _, text := range texts {
		if a, err := netip.ParseAddr(text); err == nil {
			addrs = append(addrs, a.Unmap().WithZone(""))
		}
	}
	return slices.Clip(addrs)
}
