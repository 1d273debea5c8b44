package http1

import (
	"bufio"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// A request is the head of one, as a client wrote it.
type request struct {
	// Request is net/http's reading of it, with no path and no body.
	*http.Request
	// path is the target after its authority, with the query.
	path   string
	header header
}

var (
	errVersion  = errors.New("this proxy speaks HTTP/1, and carries other protocols by CONNECT or SOCKS5")
	errNotProxy = errors.New("this port is a proxy: name it in HTTP_PROXY, and ask for http://SERVICE.NAMESPACE/")
)

// readRequest has net/http judge all but the path, which is for the server to judge.
func readRequest(in *bufio.Reader) (*request, error) {
	start, h, err := (&lineReader{in, maxRequestHead}).head()
	if err != nil {
		return nil, err
	}
	method, rest, _ := strings.Cut(start, " ")
	target, version, _ := strings.Cut(rest, " ")
	target, path := splitTarget(target)
	parsed, err := http.ReadRequest(bufio.NewReader(strings.NewReader(method + " " + target + " " + version + "\r\n" + h.String())))
	switch {
	case err != nil:
		return nil, err
	case parsed.ProtoMajor != 1:
		return nil, errVersion
	case slices.ContainsFunc(h, field.invalid) || strings.Contains(path, "\t"):
		return nil, errMalformed
	case method == http.MethodConnect:
		return &request{parsed, "", h}, nil
	case !parsed.URL.IsAbs():
		return nil, errNotProxy
	case parsed.ProtoAtLeast(1, 1) && h.values("Host") == nil:
		return nil, errors.New("the Host header is missing")
	case defaultPorts[parsed.URL.Scheme] == "":
		return nil, errors.New("this proxy takes http:// and https:// URLs: for others, use CONNECT (curl --proxytunnel) or socks5h://")
	}
	parsed.URL.Host, err = httpguts.PunycodeHostPort(parsed.URL.Host)
	if err != nil || parsed.URL.Hostname() == "" || !httpguts.ValidHostHeader(parsed.URL.Host) {
		return nil, errors.New("the URL has no valid host")
	}
	parsed.Host = parsed.URL.Host
	return &request{parsed, "/" + strings.TrimPrefix(path, "/"), h}, nil
}

// splitTarget cuts an absolute URL after its authority.
func splitTarget(target string) (origin, path string) {
	_, rest, _ := strings.Cut(target, "://")
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		path = rest[end:]
	}
	return strings.TrimSuffix(target, path), path
}

var defaultPorts = map[string]string{"http": "80", "https": "443"}

func (r *request) origin() origin {
	return origin{r.URL.Scheme, net.JoinHostPort(r.URL.Hostname(), cmp.Or(r.URL.Port(), defaultPorts[r.URL.Scheme]))}
}

// framing relies on net/http's length of -1 for a chunked body.
func (r *request) framing() framing { return framing(r.ContentLength) }

// repeatable reports whether a server that got the request twice would not mind.
func (r *request) repeatable() bool {
	safe := slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace}, r.Method)
	return r.framing() == 0 && (safe || r.header.values("Idempotency-Key") != nil || r.header.values("X-Idempotency-Key") != nil)
}

// head returns the request for its server, or for another proxy if via is not nil.
func (r *request) head(via *url.URL) string {
	target, h := r.path, r.header.endToEnd().with("Host", r.Host).framed(r.framing())
	if via != nil {
		target = "http://" + r.Host + r.path
	}
	if via != nil && via.User != nil {
		password, _ := via.User.Password()
		h = h.with("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(via.User.Username()+":"+password)))
	}
	return r.Method + " " + target + " HTTP/1.1\r\n" + h.String()
}

// A response is the head of one, as a server wrote it.
type response struct {
	// Response is net/http's reading of it, with no body.
	*http.Response
	header header
}

func readResponse(in *bufio.Reader, to *request) (*response, error) {
	start, h, err := (&lineReader{in, maxResponseHead}).head()
	if err != nil {
		return nil, err
	}
	parsed, err := http.ReadResponse(bufio.NewReader(strings.NewReader(start+"\r\n"+h.String())), to.Request) //nolint:bodyclose // only a head, in memory
	if err != nil {
		return nil, err
	}
	if parsed.StatusCode < http.StatusContinue {
		return nil, fmt.Errorf("%d is not a status", parsed.StatusCode)
	}
	return &response{parsed, h}, nil
}

// interim reports whether another response follows.
func (r *response) interim() bool {
	return r.StatusCode < http.StatusOK && r.StatusCode != http.StatusSwitchingProtocols
}

// bodiless reports whether the response has no body, whatever its header says.
func (r *response) bodiless() bool {
	return r.Request.Method == http.MethodHead || r.StatusCode < http.StatusOK ||
		r.StatusCode == http.StatusNoContent || r.StatusCode == http.StatusNotModified
}

// framing returns how the server ends the body, and how the client is to be told of that.
func (r *response) framing() (from, to framing) {
	switch {
	case r.bodiless():
		return 0, 0
	case r.TransferEncoding != nil:
		from = chunked
	case r.ContentLength < 0:
		from = untilClose
	default:
		return framing(r.ContentLength), framing(r.ContentLength)
	}
	if r.Request.ProtoAtLeast(1, 1) {
		return from, chunked
	}
	return from, untilClose
}

// head returns the response for the client. last says that the connection closes after it.
func (r *response) head(last bool) string {
	h := r.header.endToEnd()
	if _, as := r.framing(); r.bodiless() {
		h = h.without("Transfer-Encoding") // a Content-Length is that of the body left out
	} else {
		h = h.framed(as)
	}
	if last {
		h = h.with("Connection", "close")
	} else if !r.Request.ProtoAtLeast(1, 1) && r.StatusCode >= http.StatusOK {
		h = h.with("Connection", "keep-alive")
	}
	return "HTTP/1.1 " + r.Status + "\r\n" + h.String()
}
