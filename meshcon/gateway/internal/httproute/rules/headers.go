package rules

import (
	"net/http"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"golang.org/x/net/http/httpguts"
)

// Headers are the edits to a request and to its answer.
type Headers struct{ Request, Response Edits }

// Edits change headers. The names are in net/http's form.
type Edits struct {
	remove   []string
	set, add []field
}

type field struct{ name, value string }

// Apply removes, then sets, and then adds.
func (e Edits) Apply(h http.Header) {
	for _, name := range e.remove {
		delete(h, name)
	}
	for _, f := range e.set {
		h[f.name] = []string{f.value}
	}
	for _, f := range e.add {
		h[f.name] = append(h[f.name], f.value)
	}
}

// An editor is a route, or one of its weighted clusters.
type editor interface {
	GetRequestHeadersToAdd() []*corev3.HeaderValueOption
	GetRequestHeadersToRemove() []string
	GetResponseHeadersToAdd() []*corev3.HeaderValueOption
	GetResponseHeadersToRemove() []string
}

func (c *compiler) headers(in editor) Headers {
	return Headers{
		Request:  c.edits(in.GetRequestHeadersToAdd(), in.GetRequestHeadersToRemove()),
		Response: c.edits(in.GetResponseHeadersToAdd(), in.GetResponseHeadersToRemove()),
	}
}

func (c *compiler) edits(add []*corev3.HeaderValueOption, remove []string) (e Edits) {
	for _, name := range remove {
		e.remove = append(e.remove, http.CanonicalHeaderKey(name))
	}
	for _, option := range add {
		name, value := option.GetHeader().GetKey(), option.GetHeader().GetValue()
		f := field{http.CanonicalHeaderKey(name), strings.ReplaceAll(value, "%%", "%")}
		switch action := option.GetAppendAction(); {
		case value == "": // Envoy adds no empty header
		case strings.Contains(strings.ReplaceAll(value, "%%", ""), "%"):
			c.skip("the header %s, whose value holds a variable of Envoy's", name)
		case !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value):
			c.skip("the header %q, which HTTP does not allow", name)
		case action == corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD:
			e.set = append(e.set, f)
		case action == corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD:
			e.add = append(e.add, f)
		default:
			c.skip("%s for the header %s", action, name)
		}
	}
	return e
}
