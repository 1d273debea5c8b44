package rules

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
)

// A Redirect sends the caller elsewhere.
type Redirect struct {
	Status int

	spec  *routev3.RedirectAction
	match match
}

var redirectStatuses = map[routev3.RedirectAction_RedirectResponseCode]int{
	routev3.RedirectAction_FOUND:              http.StatusFound,
	routev3.RedirectAction_SEE_OTHER:          http.StatusSeeOther,
	routev3.RedirectAction_TEMPORARY_REDIRECT: http.StatusTemporaryRedirect,
	routev3.RedirectAction_PERMANENT_REDIRECT: http.StatusPermanentRedirect,
}

func newRedirect(in *routev3.RedirectAction, m match) *Redirect {
	return &Redirect{Status: cmp.Or(redirectStatuses[in.GetResponseCode()], http.StatusMovedPermanently), spec: in, match: m}
}

// Location is where a request is sent.
func (d *Redirect) Location(r *Request) string {
	scheme, host, port := cmp.Or(d.spec.GetSchemeRedirect(), "http"), r.Host, ""
	if number := d.spec.GetPortRedirect(); number != 0 {
		port = ":" + strconv.Itoa(int(number))
	}
	if colon := strings.LastIndexByte(host, ':'); colon > strings.LastIndexByte(host, ']') && (port != "" || scheme != "http" && host[colon:] == ":80") {
		host = host[:colon]
	}

	path := cmp.Or(d.spec.GetPathRedirect(), r.Path)
	if prefix := d.spec.GetPrefixRewrite(); prefix != "" {
		path = d.match.replacePrefix(r.Path, prefix)
	}
	if !strings.Contains(path, "?") {
		path += r.Query
	}
	return scheme + "://" + cmp.Or(d.spec.GetHostRedirect(), host) + port + "/" + strings.TrimPrefix(path, "/")
}
