package xds

import (
	"net/netip"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/rules"
)

func (c *Client) takeRoutes(resources []*anypb.Any) error {
	tables := map[rules.Cluster]*rules.Table{}
	for _, resource := range resources {
		config := new(routev3.RouteConfiguration)
		if err := resource.UnmarshalTo(config); err != nil {
			return err
		}
		dialled := rules.ParseCluster(config.GetName())
		tables[dialled] = rules.Compile(dialled, config)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for dialled, table := range tables {
		if s := c.subscriptions[dialled]; s != nil {
			s.table = table
		}
	}
	c.followClusters()
	return nil
}

// takeClusters takes the list of all that exist, and reports whether one was missing until now.
func (c *Client) takeClusters(resources []*anypb.Any) (added bool, _ error) {
	defined := map[rules.Cluster]*clusterv3.Cluster{}
	for _, resource := range resources {
		config := new(clusterv3.Cluster)
		if err := resource.UnmarshalTo(config); err != nil {
			return false, err
		}
		defined[rules.ParseCluster(config.GetName())] = config
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, have := range c.clusters {
		config := defined[name]
		switch have.defined = config != nil; {
		case have.defined:
			have.unapplied = rules.Unapplied(config)
			added = added || have.endpoints != nil && have.endpoints.Missing
		case have.endpoints != nil:
			have.endpoints = &Endpoints{Missing: true}
		}
	}
	return added, nil
}

// takeEndpoints takes those of some clusters. For a subset that does not exist, istiod sends all of the Service's.
func (c *Client) takeEndpoints(resources []*anypb.Any) error {
	for _, resource := range resources {
		assignment := new(endpointv3.ClusterLoadAssignment)
		if err := resource.UnmarshalTo(assignment); err != nil {
			return err
		}
		endpoints := &Endpoints{Workloads: workloadsIn(assignment), Unapplied: rules.Unapplied(assignment)}
		c.mu.Lock()
		if have := c.clusters[rules.ParseCluster(assignment.GetClusterName())]; have != nil && have.defined {
			endpoints.Unapplied = slices.Concat(have.unapplied, endpoints.Unapplied)
			have.endpoints = endpoints
		} else if have != nil {
			have.endpoints = &Endpoints{Missing: true}
		}
		c.mu.Unlock()
	}
	return nil
}

func workloadsIn(assignment *endpointv3.ClusterLoadAssignment) map[netip.AddrPort]Workload {
	workloads := map[netip.AddrPort]Workload{}
	for _, locality := range assignment.GetEndpoints() {
		for _, e := range locality.GetLbEndpoints() {
			socket := e.GetEndpoint().GetAddress().GetSocketAddress()
			ip, err := netip.ParseAddr(socket.GetAddress())
			if health := e.GetHealthStatus(); err == nil && (health == corev3.HealthStatus_HEALTHY || health == corev3.HealthStatus_UNKNOWN) {
				workloads[netip.AddrPortFrom(ip, uint16(socket.GetPortValue()))] = workloadOf(e)
			}
		}
	}
	return workloads
}

func workloadOf(e *endpointv3.LbEndpoint) Workload {
	parts := strings.Split(e.GetMetadata().GetFilterMetadata()["istio"].GetFields()["workload"].GetStringValue(), ";")
	if len(parts) < 5 {
		return Workload{}
	}
	return Workload{Name: parts[0], Namespace: parts[1], Service: parts[2], Revision: parts[3], Cluster: parts[4]}
}
