package idtoken

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"

	"github.com/meshcon/meshcon/meshcon/internal/direct"
	"github.com/meshcon/meshcon/meshcon/internal/userfile"
)

const (
	// maxDocument bounds a discovery document or a key set, and maxHeader the header before it.
	maxDocument = 1 << 20
	maxHeader   = 64 << 10
)

// CheckURL reports whether text can be an issuer's URL.
func CheckURL(text string) error {
	u, err := url.Parse(text)
	if err != nil || !secure(u) || u.Host == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return fmt.Errorf("%q is not an issuer: write the https:// URL that its tokens have in their iss claim", text)
	}
	return nil
}

// secure reports whether nobody on the network could swap the keys that come from u.
func secure(u *url.URL) bool {
	addr, _ := netip.ParseAddr(u.Hostname())
	return u.Scheme == "https" || u.Scheme == "http" && addr.IsLoopback()
}

// NewClient returns the client for [NewIssuer]. It trusts the system's roots, and those in caFile if that is set.
func NewClient(caFile string) (*http.Client, error) {
	roots, err := userfile.SystemPoolWith(caFile)
	if err != nil {
		return nil, fmt.Errorf("--oidc-ca-file: %w", err)
	}
	return &http.Client{Transport: strict{&http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		TLSClientConfig:        &tls.Config{RootCAs: roots},
		DialContext:            dial,
		TLSHandshakeTimeout:    fetchTimeout,
		MaxResponseHeaderBytes: maxHeader,
		// Fetches are minutes apart, and a kept connection would not outlive a freeze.
		DisableKeepAlives: true,
	}}}, nil
}

// dial outlives the request that began it, so it needs a bound of its own.
func dial(ctx context.Context, network, addr string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	return direct.Dial(ctx, network, addr)
}

// strict takes only a 200 of bounded size. So no redirect leads away from the
// issuer, and no error page reaches a message.
type strict struct{ next http.RoundTripper }

func (s strict) RoundTrip(req *http.Request) (*http.Response, error) {
	if !secure(req.URL) {
		return nil, errors.New("keys are fetched only over https")
	}
	resp, err := s.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		_ = resp.Body.Close()
		return nil, fmt.Errorf("it answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	resp.Body = http.MaxBytesReader(nil, resp.Body, maxDocument)
	return resp, nil
}
