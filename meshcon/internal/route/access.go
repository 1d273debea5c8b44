package route

import (
	"slices"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// OpenToAll reports whether a workload takes callers of any origin.
func OpenToAll(w *discovery.Workload) bool {
	return w.Spec.AllowFrom == nil || slices.Contains(w.Spec.AllowFrom, discovery.Wildcard)
}

// Origin is where a connection to a workload comes from. The zero value is a
// source that is not known to be in the cluster.
type Origin struct {
	Namespace string
	// Forwarded connections come from another replica, which has judged them.
	Forwarded bool
}

// MayReach decides whether a connection may reach a declared port of a workload.
func MayReach(m *discovery.Mirror, workload discovery.Key, port tunnel.Port, from Origin) *refusal.Error {
	w := m.Workload(workload)
	if w == nil {
		return refusal.New(refusal.NoService, "RemoteWorkload %s no longer exists", workload)
	}
	binding, problem := plan.Bind(w, m.Service(w.Service()))
	switch {
	case problem != nil:
		return refusal.New(refusal.Forbidden, "%s is not accepted: %s", workload, problem.Message)
	case !binding.Serves(port) && binding.ByEntry:
		return refusal.New(refusal.NoPort, "%s now takes only mesh callers, on its declared ports: call it with mTLS", workload)
	case !binding.Serves(port):
		return refusal.New(refusal.NoPort, "%s no longer has a port %q on its Service", workload, port)
	case from.Forwarded || OpenToAll(w) || slices.Contains(w.Spec.AllowFrom, from.Namespace):
		return nil
	case from.Namespace == "":
		return refuseUnknown(m, w)
	}
	return refusal.New(refusal.Forbidden, "%s does not take calls from namespace %s: add it to spec.allowFrom", w.Declared(), from.Namespace)
}

func refuseUnknown(m *discovery.Mirror, w *discovery.Workload) *refusal.Error {
	fix := `keep pods' addresses from being translated, or set spec.allowFrom to ["*"]`
	if i := slices.IndexFunc(w.Spec.AllowFrom, m.AwaitsAddress); i >= 0 {
		fix = "if it is the Pod in namespace " + w.Spec.AllowFrom[i] + " whose status has no address yet, have it retry, or shorten its postStart hook"
	}
	return refusal.New(refusal.Forbidden, "%s does not take this caller, whose address is no known Pod's: %s", w.Declared(), fix)
}

// MayComeBy decides whether a connection may reach a workload at a port that was published
// for this Service. After a workload has moved to another Service, the old one's callers are
// served only while it still consents, whether or not its slices could be deleted.
func MayComeBy(m *discovery.Mirror, workload, service discovery.Key) *refusal.Error {
	w := m.Workload(workload)
	if w == nil || service.Name == "" || service == w.Service() {
		return nil // [MayReach] judges these
	}
	if svc := m.Service(service); svc != nil {
		if _, problem := plan.Bind(w, svc); problem == nil {
			return nil
		}
	}
	return refusal.New(refusal.Forbidden, "%s no longer backs Service %s: call Service %s", workload, service, w.Service())
}

// MayExpose decides whether a Service, which may be nil, is served on the shared ports.
// The answer does not tell a stranger whether it exists.
func MayExpose(key discovery.Key, svc *discovery.Service) *refusal.Error {
	if svc == nil || svc.Consent.Expose != "true" {
		return refusal.New(refusal.NoService, `no Service %s is exposed: check the name, and give it the annotation %s: "true"`, key, v1alpha1.AnnotationExpose)
	}
	return nil
}
