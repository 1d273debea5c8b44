// Package rules turns the Envoy routes that istiod sends into a table, and says what that table does with a request.
// It does no I/O. Where Envoy's documentation leaves a choice, it does what Envoy does.
package rules

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	faultv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/fault/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
)

// A Table is the routes of one Service port. It never changes.
type Table struct {
	routes []*Route
	// Clusters are where its routes and their mirrors lead, each with the object that leads there.
	Clusters map[Cluster]string
	// Unapplied names each part of istiod's routes that has no effect here.
	Unapplied []string
	// Sources name the VirtualServices and HTTPRoutes that it was made from.
	Sources []string
	// Hidden means that istiod had no routes for the Service. The table then leads straight to it.
	Hidden bool
}

// A Route is what happens to the requests that match it. Exactly one of Redirect, Direct and Forward is set.
type Route struct {
	Fault    Fault
	Redirect *Redirect
	Direct   *Direct
	Forward  *Forward
	// Headers are edited after those of a destination.
	Headers Headers

	match match
}

// Direct is an answer that needs no backend.
type Direct struct {
	Status int
	Body   string
}

// A Fault is injected before a route's action.
type Fault struct {
	Delay            time.Duration
	Delayed, Aborted Share
	// An abort has an HTTP status, or else a gRPC one.
	Status, GRPCStatus int
}

// A Share is a part of all requests, from 0 to 1.
type Share float64

// Draw reports whether one request is among them.
func (s Share) Draw() bool { return s > 0 && rand.Float64() < float64(s) }

// Match returns the first route that takes a request, or nil.
func (t *Table) Match(r *Request) *Route {
	for _, route := range t.routes {
		if route.match.takes(r) {
			return route
		}
	}
	return nil
}

// A compiler makes one table.
type compiler struct {
	*Table
	// source names the object whose route is being compiled.
	source       string
	attemptCount bool
	// badRegex is set while a match is compiled that has one.
	badRegex bool
}

// Compile makes the table for calls to a Service port. Routes go by the Service that was dialled, and never by the Host header.
func Compile(dialled Cluster, config *routev3.RouteConfiguration) *Table {
	c := &compiler{Table: &Table{Clusters: map[Cluster]string{}}, source: "istiod's route for " + dialled.String()}
	hosts := config.GetVirtualHosts()
	i := slices.IndexFunc(hosts, func(h *routev3.VirtualHost) bool { return slices.Contains(h.GetDomains(), dialled.Host) })
	if i < 0 {
		c.Hidden, c.Clusters[dialled] = true, c.source
		c.routes = []*Route{{match: match{path: anyPath}, Forward: &Forward{destinations: []Destination{{Cluster: dialled, weight: 1}}, weights: 1}}}
		return c.Table
	}
	c.check(config)
	c.check(hosts[i])
	for name := range hosts[i].GetTypedPerFilterConfig() {
		c.skip("the filter %s", name)
	}
	c.attemptCount = hosts[i].GetIncludeRequestAttemptCount()
	for _, in := range hosts[i].GetRoutes() {
		c.source = "istiod's route for " + dialled.String()
		if source, ok := sourceOf(in); ok {
			c.source, c.Sources = source, appendNew(c.Sources, source)
		}
		if route := c.route(in); route != nil {
			c.routes = append(c.routes, route)
		}
	}
	slices.Sort(c.Unapplied)
	return c.Table
}

// route returns nil for one that cannot be used. Its requests then go on to the next.
func (c *compiler) route(in *routev3.Route) *Route {
	c.check(in)
	match, ok := c.match(in.GetMatch())
	if !ok {
		return nil
	}
	route := &Route{match: match, Headers: c.headers(in)}
	switch action := in.GetAction().(type) {
	case *routev3.Route_Route:
		route.Forward = c.forward(action.Route, match)
	case *routev3.Route_Redirect:
		route.Redirect = newRedirect(action.Redirect, match)
	case *routev3.Route_DirectResponse:
		body := action.DirectResponse.GetBody()
		route.Direct = &Direct{Status: int(action.DirectResponse.GetStatus()), Body: body.GetInlineString() + string(body.GetInlineBytes())}
	}
	if route.Forward == nil && route.Redirect == nil && (route.Direct == nil || !isFinal(route.Direct.Status)) {
		c.skip("a route's action, so its requests get a 500")
		route.Direct = &Direct{Status: 500, Body: "meshcon cannot apply this route of " + c.source + "\n"}
	}
	for name, config := range in.GetTypedPerFilterConfig() {
		if fault := new(faultv3.HTTPFault); config.UnmarshalTo(fault) == nil {
			route.Fault = c.fault(fault)
		} else {
			c.skip("the filter %s", name)
		}
	}
	return route
}

func isFinal(status int) bool { return status >= 200 && status < 600 }

func (c *compiler) fault(in *faultv3.HTTPFault) Fault {
	c.check(in)
	f := Fault{
		Delay: in.GetDelay().GetFixedDelay().AsDuration(), Delayed: shareOf(in.GetDelay().GetPercentage()),
		Status: int(in.GetAbort().GetHttpStatus()), GRPCStatus: int(in.GetAbort().GetGrpcStatus()), Aborted: shareOf(in.GetAbort().GetPercentage()),
	}
	if f.Status != 0 && !isFinal(f.Status) {
		c.skip("an abort with the status %d", f.Status)
		f.Aborted = 0
	}
	return f
}

func shareOf(p *typev3.FractionalPercent) Share {
	whole := map[typev3.FractionalPercent_DenominatorType]Share{
		typev3.FractionalPercent_HUNDRED: 1e2, typev3.FractionalPercent_TEN_THOUSAND: 1e4, typev3.FractionalPercent_MILLION: 1e6,
	}
	return Share(p.GetNumerator()) / whole[p.GetDenominator()]
}

// sourceOf names the object behind a route, from a path such as /apis/GROUP/VERSION/namespaces/shop/virtual-service/api.
func sourceOf(in *routev3.Route) (string, bool) {
	_, path, _ := strings.Cut(in.GetMetadata().GetFilterMetadata()["istio"].GetFields()["config"].GetStringValue(), "/namespaces/")
	parts := strings.Split(path, "/")
	if len(parts) != 3 {
		return "", false
	}
	if !strings.Contains(parts[2], "~") {
		return "VirtualService " + parts[0] + "/" + parts[2], true
	}
	// istiod has merged HTTPRoutes or GRPCRoutes. A rule that its author has not named is NAMESPACE.NAME.NUMBER.
	if rule := numberedRule.FindStringSubmatch(in.GetName()); rule != nil {
		return "Gateway API route " + rule[1] + "/" + rule[2], true
	}
	return "Gateway API rule " + in.GetName(), true
}

var numberedRule = regexp.MustCompile(`^([^.]+)\.(.+)\.[0-9]+$`)

// skip notes something that is not applied.
func (c *compiler) skip(format string, args ...any) {
	c.Unapplied = appendNew(c.Unapplied, c.source+": the gateway does not apply "+fmt.Sprintf(format, args...))
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
