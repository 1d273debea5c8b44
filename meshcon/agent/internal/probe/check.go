// Package probe finds out whether the app is ready for connections.
package probe

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/meshcon/meshcon/meshcon/agent/internal/app"
)

// A Check returns nil if the app is ready, and otherwise why not.
type Check func(ctx context.Context) error

// Parse returns the check that s describes: none, exec:COMMAND, or an http://, grpc:// or tcp:// URL.
// A URL with no host means this machine.
func Parse(s string, dialer *app.Dialer) (Check, error) {
	const forms = "write http://HOST:PORT/PATH, grpc://HOST:PORT[/SERVICE], tcp://HOST:PORT, exec:COMMAND or none"
	s = strings.TrimSpace(s)
	if strings.EqualFold(s, "none") {
		return func(context.Context) error { return nil }, nil
	}
	if kind, command, _ := strings.Cut(s, ":"); strings.EqualFold(kind, "exec") {
		if strings.TrimSpace(command) == "" {
			return nil, errors.New("there is no command: write exec:COMMAND, in quotes if it has spaces")
		}
		return commandCheck(command), nil
	}
	u, err := url.Parse(s)
	if err != nil || u.Host == "" {
		return nil, errors.New("not a URL: " + forms)
	}
	if u.Hostname() == "" {
		u.Host = "localhost:" + u.Port()
	}
	switch port, err := strconv.ParseUint(u.Port(), 10, 16); {
	case u.Port() != "" && (err != nil || port == 0):
		return nil, fmt.Errorf("%q is not a port: use a number from 1 to 65535", u.Port())
	case u.Scheme == "http":
		return httpCheck(dialer, u), nil
	case u.Scheme != "grpc" && u.Scheme != "tcp":
		return nil, fmt.Errorf("%s:// cannot be probed: %s", u.Scheme, forms)
	case u.Port() == "":
		return nil, errors.New("the URL has no port: " + forms)
	case u.Scheme == "grpc":
		return grpcCheck(dialer, u.Host, strings.TrimPrefix(u.Path, "/")), nil
	}
	return TCP(dialer, u.Host), nil
}

// TCP passes while addr accepts connections.
func TCP(dialer *app.Dialer, addr string) Check {
	return func(ctx context.Context) error {
		conn, err := dialer.Probe(ctx, "tcp", addr)
		if err != nil {
			return err
		}
		_ = conn.Close()
		return nil
	}
}

// httpCheck passes on a status from 200 to 399, as the kubelet's does.
func httpCheck(dialer *app.Dialer, u *url.URL) Check {
	client := &http.Client{
		Transport:     &http.Transport{DialContext: dialer.Probe, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	shown := "http://" + u.Host + u.EscapedPath() // the reason goes to the cluster, so no password or query
	return func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
		if err != nil {
			return err
		}
		req.Header.Set("User-Agent", "meshcon-probe")
		resp, err := client.Do(req)
		if err != nil {
			return fmt.Errorf("GET %s: %w", shown, errors.Unwrap(err))
		}
		_ = resp.Body.Close()
		if resp.StatusCode >= http.StatusBadRequest {
			return fmt.Errorf("GET %s answered %d %s", shown, resp.StatusCode, http.StatusText(resp.StatusCode))
		}
		return nil
	}
}
