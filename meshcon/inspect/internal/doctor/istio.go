package doctor

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"istio.io/api/annotation"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/policy"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

func (p *patient) meshCondition() *metav1.Condition {
	if !p.accepted {
		return nil
	}
	return meta.FindStatusCondition(p.Status.Conditions, v1alpha1.ConditionMesh)
}

// checkIdentity comes before the probe, since an instance without a certificate is not ready.
func (d *Doctor) checkIdentity(p *patient) []Finding {
	switch c := p.meshCondition(); {
	case c == nil || p.Spec.ServiceAccountName == "":
		return nil
	case c.Reason == v1alpha1.ReasonNoToken:
		return []Finding{failure("%s", c.Message).fix("create ServiceAccount %s in %s, and list it in the chart's istio.identities", p.Spec.ServiceAccountName, p.Namespace)}
	case c.Reason == v1alpha1.ReasonNoCertificate:
		return []Finding{failure("%s", c.Message).fix("check that istiod runs, and that the chart's istio.istiod is its address")}
	}
	return []Finding{ok("istiod signs certificates for ServiceAccount %s", p.Spec.ServiceAccountName)}
}

// checkIstio reports what else the gateway has found among Istio's objects, and looks for the entry.
func (d *Doctor) checkIstio(ctx context.Context, p *patient, published bool) []Finding {
	var findings []Finding
	switch c := p.meshCondition(); {
	case c == nil || c.Reason == v1alpha1.ReasonNoToken || c.Reason == v1alpha1.ReasonNoCertificate:
	case c.Status == metav1.ConditionTrue && p.Spec.Routing == v1alpha1.RoutingIstio:
		findings = append(findings, ok("Istio's routes are applied in full, for the Services that it has lately called"))
	case c.Reason == v1alpha1.ReasonNoRoutes:
		findings = append(findings, failure("%s: %s", c.Reason, c.Message).fix("check the chart's istio.istiod, and istio.xds if that is another CA"))
	case c.Reason == v1alpha1.ReasonRouteNotApplied:
		findings = append(findings, warning("%s: %s", c.Reason, c.Message).fix("change the object named there, or give the Service a waypoint, which applies all of Istio's rules"))
	case c.Reason == v1alpha1.ReasonSharedEndpoint: // calls work, and a mesh without sidecars is not affected
		findings = append(findings, warning("%s: %s", c.Reason, c.Message).fix("change the object named there, or %s", p.editCommand()))
	case c.Status == metav1.ConditionFalse:
		findings = append(findings, failure("%s: %s", c.Reason, c.Message).fix("change the object named there, or %s", p.editCommand()))
	}
	if !p.InMesh() {
		return findings
	}
	if !published {
		return append(findings, skipped("there is no WorkloadEntry while no endpoint is published"))
	}
	var entry struct{ Spec struct{ Address string } }
	switch err := d.readIstio(ctx, &entry, "networking", p.Namespace, "workloadentries/"+p.Name); {
	case apierrors.IsNotFound(err):
		return append(findings, failure("WorkloadEntry %s does not exist", p.Key).fix("see why the gateway has not made it: %s", d.logsCommand()))
	case err != nil:
		return append(findings, unread("WorkloadEntry "+p.String(), err))
	}
	return append(findings, ok("its WorkloadEntry leads to %s, the Service %s", entry.Spec.Address, discovery.EntryServiceName(p.Key)))
}

// checkPolicy names the AuthorizationPolicies that its agents enforce, and finds one that shuts out everyone.
func (d *Doctor) checkPolicy(ctx context.Context, p *patient) Finding {
	if !p.accepted {
		return skipped("first it must be accepted")
	}
	var set policy.Set
	for _, namespace := range slices.Compact([]string{d.settings.istioRoot(), p.Namespace}) {
		var list struct {
			Items []struct {
				Metadata metav1.ObjectMeta
				Spec     json.RawMessage
			}
		}
		if err := d.readIstio(ctx, &list, "security", namespace, "authorizationpolicies"); err != nil {
			return unread("AuthorizationPolicies in "+namespace, err)
		}
		for _, item := range list.Items {
			dryRun, _ := strconv.ParseBool(item.Metadata.Annotations[annotation.IoIstioDryRun.Name])
			if o := policy.Parse(namespace, item.Metadata.Name, item.Spec); o != nil && !dryRun {
				set.Select(o, p.EntryLabels())
			}
		}
	}
	return judgePolicy(set)
}

func judgePolicy(set policy.Set) Finding {
	for _, deny := range set.Deny {
		if slices.ContainsFunc(deny.Rules, func(r policy.Rule) bool { return len(r.From)+len(r.To)+len(r.When) == 0 }) {
			return failure("AuthorizationPolicy %s denies every caller", deny.Name).fix("narrow its rules or its selector")
		}
	}
	if len(set.Allow) > 0 && !slices.ContainsFunc(set.Allow, func(p policy.Policy) bool { return len(p.Rules) > 0 }) {
		return failure("AuthorizationPolicy %s allows nothing, and no other selects this workload", set.Allow[0].Name).
			fix("add an ALLOW policy whose selector matches spec.labels")
	}
	var applying []string
	for _, p := range slices.Concat(set.Deny, set.Allow) {
		applying = append(applying, p.Name)
	}
	if applying == nil {
		return ok("no AuthorizationPolicy selects it, so any caller with mTLS is admitted")
	}
	return ok("callers must pass %s; the agent logs those who do not", strings.Join(applying, ", "))
}

// readIstio reads JSON, since Istio's types drop the fields of a policy that they do not know.
func (d *Doctor) readIstio(ctx context.Context, into any, group, namespace, path string) error {
	body, err := d.client.Discovery().RESTClient().Get().AbsPath("/apis", group+".istio.io/v1/namespaces", namespace, path).DoRaw(ctx)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, into)
}
