package connect

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// A right is one kind of request.
type right struct {
	verb                               string
	group, resource, subresource, name string
}

func (r right) String() string {
	resource := schema.GroupResource{Group: r.group, Resource: r.resource}.String()
	if r.subresource != "" {
		resource += "/" + r.subresource
	}
	return r.verb + " " + resource
}

// A grant is a role, bound in a namespace, and those of its rights that a run uses.
type grant struct {
	namespace string
	kind      string // role or clusterrole, as kubectl's flag has it
	role      string
	rights    []right
	otherwise string // a way to do without it
}

// grants lists all that this run needs, so that one message can name all that is missing.
func (s *Session) grants() (grants []grant) {
	home, namespace := s.opts.GatewayNamespace, s.opts.Workload.Namespace
	if s.needsEnv() {
		grants = append(grants, grant{
			namespace: home, kind: "role", role: "mesh-env-reader", rights: []right{{verb: "get", resource: "configmaps", name: meshEnvName}},
			otherwise: "If the gateway is not installed in " + home + ", give --gateway-namespace instead.",
		})
	}
	workloads := func(verb, name string) right {
		return right{verb: verb, group: v1alpha1.SchemeGroupVersion.Group, resource: "remoteworkloads", name: name}
	}
	name := s.opts.Workload.Name
	token := right{verb: "create", resource: "serviceaccounts", subresource: "token", name: s.account}
	if s.temporary != nil {
		grants = append(grants,
			grant{namespace: namespace, kind: "clusterrole", role: "meshcon:" + home + ":edit", rights: []right{
				workloads("create", ""), workloads("get", name), workloads("delete", name),
			}},
			grant{namespace: namespace, kind: "clusterrole", role: "edit", rights: []right{
				{verb: "create", resource: "serviceaccounts"}, {verb: "get", resource: "serviceaccounts", name: name}, token,
			}})
	} else if s.opts.Agent.Token == nil {
		// The chart folds the right to read workloads into edit.
		grants = append(grants, grant{namespace: namespace, kind: "clusterrole", role: "edit", rights: []right{workloads("get", name), token}})
	}
	if s.forwards {
		grants = append(grants, portForwardGrant(home))
	}
	return grants
}

func portForwardGrant(home string) grant {
	return grant{
		namespace: home, kind: "role", role: "meshcon-port-forward",
		rights: []right{
			{verb: "list", group: "discovery.k8s.io", resource: "endpointslices"},
			{verb: "create", resource: "pods", subresource: "portforward"},
		},
		otherwise: "That role is for a port-forward to the gateway. If you have its address, give --gateway instead.",
	}
}

// checkPortForward asks ahead, since the agent would retry a forbidden dial until its time was up.
func (s *Session) checkPortForward(ctx context.Context) error {
	return s.api.checkGrants(ctx, []grant{portForwardGrant(s.opts.GatewayNamespace)})
}

// explain adds the fix to a failure of a request. A quota or a webhook can forbid one too, and its message is kept.
func (s *Session) explain(ctx context.Context, err error) error {
	_, unreachable := errors.AsType[*url.Error](err)
	switch {
	case apierrors.IsForbidden(err):
		if missing := s.api.checkGrants(ctx, s.grants()); missing != nil {
			return missing
		}
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("%w: the API server does not accept the kubeconfig's credentials: sign in again", err)
	case unreachable:
		return fmt.Errorf("%w: check that the API server can be reached, and --kubeconfig and --context", err)
	}
	return err
}

// checkGrants returns an error that names each right that the user lacks, and the command that grants it.
func (a *api) checkGrants(ctx context.Context, grants []grant) error {
	denied := make([][]string, len(grants))
	var wg sync.WaitGroup
	for i, g := range grants {
		denied[i] = make([]string, len(g.rights))
		for j, r := range g.rights {
			wg.Go(func() {
				if a.denies(ctx, g.namespace, r) {
					denied[i][j] = r.String()
				}
			})
		}
	}
	wg.Wait()

	var missing []string
	user := sync.OnceValue(func() string { return a.userName(ctx) })
	for i, g := range grants {
		if rights := slices.DeleteFunc(denied[i], func(r string) bool { return r == "" }); len(rights) > 0 {
			missing = append(missing, strings.TrimSpace(fmt.Sprintf("you may not %s in the namespace %s. An admin can grant that with:\n  %s\n%s",
				strings.Join(rights, " or "), g.namespace, g.command(user()), g.otherwise)))
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return errors.New(strings.Join(missing, "\nAlso, "))
}

// denies is false if the API server does not say, since the request itself will tell.
func (a *api) denies(ctx context.Context, namespace string, r right) bool {
	review, err := a.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
			Namespace: namespace, Verb: r.verb, Group: r.group, Resource: r.resource, Subresource: r.subresource, Name: r.name,
		}},
	}, metav1.CreateOptions{})
	return err == nil && !review.Status.Allowed
}

// userName returns the name by which RBAC knows the user, or a placeholder for it.
func (a *api) userName(ctx context.Context) string {
	review, err := a.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return "YOUR_USER_NAME"
	}
	return review.Status.UserInfo.Username
}

// command returns the shell command that gives the grant to a user. The binding
// is named for both, so that it does not clash with the one for a colleague.
func (g grant) command(user string) string {
	binding := g.role + ":" + strings.NewReplacer("/", "-", "%", "-").Replace(user) // a name may hold all other characters
	return fmt.Sprintf("kubectl -n %s create rolebinding %s --%s %s --user %s", g.namespace, shellQuote(binding), g.kind, g.role, shellQuote(user))
}

var plainWord = regexp.MustCompile(`^[\w@:.+/-]+$`)

func shellQuote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
