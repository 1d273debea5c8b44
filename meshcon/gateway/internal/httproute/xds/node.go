package xds

import (
	"fmt"
	"maps"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
)

const (
	// istioVersion tells istiod which release's routes we understand.
	istioVersion = "1.31.0"
	// istiod demands an address, and would give the node the labels of a Pod that had it. These are reserved for documentation.
	nodeIPv4, nodeIPv6 = "192.0.2.1", "2001:db8::1"
)

// A Node is who asks for routes. istiod picks them by its namespace and its labels.
type Node struct {
	Workload       discovery.Key
	ServiceAccount string
	Labels         map[string]string
	// These do not change.
	Replica, ClusterID, ClusterDomain string
}

func (n Node) equal(other Node) bool {
	return n.ServiceAccount == other.ServiceAccount && maps.Equal(n.Labels, other.Labels)
}

func (n Node) account() discovery.Key {
	return discovery.Key{Namespace: n.Workload.Namespace, Name: n.ServiceAccount}
}

func (n Node) proto() *corev3.Node {
	texts := func(values map[string]string) *structpb.Struct {
		s := &structpb.Struct{Fields: map[string]*structpb.Value{}}
		for key, value := range values {
			s.Fields[key] = structpb.NewStringValue(value)
		}
		return s
	}
	metadata := texts(map[string]string{
		"GENERATOR": "grpc", "ISTIO_VERSION": istioVersion, "CLUSTER_ID": n.ClusterID, "INSTANCE_IPS": nodeIPv4 + "," + nodeIPv6,
		"NAMESPACE": n.Workload.Namespace, "SERVICE_ACCOUNT": n.ServiceAccount, "WORKLOAD_NAME": n.Workload.Name,
	})
	metadata.Fields["LABELS"] = structpb.NewStructValue(texts(n.Labels))
	// No Pod can have a name with an @, so none can lend the node its labels.
	id := fmt.Sprintf("sidecar~%s~%s@%s.%s~%[4]s.svc.%s", nodeIPv4, n.Workload.Name, n.Replica, n.Workload.Namespace, n.ClusterDomain)
	return &corev3.Node{Id: id, Metadata: metadata, UserAgentName: "meshcon"}
}
