package istio

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	networkingapi "istio.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

const (
	// maxProblems bounds those that one condition lists.
	maxProblems   = 5
	callsInterval = 10 * time.Second
)

type problems []plan.Problem

func (p *problems) add(reason, format string, args ...any) {
	problem := plan.Problem{Reason: reason, Message: fmt.Sprintf(format, args...)}
	if len(*p) < maxProblems && !slices.Contains(*p, problem) {
		*p = append(*p, problem)
	}
}

func (i *Istio) hasCondition(w *discovery.Workload) bool {
	return meta.FindStatusCondition(w.Status.Conditions, v1alpha1.ConditionMesh) != nil
}

// describe works out a workload's Mesh condition. One that has no identity and no problem gets none.
func (i *Istio) describe(w *discovery.Workload, seen *plan.Observed) {
	var found problems
	account := accountOf(w)
	if account.Name == "" {
		i.checkCalls(w, &found)
	} else if have := i.identities.get(account); have.failure != nil {
		i.checkIdentity(have, &found)
	} else if have.credential == nil {
		// The first attempt is under way. Until it ends, the last verdict stands.
		seen.Mesh = meta.FindStatusCondition(w.Status.Conditions, v1alpha1.ConditionMesh)
		return
	}
	if w.InMesh() {
		i.checkEntry(w, &found)
	} else {
		i.checkPlainPorts(w, seen.Binding, &found)
	}

	switch {
	case len(found) > 0:
		messages := make([]string, len(found))
		for n, p := range found {
			messages[n] = safetext.Printable(p.Message, 1024)
		}
		seen.Mesh = &metav1.Condition{Type: v1alpha1.ConditionMesh, Status: metav1.ConditionFalse, Reason: found[0].Reason, Message: strings.Join(messages, "; ")}
	case account.Name != "":
		seen.Mesh = &metav1.Condition{
			Type: v1alpha1.ConditionMesh, Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonMember,
			Message: "its identity is " + i.mesh.Identity(account.Namespace, account.Name).String(),
		}
	}
}

func (i *Istio) checkIdentity(have identity, found *problems) {
	reason := v1alpha1.ReasonNoCertificate
	if _, refused := errors.AsType[tokenError](have.failure); refused {
		reason = v1alpha1.ReasonNoToken
	}
	if have.credential != nil {
		found.add(reason, "its certificate cannot be renewed, and the last one ends at %s: %v", have.credential.Expires.UTC().Format(time.RFC3339), have.failure)
	} else {
		found.add(reason, "%v", have.failure)
	}
}

// checkEntry finds what keeps mesh callers from a workload in the mesh.
func (i *Istio) checkEntry(w *discovery.Workload, found *problems) {
	entry, entryLabels := plan.EntryOf(i.cfg.Mirror, w), w.EntryLabels()
	for _, p := range w.Spec.Ports {
		if name := i.catalog.MTLSDisabledBy(w.Namespace, entryLabels, uint16(p.Port)); name != "" {
			found.add(v1alpha1.ReasonMTLSDisabled,
				"PeerAuthentication %s disables mTLS, so sidecars send plaintext, which is refused: make it PERMISSIVE or STRICT, or use registration EndpointSlice", name)
		}
	}
	for _, r := range entry.Routes {
		if name := i.catalog.ForcedTLS(r.Service.Key, r.From.Port, entryLabels, networkingapi.ClientTLSSettings_DISABLE,
			networkingapi.ClientTLSSettings_SIMPLE, networkingapi.ClientTLSSettings_MUTUAL); name != "" {
			found.add(v1alpha1.ReasonMTLSDisabled,
				"DestinationRule %s disables Istio's mTLS for Service %s, so its callers are refused: remove its tls settings, or use registration EndpointSlice", name, r.Service.Key)
		}
		i.checkUpgrade(r.Service, r.From, entryLabels, found)
	}
	set, fits := i.policyOf(w)
	if !fits {
		found.add(v1alpha1.ReasonPolicyTooLarge, "its AuthorizationPolicies exceed %d KiB, so every caller is refused: attach them to a waypoint, with targetRefs", maxPolicySize>>10)
	}
	for _, name := range set.Unjudged() {
		found.add(v1alpha1.ReasonPolicyNeedsL7,
			"AuthorizationPolicy %s cannot be judged at L4, so it fails closed: attach it to a waypoint, with targetRefs", name)
	}
	if svc := i.cfg.Mirror.Service(w.Service()); w.Spec.InstanceServices && svc != nil && !slices.Contains([]string{"", "none"}, svc.Waypoint.Use.Name) {
		found.add(v1alpha1.ReasonPolicyNeedsL7,
			"its machines' own Services bypass the waypoint of Service %s, and that one's policies: label the namespace in its place, and name them in targetRefs too", svc.Key)
	}
	for _, mismatch := range entry.Mismatches {
		found.add(v1alpha1.ReasonPortMismatch, "%s", mismatch)
	}
}

