package xds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/rules"
	"github.com/meshcon/meshcon/meshcon/internal/retry"
)

const (
	routeType    = "type.googleapis.com/envoy.config.route.v3.RouteConfiguration"
	clusterType  = "type.googleapis.com/envoy.config.cluster.v3.Cluster"
	endpointType = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment"

	// The delay before another stream doubles between these bounds.
	minRetryDelay = 100 * time.Millisecond
	maxRetryDelay = 5 * time.Second
	// steadyAfter is how long a stream must last after its first answer, to count as a success.
	steadyAfter = 5 * time.Second
	// silenceLimit ends a new stream on which istiod says nothing.
	silenceLimit = 15 * time.Second
	// maxMessage bounds one answer.
	maxMessage = 64 << 20
)

// errStale ends a stream that is no longer needed, or is another node's.
var errStale = errors.New("the stream is not wanted")

// Run keeps a stream to istiod while there are subscriptions, until ctx ends.
func (c *Client) Run(ctx context.Context) {
	backoff := retry.Backoff{First: minRetryDelay, Max: maxRetryDelay}
	unreadable := map[string]error{}
	var broken int // streams in a row that were answered, and did not last
	for ctx.Err() == nil {
		node, routes, _ := c.wanted()
		if len(routes.names) == 0 {
			clear(unreadable)
			broken = 0
			backoff.Reset()
			c.setFailure(&c.failure, nil)
			c.setFailure(&c.unsteady, nil)
			select {
			case <-c.nudge:
			case <-ctx.Done():
			}
			continue
		}
		s := &stream{Client: c, node: node, asked: map[string]interest{}, unreadable: unreadable}
		err := s.run(ctx)
		switch cause := status.Convert(err).Message(); {
		case s.lasted: // istiod ends every stream after a while
			broken = 0
			backoff.Reset()
		case errors.Is(err, errStale) || ctx.Err() != nil:
		case !s.answered:
			c.setFailure(&c.failure, fmt.Errorf("istiod cannot be asked (%s)", cause))
		default:
			broken++
			if broken > 1 { // one may have met a restart
				c.setFailure(&c.unsteady, fmt.Errorf("istiod's streams keep breaking (%s)", cause))
			}
		}
		retry.Sleep(ctx, backoff.Next())
	}
}

// An interest is the names of one type that are wanted, after so many changes.
type interest struct {
	names   []string
	changes int
}

// wanted returns who asks, and for what.
func (c *Client) wanted() (node Node, routes, clusters interest) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.node, interest{names(c.subscriptions), c.routeChanges}, interest{names(c.clusters), c.clusterChanges}
}

func names[V any](set map[rules.Cluster]V) (sorted []string) {
	for cluster := range set {
		sorted = append(sorted, cluster.Name())
	}
	slices.Sort(sorted)
	return sorted
}

// A stream is one ADS call, in its state-of-the-world form.
type stream struct {
	*Client
	node     Node
	ads      discoveryv3.AggregatedDiscoveryService_StreamAggregatedResourcesClient
	greeting *corev3.Node        // goes with the first request
	asked    map[string]interest // by type
	// unreadable has, by type, why the last answer could not be read. It passes from one stream to the next.
	unreadable       map[string]error
	answered, lasted bool
}

func (s *stream) run(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer func() { err = cmp.Or(context.Cause(ctx), err) }()
	silence := time.AfterFunc(silenceLimit, func() { cancel(fmt.Errorf("it has not answered in %v", silenceLimit)) })
	defer silence.Stop()
	conn, err := s.istiod.DialXDS(ctx, s.node.account())
	if err != nil {
		return err
	}
	defer conn.Close()
	s.ads, err = discoveryv3.NewAggregatedDiscoveryServiceClient(conn).StreamAggregatedResources(ctx, grpc.MaxCallRecvMsgSize(maxMessage))
	if err != nil {
		return err
	}
	s.greeting = s.node.proto()

	answers, failed := make(chan *discoveryv3.DiscoveryResponse), make(chan error, 1)
	go func() { failed <- s.receive(ctx, answers) }()
	var steady <-chan time.Time
	for s.subscribe() {
		select {
		case <-s.nudge:
		case answer := <-answers:
			if !s.answered {
				silence.Stop()
				steady = time.After(steadyAfter)
			}
			s.answer(answer)
		case <-steady:
			s.lasted = true
			s.setFailure(&s.unsteady, nil)
		case err := <-failed:
			return err
		}
	}
	return errStale
}

func (s *stream) receive(ctx context.Context, answers chan<- *discoveryv3.DiscoveryResponse) error {
	for {
		answer, err := s.ads.Recv()
		if err != nil {
			return err
		}
		select {
		case answers <- answer:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// subscribe tells istiod of any change in the names that are wanted. It reports false if the stream is stale.
func (s *stream) subscribe() bool {
	node, routes, clusters := s.wanted()
	if len(routes.names) == 0 || !node.equal(s.node) {
		return false
	}
	s.ask(routeType, routes)
	s.ask(clusterType, clusters) // first, since endpoints mean nothing until their cluster is known to exist
	s.ask(endpointType, clusters)
	return true
}

// ask sends no nonce. istiod would ignore a request whose nonce a push had just outdated, and so answer out of order.
func (s *stream) ask(kind string, wanted interest) {
	if len(wanted.names) > 0 && wanted.changes != s.asked[kind].changes { // no names would mean all
		s.asked[kind] = wanted
		s.send(&discoveryv3.DiscoveryRequest{TypeUrl: kind, ResourceNames: wanted.names})
	}
}

func (s *stream) answer(in *discoveryv3.DiscoveryResponse) {
	kind := in.GetTypeUrl()
	reply := &discoveryv3.DiscoveryRequest{TypeUrl: kind, ResourceNames: s.asked[kind].names, ResponseNonce: in.GetNonce(), VersionInfo: in.GetVersionInfo()}
	var err error
	switch kind {
	case routeType:
		err = s.takeRoutes(in.GetResources())
	case clusterType:
		var added bool
		if added, err = s.takeClusters(in.GetResources()); added {
			delete(s.asked, endpointType) // so that they are asked for again
		}
	case endpointType:
		err = s.takeEndpoints(in.GetResources())
	}
	if err != nil {
		err = fmt.Errorf("istiod's answer cannot be read (%w)", err)
		reply.VersionInfo, reply.ErrorDetail = "", status.Convert(err).Proto()
	}
	s.answered = true
	if _, asked := s.asked[kind]; asked {
		s.unreadable[kind] = err
	}
	if _, _, clusters := s.wanted(); len(clusters.names) == 0 { // no answer will come to clear these
		delete(s.unreadable, clusterType)
		delete(s.unreadable, endpointType)
	}
	s.setFailure(&s.failure, cmp.Or(s.unreadable[routeType], s.unreadable[clusterType], s.unreadable[endpointType]))
	s.notify()
	if len(reply.GetResourceNames()) > 0 {
		s.send(reply)
	}
}

func (s *stream) send(request *discoveryv3.DiscoveryRequest) {
	request.Node, s.greeting = s.greeting, nil
	_ = s.ads.Send(request) // the cause of a failure comes from Recv
}
