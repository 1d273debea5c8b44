package httproute

import (
	"context"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/rules"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/xds"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/quota"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
)

// A caller is all that is kept for one workload. None of it is shared with another.
type caller struct {
	*Proxy
	key    discovery.Key
	holder quota.Holder
	routes *xds.Client
	pool   *pool
	series *series

	// ctx ends with the caller.
	ctx    context.Context
	cancel context.CancelFunc

	conns map[*conn]struct{} // guarded by the proxy's lock

	targetsMu sync.Mutex
	targets   map[rules.Cluster]*target

	// news is set when istiod has sent something since the last look for problems.
	news atomic.Bool
	// Only the sweep uses these.
	spec     *discovery.Workload
	looked   time.Time
	reported problems
	// strangers are the endpoints that only istiod had at the last look for problems, and suspects those at the look before.
	strangers, suspects map[netip.Addr]bool
}

// newCaller needs the proxy's lock.
func newCaller(p *Proxy, w *discovery.Workload) *caller {
	c := &caller{Proxy: p, key: w.Key, holder: quota.Holder{Owner: w.Key}, spec: w, conns: map[*conn]struct{}{}, targets: map[rules.Cluster]*target{}}
	c.ctx, c.cancel = context.WithCancel(p.life)
	c.routes = xds.New(p.cfg.Mesh, p.nodeOf(w), func() { c.news.Store(true) })
	c.pool = newPool(c.ctx, c.dial)
	c.series = p.metrics.newSeries(p.sourceOf(w))
	if p.life.Err() == nil {
		p.running.Go(func() { c.routes.Run(c.ctx) })
	}
	return c
}

func (p *Proxy) nodeOf(w *discovery.Workload) xds.Node {
	return xds.Node{
		Workload: w.Key, ServiceAccount: w.Spec.ServiceAccountName, Labels: w.EntryLabels(),
		Replica: p.cfg.Replica, ClusterID: p.cfg.ClusterID, ClusterDomain: p.cfg.Mesh.Mesh().ClusterDomain,
	}
}

func (c *caller) sweep(retired bool) {
	w := c.cfg.Mirror.Workload(c.key)
	if w != nil && !w.SameSpec(c.spec) {
		if w.UID != c.spec.UID {
			c.reported = nil // status began afresh
		}
		c.spec = w
		c.routes.SetNode(c.nodeOf(w))
		c.series.setSource(c.sourceOf(w))
		c.news.Store(true)
	}
	if retired {
		c.pool.closeIdle(0)
	} else {
		c.pool.closeIdle(backendIdle)
	}
	if w != nil && (c.news.Swap(false) || time.Since(c.looked) >= problemsInterval) {
		c.looked = time.Now()
		c.routes.EndIdle()
		c.series.endIdle(seriesIdle)
		c.report(c.findProblems(w))
		c.targetsMu.Lock()
		clear(c.targets) // or those that no route leads to any more would stay
		c.targetsMu.Unlock()
	}
}

// close is for a caller that has no connection left.
func (c *caller) close() {
	c.cancel()
	c.pool.closeIdle(0)
	c.series.close()
	c.report(nil)
}
