package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/meshcon/meshcon/meshcon/agent/internal/shortage"
	"github.com/meshcon/meshcon/meshcon/internal/direct"
	"github.com/meshcon/meshcon/meshcon/internal/listen"
)

// Only some programs obey ALL_PROXY, so it can be set on a machine where it does not work, or
// is not needed. It is therefore raced against a direct connection.
const (
	// directHeadStart is how long the gateway is tried directly before ALL_PROXY is tried too.
	directHeadStart = time.Second
	// proxyHeadStart is how long a caller's target is tried through ALL_PROXY before it is tried directly too.
	proxyHeadStart = 5 * time.Second
)

// ProxyEnv is the proxy variables.
type ProxyEnv struct {
	httpproxy.Config
	// AllProxy stands in for HTTPProxy or HTTPSProxy where that is empty.
	AllProxy string
}

// ReadProxyEnv reads this process's variables.
func ReadProxyEnv() ProxyEnv {
	return ProxyEnv{*httpproxy.FromEnvironment(), cmp.Or(os.Getenv("ALL_PROXY"), os.Getenv("all_proxy"))}
}

// Network is the world outside the cluster, as the proxy variables describe it.
type Network struct {
	proxyFor, allProxyFor func(*url.URL) (*url.URL, error)
	// badAllProxy says why ALL_PROXY is not used.
	badAllProxy error
}

// NewNetwork checks the proxy variables in env. It ignores one that names own,
// the agent's own proxy: in a shell set up to use the agent, it would call itself.
func NewNetwork(env ProxyEnv, own string) (n *Network, err error) {
	if env.HTTPSProxy, err = cleanProxy("HTTPS_PROXY", env.HTTPSProxy, own); err != nil {
		return nil, err
	}
	if env.HTTPProxy, err = cleanProxy("HTTP_PROXY", env.HTTPProxy, own); err != nil {
		return nil, err
	}
	all, unusable := cleanProxy("ALL_PROXY", env.AllProxy, own)
	fallback := httpproxy.Config{HTTPProxy: all, HTTPSProxy: all, NoProxy: env.NoProxy}
	return &Network{proxyFor: env.ProxyFunc(), allProxyFor: fallback.ProxyFunc(), badAllProxy: unusable}, nil
}

func cleanProxy(name, value, own string) (string, error) {
	if value = strings.TrimSpace(value); value == "" {
		return "", nil
	}
	u, err := parseProxy(value)
	if err != nil {
		return "", fmt.Errorf("%s %w", name, err)
	}
	if sameListener(u.Host, own) {
		return "", nil
	}
	return u.String(), nil
}

var proxyPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

// parseProxy never quotes its input, which may hold a password.
func parseProxy(s string) (*url.URL, error) {
	if !strings.Contains(s, "://") {
		s = "http://" + s
	}
	u, err := url.Parse(s)
	if err != nil || u.Hostname() == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return nil, errors.New("is not a URL: write http://[USER:PASSWORD@]HOST:PORT, and percent-encode any / ? # % or space in the password")
	}
	if u.Scheme == "socks" { // as GNOME writes it
		u.Scheme = "socks5"
	}
	port, ok := proxyPorts[u.Scheme]
	if !ok {
		return nil, errors.New("has an unknown scheme: use http://, https:// or socks5://")
	}
	if u.Port() == "" {
		u.Host = net.JoinHostPort(u.Hostname(), port)
	}
	return u, nil
}

func sameListener(a, b string) bool {
	hostA, portA, _ := net.SplitHostPort(a)
	hostB, portB, _ := net.SplitHostPort(b)
	return portA == portB && (hostA == hostB || isThisMachine(hostA) && isThisMachine(hostB))
}

func isThisMachine(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return host == "" || host == "localhost" || ip.IsLoopback() || ip.IsUnspecified()
}

type dialFunc func(ctx context.Context, addr string) (net.Conn, error)

// dialCounted is for callers, who may not take the descriptors that the tunnels need.
func dialCounted(ctx context.Context, addr string) (net.Conn, error) {
	conn, err := listen.Dial(ctx, direct.Dialer(), "outside", addr)
	return conn, shortage.Explain(err)
}

// A hop is a proxy, and the variable that names it. Its zero value is no proxy.
type hop struct {
	*url.URL
	variable string
}

func (h hop) optional() bool { return h.variable == "ALL_PROXY" }

