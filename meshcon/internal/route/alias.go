package route

import (
	"cmp"
	"strings"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// MaxAliases bounds a chain of ExternalName Services, and so ends a loop of them.
const MaxAliases = 8

// A chain is where a name leads, through any ExternalName Services.
type chain struct {
	// services are the aliases in turn, and then the target's Service.
	services []discovery.Key
	target   tunnel.ServicePort
	// service is the target's. It is nil if there is none.
	service *discovery.Service
}

// follow goes from a name through its aliases, and judges the call by the Service at the end.
//
// If the call is refused, the refusal is that of the first Service on the way that the
// caller may not call. So it learns where an alias leads only if it may call that alias.
func (r Resolver) follow(caller *discovery.Workload, t tunnel.ServicePort) (chain, *refusal.Error) {
	var c chain
	var first *refusal.Error
	for range MaxAliases + 1 {
		c.services, c.target, c.service = append(c.services, ServiceKey(t)), t, r.Mirror.Service(ServiceKey(t))
		refused := MayCall(caller, t, c.service)
		first = cmp.Or(first, c.explain(refused))
		switch {
		case c.service == nil:
			return c, first
		case c.service.ExternalName != "" && t.Host == "":
		case refused != nil:
			return c, first
		default:
			return c, nil
		}

		next, inCluster := r.AliasTarget(c.service)
		switch {
		case !inCluster && refused != nil:
			return c, first
		case !inCluster:
			return c, outside(c.service)
		case next.Service == "":
			return c, cmp.Or(first, refusal.New(refusal.BadName,
				"Service %s is an ExternalName for %s, which is in the cluster's domain and names no Service: correct it", c.service.Key, c.service.ExternalName))
		}
		t.Host, t.Service, t.Namespace = next.Host, next.Service, next.Namespace
	}
	return c, cmp.Or(first, refusal.New(refusal.BadName,
		"Service %s begins a loop of ExternalNames, or a chain of more than %d: point it at a Service with endpoints", c.services[0], MaxAliases))
}

// explain adds to a refusal, which may be nil, how the name that was called led to it.
func (c chain) explain(refused *refusal.Error) *refusal.Error {
	if refused == nil || len(c.services) == 1 {
		return refused
	}
	return refusal.New(refused.Reason, "Service %s is an ExternalName that leads to %s, and %s", c.services[0], ServiceKey(c.target), refused.Message)
}

// AliasTarget reads the name in an ExternalName Service. The target has no port, and
// is zero if the name is outside the cluster, or is inside and is not that of a Service.
//
// DNS takes an alias's target as a full name, with no search path. So db.shop is a public name here.
func (r Resolver) AliasTarget(alias *discovery.Service) (target tunnel.ServicePort, inCluster bool) {
	name := alias.ExternalName
	if !strings.HasSuffix(name, ".svc") && !strings.HasSuffix(name, ".svc."+r.ClusterDomain) {
		return tunnel.ServicePort{}, strings.HasSuffix(name, "."+r.ClusterDomain)
	}
	target, refused := tunnel.Target{Name: name}.Service("", r.ClusterDomain)
	if refused != nil || target.Namespace == "" {
		return tunnel.ServicePort{}, true
	}
	return target, true
}

func outside(alias *discovery.Service) *refusal.Error {
	refused := refusal.New(refusal.Forbidden,
		"Service %s is an ExternalName for %s, which is outside the cluster, where the gateway does not dial: call that name directly", alias.Key, alias.ExternalName)
	refused.ExternalName = alias.ExternalName
	return refused
}
