// Package xds asks istiod for one workload's routes, and for the endpoints that they lead to.
//
// It speaks ADS as a proxyless gRPC client does, to which istiod sends the routes of single Services.
// What it was last sent stays in force while istiod is away.
package xds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/rules"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/once"
	"github.com/meshcon/meshcon/meshcon/internal/wake"
)

const (
	// MaxSubscriptions bounds the Service ports whose routes are followed. One more replaces the least recently used.
	MaxSubscriptions = 256
	// maxClusters bounds the destinations of those routes.
	maxClusters = 2048
	// idleLimit is how long routes are followed after their last use.
	idleLimit = 10 * time.Minute
	// clusterGrace is how long a cluster is followed when no route leads there, for the requests that were matched earlier.
	clusterGrace = time.Minute
	// answerWait is how long a request is held for istiod's first answer.
	answerWait = 5 * time.Second
)

// Istiod is where routes come from.
type Istiod interface {
	// DialXDS prepares a connection on which a ServiceAccount proves who it is.
	DialXDS(ctx context.Context, account discovery.Key) (*grpc.ClientConn, error)
}

// A Client is safe for concurrent use.
type Client struct {
	istiod Istiod
	// changed is told when an answer of this client's may have, and must not block.
	changed func()
	nudge   chan struct{} // to the stream, when the node or the subscriptions have changed
	arrived wake.Signal

	mu            sync.Mutex
	node          Node
	subscriptions map[rules.Cluster]*subscription
	clusters      map[rules.Cluster]*cluster
	// These count the changes to the two sets. A name that was dropped and taken up again must be asked for again.
	routeChanges, clusterChanges int
	// failure is why the last attempt at a stream got no answer, or why an answer cannot be read.
	failure error
	// unsteady is why streams end soon after their first answer. A request still waits for the next one.
	unsteady error
}

type subscription struct {
	table *rules.Table // nil until istiod has answered
	used  time.Time
}

type cluster struct {
	wanted time.Time // when that was last so
	// defined is whether istiod's last list of clusters had it.
	defined   bool
	unapplied []string
	endpoints *Endpoints // nil until istiod has answered
}

// Endpoints are those of a cluster, by istiod's account. They never change.
type Endpoints struct {
	// Missing means that istiod has no such cluster, as when no DestinationRule defines the subset.
	Missing   bool
	Workloads map[netip.AddrPort]Workload
	// Unapplied names the cluster's fields that have no effect here.
	Unapplied []string
}

// A Workload is what Istio's metrics call the owner of an endpoint.
type Workload struct{ Name, Namespace, Service, Revision, Cluster string }

// New returns a client that contacts istiod only while it runs and has subscriptions.
func New(istiod Istiod, node Node, changed func()) *Client {
	return &Client{
		istiod: istiod, node: node, changed: changed, nudge: make(chan struct{}, 1),
		subscriptions: map[rules.Cluster]*subscription{}, clusters: map[rules.Cluster]*cluster{},
	}
}

// SetNode changes who asks. The routes stay until istiod has sent the new node's.
func (c *Client) SetNode(node Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.node.equal(node) {
		c.node = node
		wake.Nudge(c.nudge)
	}
}

// Follow subscribes to a Service port's routes, or renews that, and returns them if they have come.
func (c *Client) Follow(dialled rules.Cluster) *rules.Table {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.subscriptions[dialled]
	if s == nil {
		if len(c.subscriptions) >= MaxSubscriptions {
			delete(c.subscriptions, slices.MinFunc(slices.Collect(maps.Keys(c.subscriptions)), func(a, b rules.Cluster) int {
				return c.subscriptions[a].used.Compare(c.subscriptions[b].used)
			}))
		}
		s = &subscription{}
		c.subscriptions[dialled] = s
		c.routeChanges++
		wake.Nudge(c.nudge)
	}
	s.used = time.Now()
	return s.table
}