func (h hop) speaksHTTP() bool { return h.Scheme == "http" || h.Scheme == "https" }

func (h hop) explain(err error) error {
	return fmt.Errorf("through the proxy %s (%s): %w", h.Host, h.variable, err)
}

// hopFor returns the proxy for requests of a scheme to addr, unless NO_PROXY exempts that.
func (n *Network) hopFor(scheme, addr string) hop {
	// The only error is that HTTP_PROXY is not to be trusted under CGI.
	if proxy, _ := n.proxyFor(&url.URL{Scheme: scheme, Host: addr}); proxy != nil {
		return hop{proxy, strings.ToUpper(scheme) + "_PROXY"}
	}
	if proxy, _ := n.allProxyFor(&url.URL{Scheme: scheme, Host: addr}); proxy != nil {
		return hop{proxy, "ALL_PROXY"}
	}
	return hop{}
}

// Dial connects to addr for a caller, through HTTPS_PROXY or else ALL_PROXY.
func (n *Network) Dial(ctx context.Context, addr string) (net.Conn, error) {
	via := n.hopFor("https", addr)
	return n.dialForCaller(ctx, via, addr, func(ctx context.Context) (net.Conn, error) { return dialThrough(ctx, dialCounted, via, addr) })
}

// DialHTTP connects for a caller's plain HTTP requests to addr. If it returns a proxy, the connection
// ends there and the requests must be addressed to it: such proxies seldom allow CONNECT to port 80.
func (n *Network) DialHTTP(ctx context.Context, addr string) (net.Conn, *url.URL, error) {
	via := n.hopFor("http", addr)
	if via.URL == nil || via.optional() && !n.hopFor("https", addr).optional() {
		conn, err := n.Dial(ctx, addr) // HTTPS_PROXY may be the only way out
		return conn, nil, err
	}
	var toProxy net.Conn
	conn, err := n.dialForCaller(ctx, via, addr, func(ctx context.Context) (_ net.Conn, err error) {
		if !via.speaksHTTP() {
			return dialThrough(ctx, dialCounted, via, addr)
		}
		toProxy, err = dialProxy(ctx, dialCounted, via, nil)
		return toProxy, err
	})
	if err != nil || conn != toProxy {
		return conn, nil, err
	}
	return conn, via.URL, nil
}

// dialForCaller prefers ALL_PROXY to a direct connection, as the caller would have.
func (n *Network) dialForCaller(ctx context.Context, via hop, addr string, through attempt) (net.Conn, error) {
	straight := func(ctx context.Context) (net.Conn, error) { return dialCounted(ctx, addr) }
	return n.dial(ctx, route{via: via, straight: straight, through: through, proxyFirst: true})
}

// dialGateway goes through HTTPS_PROXY if that is set, and otherwise prefers a direct connection to ALL_PROXY.
func (n *Network) dialGateway(ctx context.Context, addr string) (net.Conn, error) {
	via := n.hopFor("https", addr)
	return n.dial(ctx, route{
		via:      via,
		straight: func(ctx context.Context) (net.Conn, error) { return dialSpread(ctx, addr) },
		through:  func(ctx context.Context) (net.Conn, error) { return dialThrough(ctx, dialTCP, via, addr) },
	})
}

// A route is the two ways to one address.
type route struct {
	via               hop
	straight, through attempt
	// proxyFirst says which of them has the head start, if the proxy is optional.
	proxyFirst bool
}

func (n *Network) dial(ctx context.Context, r route) (net.Conn, error) {
	switch {
	case r.via.URL == nil:
		conn, err := r.straight(ctx)
		return conn, besides(err, n.badAllProxy)
	case !r.via.optional():
		return r.through(ctx)
	case r.proxyFirst:
		conn, errs := race(ctx, proxyHeadStart, r.through, r.straight)
		return conn, besides(errs[1], errs[0])
	}
	conn, errs := race(ctx, directHeadStart, r.straight, r.through)
	return conn, besides(errs[0], errs[1])
}

// besides adds to the failure of a direct connection why ALL_PROXY did not help. It adds
// only the text, since a [RejectedError] would slow the retries of a direct path that may soon be back.
func besides(err, allProxy error) error {
	if err == nil || allProxy == nil {
		return err
	}
	return fmt.Errorf("%w; and %s", err, allProxy.Error())
}
