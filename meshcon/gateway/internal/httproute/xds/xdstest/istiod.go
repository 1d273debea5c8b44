// Package xdstest stands in for istiod in unit tests, which need a clock of their own. The end-to-end tests use the real one.
package xdstest

import (
	"context"
	"errors"
	"net"
	"sync"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"sigs.k8s.io/yaml"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/rules"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/duplex"
	"github.com/meshcon/meshcon/meshcon/internal/listen"
)

// Routes makes a host's configuration from a YAML list of Envoy's routes.
func Routes(t *testing.T, host, routes string) *routev3.RouteConfiguration {
	t.Helper()
	config := new(routev3.RouteConfiguration)
	text, err := yaml.YAMLToJSON([]byte(`{virtualHosts: [{domains: [` + host + `], includeRequestAttemptCount: true, routes: ` + routes + `}]}`))
	if err = errors.Join(err, protojson.Unmarshal(text, config)); err != nil {
		t.Fatal(err)
	}
	return config
}

// Istiod gives every Service the same routes. Each cluster exists, and has no endpoint.
type Istiod struct {
	discoveryv3.UnimplementedAggregatedDiscoveryServiceServer
	t        *testing.T
	listener *listen.Handoff

	mu      sync.Mutex
	routes  string
	away    bool
	garbled string // a type
	streams map[*stream]struct{}
}

type stream struct {
	discoveryv3.AggregatedDiscoveryService_StreamAggregatedResourcesServer
	end   context.CancelFunc
	names map[string][]string // by type
}

const typePrefix = "type.googleapis.com/"

var routeType = typePrefix + string(proto.MessageName(new(routev3.RouteConfiguration)))

// New serves until the test ends.
func New(t *testing.T, routes string) *Istiod {
	i := &Istiod{t: t, routes: routes, listener: listen.NewHandoff(&net.TCPAddr{}), streams: map[*stream]struct{}{}}
	server := grpc.NewServer()
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(server, i)
	go func() { _ = server.Serve(i.listener) }() // until it is stopped
	t.Cleanup(server.Stop)
	return i
}

// DialXDS fails while it is away.
func (i *Istiod) DialXDS(context.Context, discovery.Key) (*grpc.ClientConn, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.away {
		return nil, errors.New("it is away")
	}
	return grpc.NewClient("passthrough:///istiod", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			near, far := duplex.Pipe()
			return near, i.listener.Give(ctx, far)
		}))
}

// SetAway also ends the streams.
func (i *Istiod) SetAway(away bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.away = away
	for s := range i.streams {
		s.end()
	}
}

// Garble makes the answers of one type unreadable from now on, or with "" none.
func (i *Istiod) Garble(kind string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.garbled = kind
}

// SetRoutes pushes new ones.
func (i *Istiod) SetRoutes(routes string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.routes = routes
	for s := range i.streams {
		i.push(s, routeType)
	}
}

// Followed returns the names of the routes that each open stream has asked for.
func (i *Istiod) Followed() (names [][]string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for s := range i.streams {
		names = append(names, s.names[routeType])
	}
	return names
}

// StreamAggregatedResources answers each request that is no acknowledgement.
func (i *Istiod) StreamAggregatedResources(ads discoveryv3.AggregatedDiscoveryService_StreamAggregatedResourcesServer) error {
	ctx, cancel := context.WithCancel(ads.Context())
	defer cancel()
	s := &stream{ads, cancel, map[string][]string{}}
	i.mu.Lock()
	i.streams[s] = struct{}{}
	i.mu.Unlock()
	go func() {
		for request, err := ads.Recv(); err == nil; request, err = ads.Recv() {
			if request.GetResponseNonce() == "" {
				i.mu.Lock()
				s.names[request.GetTypeUrl()] = request.GetResourceNames()
				i.push(s, request.GetTypeUrl())
				i.mu.Unlock()
			}
		}
	}()
	<-ctx.Done()
	i.mu.Lock()
	defer i.mu.Unlock()
	delete(i.streams, s)
	return nil
}

func (i *Istiod) push(s *stream, kind string) {
	answer := &discoveryv3.DiscoveryResponse{TypeUrl: kind, Nonce: "nonce"}
	for _, name := range s.names[kind] {
		routes := Routes(i.t, rules.ParseCluster(name).Host, i.routes)
		routes.Name = name
		for _, resource := range []proto.Message{routes, &clusterv3.Cluster{Name: name}, &endpointv3.ClusterLoadAssignment{ClusterName: name}} {
			if packed, err := anypb.New(resource); err == nil && packed.GetTypeUrl() == kind {
				answer.Resources = append(answer.Resources, packed)
			}
		}
	}
	if kind == i.garbled {
		answer.Resources = []*anypb.Any{{TypeUrl: kind, Value: []byte{0xff}}}
	}
	_ = s.Send(answer) // the client notices
}