// Routes is Follow, with a wait for the first answer.
func (c *Client) Routes(ctx context.Context, dialled rules.Cluster) (*rules.Table, error) {
	return await(ctx, c, func() *rules.Table { return c.Follow(dialled) })
}

// Known returns the endpoints of a cluster that a route leads to, if they have come.
func (c *Client) Known(name rules.Cluster) *Endpoints {
	c.mu.Lock()
	defer c.mu.Unlock()
	if have := c.clusters[name]; have != nil {
		return have.endpoints
	}
	return nil
}

// Endpoints is Known, with a wait for the first answer.
func (c *Client) Endpoints(ctx context.Context, name rules.Cluster) (*Endpoints, error) {
	c.mu.Lock()
	have := c.clusters[name]
	if have == nil {
		have = c.followCluster(name)
	}
	c.mu.Unlock()
	if have == nil {
		return nil, fmt.Errorf("it is beyond the %d destinations that are followed for a workload", maxClusters)
	}
	return await(ctx, c, func() *Endpoints { return c.Known(name) })
}

// await does not wait while istiod is known to be away.
func await[T any](ctx context.Context, c *Client, get func() *T) (got *T, err error) {
	if got = get(); got != nil {
		return got, nil
	}
	ctx, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	c.arrived.Await(ctx, func() bool {
		got = get()
		c.mu.Lock()
		defer c.mu.Unlock()
		err = c.failure
		return got != nil || err != nil
	})
	if got != nil {
		return got, nil
	}
	return nil, cmp.Or(err, c.Failure(), errors.New("istiod has not answered yet"))
}

// Failure says why istiod cannot be asked, or returns nil.
func (c *Client) Failure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return cmp.Or(c.failure, c.unsteady)
}

// setFailure sets c.failure or c.unsteady. It keeps the first error of each kind, so that status does not change at each retry.
func (c *Client) setFailure(field *error, err error) {
	c.mu.Lock()
	news := !once.SameCause(err, *field)
	if news {
		*field = err
	}
	c.mu.Unlock()
	if news {
		c.notify()
	}
}

func (c *Client) notify() {
	c.changed()
	c.arrived.Notify()
}

// Tables returns the routes of each subscription. They are nil until they have come.
func (c *Client) Tables() map[rules.Cluster]*rules.Table {
	c.mu.Lock()
	defer c.mu.Unlock()
	tables := make(map[rules.Cluster]*rules.Table, len(c.subscriptions))
	for dialled, s := range c.subscriptions {
		tables[dialled] = s.table
	}
	return tables
}

// EndIdle ends the subscriptions that are not used. While istiod is away it keeps their routes, which could not be had again.
func (c *Client) EndIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := len(c.subscriptions)
	maps.DeleteFunc(c.subscriptions, func(_ rules.Cluster, s *subscription) bool {
		return time.Since(s.used) > idleLimit && (c.failure == nil || s.table == nil)
	})
	if len(c.subscriptions) < before {
		c.routeChanges++
		wake.Nudge(c.nudge)
	}

	c.followClusters()
	for name, have := range c.clusters {
		if time.Since(have.wanted) > clusterGrace {
			delete(c.clusters, name)
			c.clusterChanges++
			wake.Nudge(c.nudge)
		}
	}
}

// followClusters follows all that the routes lead to. It needs the lock.
func (c *Client) followClusters() {
	for _, s := range c.subscriptions {
		if s.table != nil {
			for name := range s.table.Clusters {
				c.followCluster(name)
			}
		}
	}
}

// followCluster returns nil if there is no room. It needs the lock.
func (c *Client) followCluster(name rules.Cluster) *cluster {
	if c.clusters[name] == nil {
		if len(c.clusters) >= maxClusters {
			return nil
		}
		c.clusters[name] = &cluster{}
		c.clusterChanges++
		wake.Nudge(c.nudge)
	}
	c.clusters[name].wanted = time.Now()
	return c.clusters[name]
}
