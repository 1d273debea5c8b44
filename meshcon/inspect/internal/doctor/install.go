package doctor

import (
	"context"
	"fmt"
	"path"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

const gatewaySelector = "app.kubernetes.io/name=meshcon,app.kubernetes.io/component=gateway"

// CheckInstall checks the gateway itself.
func (d *Doctor) CheckInstall(ctx context.Context) {
	subject := "Gateway in namespace " + d.home
	d.record(subject, "crd", d.checkCRD(ctx))
	d.record(subject, "pods", d.checkDeployment(ctx)...)
	d.record(subject, "rights", d.checkRights(ctx))
	running := d.record(subject, "replicas", d.checkReplicas(ctx)...)
	d.checkMeshEnv(ctx, subject, running)
}

func (d *Doctor) checkCRD(ctx context.Context) Finding {
	version := v1alpha1.SchemeGroupVersion.String()
	switch _, err := d.client.RemoteWorkloads(d.home).List(ctx, metav1.ListOptions{Limit: 1}); {
	case apierrors.IsNotFound(err):
		return failure("the cluster does not serve RemoteWorkloads of %s", version).fix("kubectl apply --server-side -f manifests/crds")
	case err != nil:
		return unread("RemoteWorkloads in "+d.home, err)
	}
	if _, err := d.client.RemoteInstances(d.home).List(ctx, metav1.ListOptions{Limit: 1}); apierrors.IsNotFound(err) {
		return warning("the cluster does not serve RemoteInstances of %s, so no machine can enrol", version).fix("%s", discovery.ApplyCRDs)
	}
	return ok("RemoteWorkloads of %s are served", version)
}

// checkRights asks for one right of each role that the chart binds.
func (d *Doctor) checkRights(ctx context.Context) Finding {
	if d.settings == nil {
		return skipped("without the Deployment, its ServiceAccount is not known")
	}
	needs := []authorizationv1.ResourceAttributes{
		{Verb: "create", Group: "authentication.k8s.io", Resource: "tokenreviews"},
		{Verb: "create", Group: "coordination.k8s.io", Resource: "leases", Namespace: d.home},
	}
	namespaces := d.settings.namespaces
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	openShift := d.onOpenShift(ctx)
	var forMachines []authorizationv1.ResourceAttributes // roles from before RemoteInstances lack these
	for _, namespace := range namespaces {
		forMachines = append(forMachines,
			authorizationv1.ResourceAttributes{Verb: "patch", Group: v1alpha1.SchemeGroupVersion.Group, Resource: "remoteinstances", Namespace: namespace})
		needs = append(needs,
			authorizationv1.ResourceAttributes{Verb: "watch", Group: v1alpha1.SchemeGroupVersion.Group, Resource: "remoteworkloads", Namespace: namespace},
			authorizationv1.ResourceAttributes{Verb: "patch", Group: "discovery.k8s.io", Resource: "endpointslices", Namespace: namespace})
		if openShift { // it admits a slice with a Pod's address only from those who have this
			needs = append(needs, authorizationv1.ResourceAttributes{
				Verb: "create", Group: "discovery.k8s.io", Resource: "endpointslices", Subresource: "restricted", Namespace: namespace,
			})
		}
	}
	lacking, err := d.lacking(ctx, needs)
	if err != nil {
		return unread("the rights of others", err)
	}
	const fix = "apply the chart or the base again, to restore its roles and their bindings"
	if lacking != "" {
		return failure("ServiceAccount %s may not %s", d.settings.serviceAccount, lacking).fix(fix)
	}
	if lacking, err = d.lacking(ctx, forMachines); err != nil {
		return unread("the rights of others", err)
	} else if lacking != "" {
		return warning("ServiceAccount %s may not %s, so no machine can enrol", d.settings.serviceAccount, lacking).fix(fix)
	}
	return ok("the roles of ServiceAccount %s are bound", d.settings.serviceAccount)
}

// lacking lists, for a message, the rights that the gateway needs and does not have.
func (d *Doctor) lacking(ctx context.Context, needs []authorizationv1.ResourceAttributes) (string, error) {
	var lacking []string
	for _, need := range needs {
		review, err := d.client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{
				User:               fmt.Sprintf("system:serviceaccount:%s:%s", d.home, d.settings.serviceAccount),
				Groups:             []string{"system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + d.home},
				ResourceAttributes: &need,
			},
		}, metav1.CreateOptions{})
		if err != nil {
			return "", err
		}
		if !review.Status.Allowed {
			lacking = append(lacking, strings.TrimSuffix(need.Verb+" "+path.Join(need.Resource, need.Subresource)+" in "+need.Namespace, " in "))
		}
	}
	return strings.Join(lacking, ", nor "), nil
}

// onOpenShift goes by an API group that only OpenShift serves.
func (d *Doctor) onOpenShift(ctx context.Context) bool {
	return d.client.Discovery().RESTClient().Get().AbsPath("/apis/security.openshift.io").Do(ctx).Error() == nil
}
