package transport

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"github.com/meshcon/meshcon/meshcon/agent/internal/shortage"
	"github.com/meshcon/meshcon/meshcon/internal/direct"
	"github.com/meshcon/meshcon/meshcon/internal/listen"
)

// Network is the world outside the cluster, as the proxy variables describe it.
type Network struct {
	proxyFor func(*url.URL) (*url.URL, error)
}

// NewNetwork checks the proxy variables in env. It ignores one that names own,
// the agent's own proxy: in a shell set up to use the agent, it would call itself.
func NewNetwork(env httpproxy.Config, own string) (*Network, error) {
	for name, value := range map[string]*string{"HTTPS_PROXY": &env.HTTPSProxy, "HTTP_PROXY": &env.HTTPProxy} {
		if *value = strings.TrimSpace(*value); *value == "" {
			continue
		}
		u, err := parseProxy(*value)
		if err != nil {
			return nil, fmt.Errorf("%s %w", name, err)
		}
		if *value = u.String(); sameListener(u.Host, own) {
			*value = ""
		}
	}
	return &Network{proxyFor: env.ProxyFunc()}, nil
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

// ProxyFor returns the proxy for a request to u, or nil.
func (n *Network) ProxyFor(u *url.URL) (*url.URL, error) { return n.proxyFor(u) }

// Dial connects to addr for a caller, through HTTPS_PROXY unless NO_PROXY exempts it.
func (n *Network) Dial(ctx context.Context, addr string) (net.Conn, error) {
	counted := func(ctx context.Context, addr string) (net.Conn, error) {
		conn, err := listen.Dial(ctx, direct.Dialer(), "outside", addr)
		return conn, shortage.Explain(err)
	}
	return n.dial(ctx, addr, counted, counted)
}

type dialFunc func(ctx context.Context, addr string) (net.Conn, error)

func (n *Network) dial(ctx context.Context, addr string, direct, toProxy dialFunc) (net.Conn, error) {
	proxy, err := n.proxyFor(&url.URL{Scheme: "https", Host: addr})
	if err != nil {
		return nil, err
	}
	if proxy == nil {
		return direct(ctx, addr)
	}
	conn, err := dialThrough(ctx, toProxy, proxy, addr)
	if err != nil {
		return nil, fmt.Errorf("through the proxy %s (HTTPS_PROXY): %w", proxy.Host, err)
	}
	return conn, nil
}

func dialTCP(ctx context.Context, addr string) (net.Conn, error) {
	return direct.Dial(ctx, "tcp", addr)
}

// dialSpread tries a name's addresses in random order. The resolver's order would
// send every tunnel to one replica, and every redial into the same dead address.
func dialSpread(ctx context.Context, addr string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	ips, err := direct.Resolver().LookupHost(ctx, host)
	if err != nil {
		return nil, err
	}
	first := errors.New(host + " has no address")
	for _, i := range rand.Perm(len(ips)) {
		conn, err := dialTCP(ctx, net.JoinHostPort(ips[i], port))
		if err == nil {
			return conn, nil
		}
		if i == 0 {
			first = err // the same one each time, so that it is logged once
		}
	}
	return nil, first
}
