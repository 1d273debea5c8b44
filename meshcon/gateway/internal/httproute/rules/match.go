package rules

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
)

// A match takes the requests that pass all of its tests.
type match struct {
	// path returns how much of a path has matched, which is what a prefix rewrite replaces.
	path  func(path string) (length int, ok bool)
	tests []func(*Request) bool
}

func anyPath(path string) (int, bool) { return 1, strings.HasPrefix(path, "/") }

func (m match) takes(r *Request) bool {
	if _, ok := m.path(r.Path); !ok || !strings.HasPrefix(r.Path, "/") {
		return false
	}
	for _, test := range m.tests {
		if !test(r) {
			return false
		}
	}
	return true
}

// replacePrefix rewrites a path that has matched.
func (m match) replacePrefix(path, with string) string {
	length, _ := m.path(path)
	return with + path[length:]
}

// match reports false if a condition cannot be judged. To leave out only that one would widen the route.
func (c *compiler) match(in *routev3.RouteMatch) (_ match, ok bool) {
	unapplied := Unapplied(in)
	for _, path := range unapplied {
		c.skip("match.%s, so that route takes no request", path)
	}
	m := match{path: c.pathTest(in)}
	for _, header := range in.GetHeaders() {
		m.tests = append(m.tests, c.headerTest(header))
	}
	for _, parameter := range in.GetQueryParameters() {
		name, test := parameter.GetName(), c.stringTest(parameter.GetStringMatch())
		m.tests = append(m.tests, func(r *Request) bool {
			value, present := r.parameter(name)
			return present && test(value)
		})
	}
	usable := !c.badRegex
	c.badRegex = false
	return m, usable && len(unapplied) == 0
}

func (c *compiler) pathTest(in *routev3.RouteMatch) func(string) (int, bool) {
	equal := func(a, b string) bool { return a == b }
	if sensitive := in.GetCaseSensitive(); sensitive != nil && !sensitive.GetValue() {
		equal = strings.EqualFold
	}
	begins := func(path, prefix string) bool { return len(path) >= len(prefix) && equal(path[:len(prefix)], prefix) }
	switch spec := in.GetPathSpecifier().(type) {
	case *routev3.RouteMatch_Path:
		return func(path string) (int, bool) { return len(path), equal(path, spec.Path) }
	case *routev3.RouteMatch_PathSeparatedPrefix:
		n := len(spec.PathSeparatedPrefix)
		return func(path string) (int, bool) {
			return n, begins(path, spec.PathSeparatedPrefix) && (len(path) == n || path[n] == '/')
		}
	case *routev3.RouteMatch_SafeRegex:
		whole := c.wholeRegex(spec.SafeRegex)
		return func(path string) (int, bool) { return len(path), whole.MatchString(path) }
	default:
		prefix := in.GetPrefix()
		return func(path string) (int, bool) { return len(prefix), begins(path, prefix) }
	}
}

func (c *compiler) headerTest(in *routev3.HeaderMatcher) func(*Request) bool {
	name, invert := http.CanonicalHeaderKey(in.GetName()), in.GetInvertMatch()
	if in.GetStringMatch() == nil {
		wanted := in.GetPresentMatch() || in.GetHeaderMatchSpecifier() == nil
		return func(r *Request) bool { return (len(r.header(name)) > 0) == wanted != invert }
	}
	test, missingIsEmpty := c.stringTest(in.GetStringMatch()), in.GetTreatMissingHeaderAsEmpty()
	return func(r *Request) bool {
		values := r.header(name)
		if len(values) == 0 {
			return missingIsEmpty && test("") != invert
		}
		return slices.ContainsFunc(values, test) != invert // since 1.39, Envoy does not join them
	}
}

// stringTest passes every string if in is nil.
func (c *compiler) stringTest(in *matcherv3.StringMatcher) func(string) bool {
	switch pattern := in.GetMatchPattern().(type) {
	case *matcherv3.StringMatcher_Exact:
		return func(s string) bool { return s == pattern.Exact }
	case *matcherv3.StringMatcher_SafeRegex:
		return c.wholeRegex(pattern.SafeRegex).MatchString
	default:
		prefix := in.GetPrefix()
		return func(s string) bool { return strings.HasPrefix(s, prefix) }
	}
}

// wholeRegex returns nil, and sets badRegex, for one that does not compile.
func (c *compiler) wholeRegex(in *matcherv3.RegexMatcher) *regexp.Regexp {
	whole, err := regexp.Compile(`^(?:` + in.GetRegex() + `)$`)
	if err != nil {
		c.skip("the regular expression %q, which it cannot read, so that route takes no request", in.GetRegex())
		c.badRegex = true
	}
	return whole
}
