package rules

import (
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// A Request is what routes read of one.
type Request struct {
	Method, Host string
	// Path is percent-encoded. Query is as it was written, with its question mark.
	Path, Query string
	Header      http.Header
}

// NewRequest normalises the path as a sidecar does by default, so that /a/../admin meets the route for /admin.
func NewRequest(r *http.Request) Request {
	target := r.RequestURI
	if r.URL.IsAbs() {
		target = r.URL.RequestURI()
	}
	target = strings.ReplaceAll(target, " ", "%20") // HTTP/2 can carry one, and HTTP/1 cannot
	path, _, _ := strings.Cut(target, "?")
	return Request{Method: r.Method, Host: r.Host, Path: normalise(path), Query: target[len(path):], Header: r.Header}
}

// URL returns one that net/http sends as the path and the query are written.
func (r *Request) URL() *url.URL {
	u := &url.URL{Scheme: "http", Host: r.Host, Opaque: r.Path, RawQuery: strings.TrimPrefix(r.Query, "?"), ForceQuery: r.Query == "?"}
	if strings.HasPrefix(r.Path, "//") {
		// It would take this for a host. And if a raw path needs one escape it encodes all afresh, which turns %2F into a slash.
		u.Opaque, u.RawPath = "", needsEscape.ReplaceAllStringFunc(r.Path, url.PathEscape)
		u.Path, _ = url.PathUnescape(r.Path) // the server has refused any bad escape
	}
	return u
}

var needsEscape = regexp.MustCompile(`[^-\w.~!$&'()*+,;=:@[\]%/]`)

// normalise decodes the characters that need no escape, turns backslashes into slashes, and resolves dot segments.
func normalise(path string) string {
	if !strings.HasPrefix(path, "/") || !strings.ContainsAny(path, `%\`) && !strings.Contains(path, "/.") {
		return path
	}
	segments := strings.Split(decodeUnreserved(strings.ReplaceAll(path, `\`, "/"))[1:], "/")
	var kept []string
	for i, segment := range segments {
		if segment == ".." && len(kept) > 0 {
			kept = kept[:len(kept)-1]
		}
		if segment != "." && segment != ".." {
			kept = append(kept, segment)
		} else if i == len(segments)-1 {
			kept = append(kept, "")
		}
	}
	return "/" + strings.Join(kept, "/")
}

func decodeUnreserved(path string) string {
	const unreserved = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~"
	var out strings.Builder
	for i := 0; i < len(path); i++ {
		c := path[i]
		if c == '%' && i+2 < len(path) {
			if code, err := strconv.ParseUint(path[i+1:i+3], 16, 8); err == nil && strings.IndexByte(unreserved, byte(code)) >= 0 {
				c, i = byte(code), i+2
			}
		}
		out.WriteByte(c)
	}
	return out.String()
}

// header returns the values of a header, or of a pseudo-header. The name is in net/http's form.
func (r *Request) header(name string) []string {
	switch name {
	case ":method":
		return []string{r.Method}
	case ":authority", "Host":
		return []string{r.Host}
	case ":path":
		return []string{r.Path + r.Query}
	case ":scheme":
		return []string{"http"}
	}
	return r.Header[name]
}

// parameter returns the first value of a query parameter. Envoy decodes neither name nor value.
func (r *Request) parameter(name string) (value string, present bool) {
	for pair := range strings.SplitSeq(strings.TrimPrefix(r.Query, "?"), "&") {
		if key, value, _ := strings.Cut(pair, "="); key == name {
			return value, true
		}
	}
	return "", false
}
