package rules

import (
	"cmp"
	"math/rand/v2"
	"net"
	"net/http"
	"regexp"
	"strings"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
)

// Forward sends a request to a backend.
type Forward struct {
	// Timeout runs from the end of the request to the end of the answer. Zero is none.
	Timeout time.Duration
	Retry   Retry
	Mirrors []Mirror
	// MissingStatus answers a request whose cluster does not exist.
	MissingStatus int
	// CountAttempts asks for the header X-Envoy-Attempt-Count.
	CountAttempts bool

	destinations []Destination
	weights      uint64
	rewritePath  func(string) string
	forwardHost  bool
}

// A Destination is one of the clusters that share a route's requests.
type Destination struct {
	Cluster Cluster
	Headers Headers

	host   string
	weight uint64
}

// A Mirror gets a copy of some requests, and its answers are dropped.
type Mirror struct {
	Cluster Cluster
	Share   Share

	markHost bool
}

// Host is the copy's, given the request's.
func (m Mirror) Host(host string) string {
	if !m.markHost {
		return host
	}
	if name, port, err := net.SplitHostPort(host); err == nil {
		return net.JoinHostPort(name+"-shadow", port)
	}
	return host + "-shadow"
}

// Choose draws a request's destination, by weight.
func (f *Forward) Choose() *Destination {
	i := 0
	for n := rand.Uint64N(f.weights); n >= f.destinations[i].weight; i++ {
		n -= f.destinations[i].weight
	}
	return &f.destinations[i]
}

// Rewrite makes a request what a destination of the route is to get. It edits the header in place.
func (route *Route) Rewrite(r *Request, to *Destination) {
	f := route.Forward
	to.Headers.Request.Apply(r.Header)
	route.Headers.Request.Apply(r.Header)
	if to.host != "" {
		if hosts := r.Header["X-Forwarded-Host"]; f.forwardHost && (len(hosts) == 0 || hosts[len(hosts)-1] != r.Host) {
			r.Header.Set("X-Forwarded-Host", strings.Join(append(hosts, r.Host), ","))
		}
		r.Host = to.host
	}
	if f.rewritePath != nil {
		r.Header.Set("X-Envoy-Original-Path", r.Path+r.Query)
		r.Path = strings.ReplaceAll(f.rewritePath(r.Path), " ", "%20")
		if !strings.HasPrefix(r.Path, "/") {
			r.Path = "/" + r.Path
		}
	}
}

// forward returns nil if the route leads nowhere.
func (c *compiler) forward(in *routev3.RouteAction, m match) *Forward {
	f := &Forward{
		Timeout: in.GetTimeout().AsDuration(), Retry: c.retry(in.GetRetryPolicy()), MissingStatus: http.StatusServiceUnavailable,
		CountAttempts: c.attemptCount, rewritePath: c.pathRewrite(in, m), forwardHost: in.GetAppendXForwardedHost(),
	}
	if in.GetClusterNotFoundResponseCode() == routev3.RouteAction_INTERNAL_SERVER_ERROR {
		f.MissingStatus = http.StatusInternalServerError
	}
	if name := in.GetCluster(); name != "" {
		f.destinations = []Destination{{Cluster: c.cluster(name), host: in.GetHostRewriteLiteral(), weight: 1}}
	}
	for _, w := range in.GetWeightedClusters().GetClusters() {
		f.destinations = append(f.destinations, Destination{
			Cluster: c.cluster(w.GetName()), Headers: c.headers(w),
			host: cmp.Or(w.GetHostRewriteLiteral(), in.GetHostRewriteLiteral()), weight: uint64(w.GetWeight().GetValue()),
		})
	}
	for _, d := range f.destinations {
		f.weights += d.weight
	}
	for _, policy := range in.GetRequestMirrorPolicies() {
		mirror := Mirror{Cluster: c.cluster(policy.GetCluster()), Share: 1, markHost: !policy.GetDisableShadowHostSuffixAppend()}
		if share := policy.GetRuntimeFraction(); share != nil {
			mirror.Share = shareOf(share.GetDefaultValue())
		}
		f.Mirrors = append(f.Mirrors, mirror)
	}
	if f.weights == 0 {
		return nil
	}
	return f
}

func (c *compiler) cluster(name string) Cluster {
	cluster := ParseCluster(name)
	c.Clusters[cluster] = c.source
	return cluster
}

// groupReference is how RE2 refers to a group, or to a backslash, in a substitution.
var groupReference = regexp.MustCompile(`\\[0-9\\]`)

func (c *compiler) pathRewrite(in *routev3.RouteAction, m match) func(string) string {
	if prefix := in.GetPrefixRewrite(); prefix != "" {
		return func(path string) string { return m.replacePrefix(path, prefix) }
	}
	rewrite := in.GetRegexRewrite()
	if rewrite == nil {
		return nil
	}
	pattern, err := regexp.Compile(rewrite.GetPattern().GetRegex())
	if err != nil {
		c.skip("the rewrite by %q, which it cannot read", rewrite.GetPattern().GetRegex())
		return nil
	}
	template := groupReference.ReplaceAllStringFunc(strings.ReplaceAll(rewrite.GetSubstitution(), "$", "$$"), func(reference string) string {
		if reference == `\\` {
			return `\`
		}
		return "${" + reference[1:] + "}"
	})
	return func(path string) string { return pattern.ReplaceAllString(path, template) }
}