// checkUpgrade finds callers that send HTTP/2 to an app of HTTP/1.1, and count on its sidecar to convert that.
func (i *Istio) checkUpgrade(svc *discovery.Service, p discovery.ServicePort, workload labels.Set, found *problems) {
	if protocol := route.ProtocolOf(p); protocol != route.HTTP1 && protocol != route.Unnamed {
		return
	}
	if name := i.catalog.UpgradesToH2(svc.Key, p.Port, workload); name != "" {
		found.add(v1alpha1.ReasonH2Upgrade,
			"DestinationRule %s makes sidecars call port %d of Service %s in HTTP/2, which reaches the app as it is: set its h2UpgradePolicy to DO_NOT_UPGRADE, or name the port http2 if the app speaks that",
			name, p.Port, svc.Key)
	}
}

// checkPlainPorts finds what keeps sidecars from a workload that is published in plaintext.
func (i *Istio) checkPlainPorts(w *discovery.Workload, b plan.Binding, found *problems) {
	svc := i.cfg.Mirror.Service(w.Service())
	if svc == nil {
		return
	}
	var sharers []string
	for _, p := range svc.Ports {
		if _, served := b.Declared(p.Name); !served || !p.IsTCP() {
			continue
		}
		if name := i.catalog.ForcedTLS(svc.Key, p.Port, nil, networkingapi.ClientTLSSettings_ISTIO_MUTUAL); name != "" {
			found.add(v1alpha1.ReasonMTLSMismatch,
				"DestinationRule %s makes sidecars call Service %s with mTLS, but registration EndpointSlice takes plaintext: use registration WorkloadEntry, or remove ISTIO_MUTUAL", name, svc.Key)
		}
		i.checkUpgrade(svc, p, nil, found)
		for _, other := range route.Remotes(i.cfg.Mirror, svc, p) {
			if other.Workload.Key != w.Key {
				sharers = append(sharers, other.Workload.Name)
			}
		}
	}
	if len(sharers) > 0 {
		// Their slices differ only in the port, which Istio does not compare.
		found.add(v1alpha1.ReasonSharedEndpoint,
			"it shares Service %s with RemoteWorkload %s, and sidecars get only one of them from each replica: use registration WorkloadEntry, or a Service for each",
			svc.Key, slices.Min(sharers))
	}
}

// checkCalls finds the Services that a workload with no identity names, and cannot call.
func (i *Istio) checkCalls(w *discovery.Workload, found *problems) {
	for _, service := range i.mesh.Uncallable(i.cfg.Mirror, w) {
		found.add(v1alpha1.ReasonMTLSMismatch, "Service %s is called with mTLS, and this workload has no Istio identity: set spec.serviceAccountName", service)
	}
}

// recheckCalls has checkCalls run now and then. Its verdict depends on Pods all
// over the cluster, which change too often to follow.
func (i *Istio) recheckCalls(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) {
		for _, w := range i.cfg.Mirror.Workloads() {
			if w.Spec.ServiceAccountName == "" && len(w.Spec.Egress) > 0 {
				i.changed(w.Key)
			}
		}
	}, callsInterval)
}
