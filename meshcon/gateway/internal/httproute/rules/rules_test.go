package rules_test

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/rules"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/xds/xdstest"
)

// What matches, rewrites and redirects do is compared with the real Envoy, in meshcon/e2e/istio.

var api = rules.Cluster{Host: "api", Port: 80}

func get(path string) *rules.Request {
	return new(rules.NewRequest(httptest.NewRequest(http.MethodGet, path, nil)))
}

func TestWhatIsNotAppliedIsNamedAndNeverWidensARoute(t *testing.T) {
	const fallback = `{match: {prefix: /}, directResponse: {status: 204}}`
	for _, c := range []struct {
		route, named string
		status       int // of a request for /a
	}{
		{`{match: {prefix: /, dynamicMetadata: [{filter: jwt}]}, directResponse: {status: 200}}`, "match.dynamicMetadata, so that route takes no request", 204},
		{`{match: {prefix: /, headers: [{name: ":path", stringMatch: {suffix: a}}]}, directResponse: {status: 200}}`, "match.headers.stringMatch.suffix", 204},
		{`{match: {safeRegex: {regex: '/\C'}}, directResponse: {status: 200}}`, "the regular expression", 204},
		{`{match: {prefix: /, headers: [{name: a, invertMatch: true, stringMatch: {safeRegex: {regex: "("}}}]}, directResponse: {status: 200}}`, "the regular expression", 204},
		{`{match: {prefix: /}}`, "a route's action", 500},
		{`{match: {prefix: /}, directResponse: {status: 99}}`, "a route's action", 500},
		{`{match: {prefix: /}, route: {weightedClusters: {clusters: [{name: a, weight: 0}]}}}`, "a route's action", 500},
		{`{match: {prefix: /}, directResponse: {status: 200}, responseHeadersToAdd: [{header: {key: a, value: "%START_TIME%"}}]}`, "the header a", 200},
		{`{match: {prefix: /}, directResponse: {status: 200}, responseHeadersToAdd: [{header: {key: a, value: "b\r\nc: d"}}]}`, "HTTP does not allow", 200},
		{`{match: {prefix: /b}, route: {cluster: a, hashPolicy: [{header: {headerName: a}}]}}`, "route.hashPolicy", 204},
		{`{match: {prefix: /b}, route: {cluster: a, retryPolicy: {retryOn: "5xx,envoy-ratelimited"}}}`, "retryOn envoy-ratelimited", 204},
	} {
		table := rules.Compile(api, xdstest.Routes(t, api.Host, "["+c.route+", "+fallback+"]"))
		if got := table.Match(get("/a")).Direct.Status; got != c.status || len(table.Unapplied) != 1 || !strings.Contains(table.Unapplied[0], c.named) {
			t.Errorf("%s: got %d and %q, want %d and %q", c.route, got, table.Unapplied, c.status, c.named)
		}
	}
}

func TestAFieldFromALaterEnvoyIsNamed(t *testing.T) {
	config := xdstest.Routes(t, api.Host, `[{match: {prefix: /}, route: {cluster: a}}]`)
	action := config.GetVirtualHosts()[0].GetRoutes()[0].GetRoute()
	action.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 9999, protowire.VarintType), 1))
	if got := rules.Compile(api, config).Unapplied; len(got) != 1 || !strings.Contains(got[0], "route.(a field that is newer than the gateway)") {
		t.Errorf("got %q", got)
	}
}

func TestAServiceWithNoRoutesOfItsOwnLeadsToItself(t *testing.T) {
	table := rules.Compile(api, xdstest.Routes(t, "another", `[{match: {prefix: /}, directResponse: {status: 500}}]`))
	if to := table.Match(get("/")).Forward.Choose().Cluster; !table.Hidden || to != api {
		t.Errorf("it leads to %s, and hidden is %v", to, table.Hidden)
	}
}

func TestRetryPoliciesCoverWhatEnvoyDocuments(t *testing.T) {
	outcomes := map[string]rules.Outcome{
		"unconnected": {Failure: rules.NotConnected}, "refused": {Failure: rules.Refused}, "reset": {Failure: rules.Reset},
		"409": {Status: 409}, "500": {Status: 500}, "503": {Status: 503}, "unavailable": {Status: 200, GRPCStatus: "14"}, "200": {Status: 200},
	}
	for on, want := range map[string]string{
		"connect-failure,refused-stream,unavailable,cancelled,retriable-status-codes": "500 refused unavailable unconnected",
		"5xx": "500 503 refused reset unconnected", "gateway-error": "503 refused reset unconnected", "reset": "refused reset unconnected",
		"reset-before-request": "unconnected", "retriable-4xx": "409", "internal": "",
	} {
		routes := `[{match: {prefix: /}, route: {cluster: a, retryPolicy: {retryOn: "` + on + `", retriableStatusCodes: [500]}}}]`
		policy := rules.Compile(api, xdstest.Routes(t, api.Host, routes)).Match(get("/")).Forward.Retry
		var covered []string
		for name, outcome := range outcomes {
			if policy.Covers(outcome) {
				covered = append(covered, name)
			}
		}
		if slices.Sort(covered); strings.Join(covered, " ") != want || policy.Delay(1) >= 25*time.Millisecond || policy.Delay(100) >= 250*time.Millisecond {
			t.Errorf("%s covers %v, want %s; or it waits too long", on, covered, want)
		}
	}
}

func FuzzNormalisedPathsHaveNoDotSegmentAndKeepTheirSegments(f *testing.F) {
	for _, path := range []string{"/a/../b", "/%2e%2E/", `/a\..`, "//a/%2F|", "/.", "/a?b=/../"} {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, target string) {
		u, err := url.ParseRequestURI(target)
		if err != nil || !strings.HasPrefix(target, "/") {
			return
		}
		r := rules.NewRequest(&http.Request{RequestURI: target, URL: u, Host: "api"})
		segments, sent := strings.Split(r.Path, "/"), r.URL().RequestURI()
		same := sent == r.Path+r.Query || strings.HasPrefix(sent, "//") && strings.Count(sent, "/") == strings.Count(r.Path+r.Query, "/")
		if slices.Contains(segments, ".") || slices.Contains(segments, "..") || !same {
			t.Errorf("%q is matched as %q, and sent as %q", target, r.Path+r.Query, sent)
		}
	})
}
