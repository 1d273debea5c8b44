package router

import (
	"net/netip"
	"slices"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// A topic is something that a rule's verdict depends on.
type topic struct {
	// key is that of a workload or a Service.
	key discovery.Key
	// backends stands for its endpoints and instances, which change far more often than the object itself.
	backends bool
	// podAt, set alone, stands for which Pod has this address.
	podAt netip.Addr
}

// specs returns the topics for workloads and Services themselves.
func specs(keys ...discovery.Key) (topics []topic) {
	for _, key := range keys {
		topics = append(topics, topic{key: key})
	}
	return topics
}

// backendsOf returns the topics for what stands behind workloads and Services.
func backendsOf(keys ...discovery.Key) (topics []topic) {
	for _, key := range keys {
		topics = append(topics, topic{key: key, backends: true})
	}
	return topics
}

// A rule must hold for as long as a call is open. Its result can change only when one of the topics that it reads does.
type rule struct {
	reads []topic
	check func() error
}

// require adds a rule to a call, and returns its verdict. The rule is added
// first, so that a change just after the verdict is not missed.
func (r *Router) require(c *call, verdict func() *refusal.Error, reads []topic) *refusal.Error {
	r.addRule(c, &rule{reads: reads, check: func() error {
		if refused := verdict(); refused != nil {
			return refused
		}
		return nil
	}})
	return verdict()
}

func (r *Router) addRule(c *call, added *rule) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c.rules = append(c.rules, added)
	for _, read := range added.reads {
		if r.byTopic[read] == nil {
			r.byTopic[read] = map[*call]struct{}{}
		}
		r.byTopic[read][c] = struct{}{}
	}
}

// review resets the calls for which a change has broken a rule.
func (r *Router) review(changed topic) {
	type check struct {
		*call
		*rule
	}
	var checks []check
	r.mu.Lock()
	for c := range r.byTopic[changed] {
		for _, rule := range c.rules {
			if slices.Contains(rule.reads, changed) {
				checks = append(checks, check{c, rule})
			}
		}
	}
	r.mu.Unlock()
	for _, c := range checks {
		if err := c.check(); err != nil {
			c.cancel(err)
		}
	}
}

// requireReach checks a workload's spec.allowFrom now, and again whenever the workload or its Service changes.
func (r *Router) requireReach(c *call, workload discovery.Key, port tunnel.Port) *refusal.Error {
	origin, source, path := c.origin, c.Source.Addr(), c.Path
	return r.require(c, func() *refusal.Error {
		from := origin
		if from == (route.Origin{}) {
			from, _ = r.originOf(source, path) // the mirror may have learnt of it since
		}
		return route.MayReach(r.Mirror, workload, port, from)
	}, specs(workload))
}

// requireAccount lets a call with mTLS last only while its caller has the identity that it showed.
func (r *Router) requireAccount(c *call, caller *discovery.Workload) *refusal.Error {
	workload, account := caller.Key, caller.Spec.ServiceAccountName
	return r.require(c, func() *refusal.Error {
		if w := r.Mirror.Workload(workload); w != nil && w.Spec.ServiceAccountName != account {
			return refusal.New(refusal.Forbidden, "%s no longer has the identity of ServiceAccount %s", workload, account)
		}
		return nil
	}, specs(workload))
}
