package istio

import (
	"context"
	"encoding/json"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/policy"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// maxPolicySize leaves room in a control message for the roots and the routes.
const maxPolicySize = tunnel.MaxMessageSize / 2

// AgentConfig returns what a workload's agents must know of the mesh. It is zero until
// the roots and every policy are known, since a partial set could admit too much.
func (i *Istio) AgentConfig(w *discovery.Workload) tunnel.MeshConfig {
	roots := i.Roots()
	if synced, _ := i.catalog.Synced(); !synced || roots == "" || !w.InMesh() {
		return tunnel.MeshConfig{}
	}
	set, _ := i.policyOf(w)
	return tunnel.MeshConfig{
		Identity: i.mesh.Identity(w.Namespace, w.Spec.ServiceAccountName),
		Roots:    roots,
		Ports:    plan.Profile(w, i.cfg.ClusterDomain).Ports,
		Routes:   plan.EntryOf(i.cfg.Mirror, w).Authorities(i.cfg.Mirror.EntryServicesOf(w.Key), i.cfg.ClusterDomain),
		Policy:   set,
		NamedCSR: true,
	}
}

// policyOf returns a workload's policies, or if they are too large to send, one that refuses everyone.
func (i *Istio) policyOf(w *discovery.Workload) (set policy.Set, fits bool) {
	set = i.catalog.Policy(w.Namespace, w.EntryLabels())
	if text, err := json.Marshal(set); err != nil || len(text) > maxPolicySize {
		return policy.Set{Deny: []policy.Policy{{Name: w.Namespace + "/*", Rules: []policy.Rule{{}}}}}, false
	}
	return set, true
}

// Sign answers an agent's request for a certificate. Only the key is the
// agent's to choose: the identity is its workload's, and the life is ours.
func (i *Istio) Sign(ctx context.Context, workload discovery.Key, request tunnel.Sign) tunnel.Certificate {
	refuse := func(reason refusal.Reason, format string, args ...any) tunnel.Certificate {
		return tunnel.Certificate{Refusal: refusal.New(reason, format, args...)}
	}
	w := i.cfg.Mirror.Workload(workload)
	if w == nil || !w.InMesh() {
		return refuse(refusal.Forbidden, "%s takes no mesh callers, so its agents get no certificate: set spec.registration to WorkloadEntry", workload)
	}
	id := i.mesh.Identity(w.Namespace, w.Spec.ServiceAccountName)
	csr, ok := mtls.CheckRequest(request.CSR, id)
	if !ok {
		return refuse(refusal.BadHello, "the certificate request is not one of meshcon-agent's: it must be PEM, and name %s or nobody", id)
	}
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	chain, _, err := i.sign(ctx, id, csr)
	if err != nil {
		return refuse(refusal.NoIdentity, "%v", err)
	}
	if account := accountOf(w); i.identities.get(account).failure != nil {
		i.identities.queue.Add(account) // whatever was wrong has been mended
	}
	return tunnel.Certificate{Chain: chain}
}

// istiodPorts are those of its CA, in plaintext and with TLS.
var istiodPorts = []uint16{15010, 15012}

// Shields reports whether an endpoint of a Service may be istiod's, or another CA's. There, a
// certificate can renew itself for 90 days, so no agent's call may lead there.
func (i *Istio) Shields(service discovery.Key, endpoint netip.AddrPort) bool {
	host, _, _ := net.SplitHostPort(i.cfg.Istiod) // checked at the start
	return slices.Contains(istiodPorts, endpoint.Port()) || endpoint.String() == i.cfg.Istiod ||
		strings.HasPrefix(host+".", service.Name+"."+service.Namespace+".") ||
		service.Namespace == i.cfg.RootNamespace && strings.HasPrefix(service.Name, "istiod")
}
