package istio

import (
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/mesh"
)

// Each rule marks its requests, so that two which lead to one backend are told apart.
var comparedRules = []string{
	`match: [{uri: {exact: /exact}}], ` + to("v2"),
	`match: [{uri: {prefix: /Case}, ignoreUriCase: true}], rewrite: {uri: /folded}, ` + to("v2"),
	`match: [{uri: {regex: "/items/[0-9]+"}}], rewrite: {uri: /item}, ` + to("v2"),
	`match: [{uri: {prefix: /old/}}], rewrite: {uri: /, authority: new.example.com}, ` + to("v2"),
	`match: [{uri: {prefix: /swap}}], rewrite: {uriRegexRewrite: {match: "/([a-z]+)/([0-9]+)", rewrite: '/\2/$\1'}}, ` + to("v2"),
	`match: [{method: {exact: DELETE}}, {method: {regex: "P(UT|ATCH)"}, uri: {prefix: /write}}], ` + to("v2"),
	`match: [{headers: {x-user: {exact: "ann,bob"}}}, {headers: {x-user: {prefix: qa-}, x-team: {}}}], ` + to("v2"),
	`match: [{headers: {cookie: {regex: "(.*; )?beta=1(;.*)?"}}}], ` + to("v2"),
	`match: [{uri: {prefix: /without}, withoutHeaders: {x-user: {exact: ann}, x-team: {}}}], ` + to("v2"),
	`match: [{uri: {prefix: /empty}, headers: {x-user: {regex: ".*"}}}], ` + to("v2"),
	`match: [{queryParams: {v: {exact: "a b"}}}, {queryParams: {v: {exact: "2"}}}, {queryParams: {debug: {}}}, {queryParams: {id: {regex: "[0-9]{2}"}}}], ` + to("v2"),
	`match: [{uri: {prefix: /host}, authority: {prefix: api.}, scheme: {exact: http}}], ` + to("v2"),
	`match: [{uri: {prefix: /moved}}], redirect: {uri: /here, redirectCode: 307}`,
	`match: [{uri: {prefix: /secure}}], redirect: {scheme: https, authority: example.com, port: 8443}`,
	`match: [{uri: {prefix: /asked}}], redirect: {uri: "/here?from=rule"}`,
	`match: [{uri: {prefix: /direct}}], directResponse: {status: 418, body: {string: a teapot}}`,
	`match: [{uri: {prefix: /abort}}], fault: {abort: {httpStatus: 429, percentage: {value: 100}}}, ` + to("v1"),
	`match: [{uri: {prefix: /missing}}], ` + to("v3"),
	`match: [{uri: {prefix: /edit}}], route: [{destination: {host: api, subset: v2}, headers: {
		request: {set: {x-set: "100%%", x-empty: ""}, add: {x-add: new}, remove: [x-user]},
		response: {set: {x-set: out}, remove: [x-internal]}}}]`,
	`match: [{uri: {prefix: /weighted}}], route: [
		{destination: {host: api, subset: v2}, weight: 100, headers: {request: {set: {x-rule: lost, x-set: kept}}}}, {destination: {host: api, subset: v1}, weight: 0}]`,
	`match: [{uri: {prefix: /rest}}, {uri: {prefix: /w}}, {uri: {prefix: /e}}], ` + to("v1"),
}

const comparedHTTPRoute = `{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: docs}, spec: {
  parentRefs: [{group: "", kind: Service, name: docs, port: 80}],
  rules: [
    {matches: [{path: {type: PathPrefix, value: /guide}}], backendRefs: [{name: docs-next, port: 80}]},
    {matches: [{path: {type: PathPrefix, value: /strip}}], backendRefs: [{name: docs-next, port: 80}],
      filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}}]},
    {matches: [{path: {type: PathPrefix, value: /v1}}], backendRefs: [{name: docs, port: 80}],
      filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /archive}}}]},
    {matches: [{path: {type: PathPrefix, value: /moved}}],
      filters: [{type: RequestRedirect, requestRedirect: {statusCode: 302, path: {type: ReplacePrefixMatch, replacePrefixMatch: /new}}}]},
    {matches: [{headers: [{name: X-User, value: ann}], method: POST}], backendRefs: [{name: docs-next, port: 80}],
      filters: [{type: RequestHeaderModifier, requestHeaderModifier: {add: [{name: x-add, value: new}]}}]},
    {matches: [{path: {type: PathPrefix, value: /broken}}], backendRefs: [{name: nowhere, port: 80}]},
    {matches: [{path: {type: PathPrefix, value: /cors}}], backendRefs: [{name: docs, port: 80}],
      filters: [{type: CORS, cors: {allowOrigins: ["https://example.com"]}}]},
    {backendRefs: [{name: docs, port: 80}]}]}}`

// A compared request is its line, and then its headers, with a | between them.
var comparedRequests = map[string][]string{
	"api": {
		"GET /exact", "GET /exact?x=1", "GET /exact/", "GET /EXACT", "GET /exactly", "GET /unrouted", "GET /",
		"GET /case/x?q=1", "GET /CASEY", "GET /items/12", "GET /items/12?q", "GET /items/12/x", "GET /items/x",
		"GET /old/a/b?q=%2F", "GET /old", "GET /swap/abc/12/def/34?x=/a/1", "GET /swap",
		"GET /rest/../exact", "GET /rest/%2e%2E/exact", "GET /%65xact", `GET /rest\..\exact`, "GET /rest/a/./b/..", "GET /rest//a", "GET /rest/a%2Fb%7e%20",
		"GET /../exact", "GET /rest/.a/..b", "GET /rest?",
		"DELETE /rest", "PUT /write", "PATCH /write", "POST /write", "PUT /rest", "HEAD /exact", "OPTIONS *",
		"GET /rest|X-User: ann|X-User: bob", "GET /rest|X-User: ann", "GET /rest|X-User: qa-1|X-Team: ", "GET /rest|X-User: qa-1", "GET /rest|X-User: QA-1|X-Team: a",
		"GET /rest|Cookie: a=b; beta=1", "GET /rest|Cookie: beta=10",
		"GET /without", "GET /without|X-User: ann", "GET /without|X-User: bob", "GET /without|X-Team: a",
		"GET /without|X-User: bob|X-User: ann", "GET /without|X-User: bob|X-User: eve", "GET /rest|X-User: ann,bob", "GET /rest|X-User: eve|X-User: qa-1|X-Team: a",
		"GET /empty", "GET /empty|X-User: ",
		"GET /rest?v=2", "GET /rest?v=1&v=2", "GET /rest?v=2&v=1", "GET /rest?v=%32", "GET /rest?v=a%20b", "GET /rest?v=a+b", "GET /rest?V=2",
		"GET /rest?debug", "GET /rest?x&debug=", "GET /rest?id=12", "GET /rest?id=123", "GET /host",
		"GET /moved/a?q=1", "POST /secure/a?q=1", "GET /asked?q=1", "GET /direct", "GET /abort", "GET /missing",
		"GET /edit|X-Set: old|X-Add: old|X-User: ann|X-Empty: old", "GET /weighted",
		"POST /direct|Content-Type: application/grpc", "POST /abort|Content-Type: application/grpc", "POST /unrouted|Content-Type: application/grpc",
	},
	"docs": {
		"GET /", "GET /guide", "GET /guide/", "GET /guide/a?q", "GET /guides", "GET /strip", "GET /strip/", "GET /strip/a/b?q=1", "GET /v1", "GET /v1/a",
		"GET /moved/a?q=1", "GET /moved", "POST /|X-User: ann|X-Add: old", "GET /|X-User: ann", "GET /broken",
	},
}

// A fate is what must be the same for a request through either proxy. Their own texts and headers differ.
type fate struct {
	Status                        int
	Backend, Method, Host, Target string
	Text                          string
	Sent, Answered                http.Header
}

func fateOf(b *browser, request string) (fate, error) {
	parts := strings.Split(request, "|")
	a, err := b.send(parts[0], "", parts[1:]...)
	only := func(all http.Header, names ...string) http.Header {
		some := http.Header{}
		for _, name := range names {
			if values := all[name]; values != nil {
				some[name] = values
			}
		}
		return some
	}
	f := fate{
		Status: a.Status, Backend: a.Seen.Backend, Method: a.Seen.Method, Host: a.Seen.Host, Target: a.Seen.Target,
		Sent:     only(a.Seen.Header, "X-Rule", "X-Set", "X-Add", "X-User", "X-Empty", "X-Forwarded-Host", "X-Envoy-Original-Path", "X-Envoy-Attempt-Count"),
		Answered: only(a.Header, "X-Rule", "X-Set", "X-Internal", "Location", "Grpc-Status"),
	}
	if a.Seen.Backend == "" && !strings.HasPrefix(a.Text, "meshcon: ") {
		f.Text = a.Text
	}
	return f, err
}

// matchesEnvoy has the real Envoy take a sidecar's routes from the same istiod.
func matchesEnvoy(r *routed) {
	for _, name := range []string{"docs", "docs-next"} {
		r.pod(r.shop, name)
		r.Service(r.shop, name)
	}
	r.Apply(r.shop, comparedHTTPRoute)
	defer func() {
		r.Must(r.Dynamic.Resource(schema.GroupVersionResource{Group: "gateway.networking.k8s.io", Version: "v1", Resource: "httproutes"}).
			Namespace(r.shop).Delete(ctx, "docs", metav1.DeleteOptions{}))
	}()
	var rules []string
	for i, rule := range comparedRules {
		mark := `{set: {x-rule: "` + strconv.Itoa(i) + `"}}`
		rules = append(rules, `{headers: {request: `+mark+`, response: `+mark+`}, `+strings.ReplaceAll(rule, "\t", " ")+`}`)
	}
	r.route(rules...)
	envoy := r.Envoy(r.Node(), nil)
	addr := envoy.FollowRoutes(r.shop, 80, mesh.Cluster(r.shop, "api", 80, "v1"), mesh.Cluster(r.shop, "api", 80, "v2"),
		mesh.Cluster(r.shop, "docs", 80, ""), mesh.Cluster(r.shop, "docs-next", 80, ""))
	envoy.Start()

	ready := map[string][2][2]string{"api": {{"api-v1", "GET /rest"}, {"api-v2", "GET /exact"}}, "docs": {{"docs", "GET /v1"}, {"docs-next", "GET /guide"}}}
	for service, requests := range comparedRequests {
		ours, theirs := r.browser(service, false), newBrowser(r.Node(), addr, mesh.Host(r.shop, service), false)
		for _, check := range ready[service] {
			r.Eventually("both to have the routes", func() error { return errors.Join(ours.reaches(check[0], check[1]), theirs.reaches(check[0], check[1])) })
		}
		for _, request := range requests {
			got, errOurs := fateOf(ours, request)
			want, errTheirs := fateOf(theirs, request)
			r.Must(errors.Join(errOurs, errTheirs))
			if diff := cmp.Diff(want, got); diff != "" {
				r.t.Errorf("%s: %s (-Envoy +meshcon):\n%s", service, request, diff)
			}
		}
	}
	r.waitReason("job", "Mesh", "RouteRefused", `has no subset "v3"`, "Gateway API route "+r.shop+"/docs: the gateway does not apply the filter envoy.filters.http.cors")
}
