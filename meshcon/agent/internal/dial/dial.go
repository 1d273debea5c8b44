// Package dial makes the connections that local programs ask the agent for. It decides
// whether each goes into the cluster or outside, and accounts for it.
package dial

import (
	"context"
	"net"
	"net/netip"
	"net/url"
	"strings"

	"github.com/meshcon/meshcon/meshcon/agent/internal/shortage"
	"github.com/meshcon/meshcon/meshcon/agent/internal/traffic"
	"github.com/meshcon/meshcon/meshcon/internal/direct"
	"github.com/meshcon/meshcon/meshcon/internal/listen"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/relay"
)

// maxAddress is more than any DNS name and port, and fits the header that opens a stream.
const maxAddress = 300

// Cluster is the way into the cluster: the agent's tunnels.
type Cluster interface {
	Dial(ctx context.Context, target tunnel.Target, caller *relay.Caller) (tunnel.Stream, error)
	Profile(ctx context.Context) (tunnel.Profile, error)
}

// Outside is the way to everything else.
type Outside interface {
	Dial(ctx context.Context, address string) (net.Conn, error)
	// DialHTTP is Dial for plain HTTP requests. It returns the machine's own proxy if the connection ends there.
	DialHTTP(ctx context.Context, address string) (net.Conn, *url.URL, error)
}

// A Dialer is safe for concurrent use. It counts and logs each dial that fails.
type Dialer struct {
	Cluster Cluster
	Outside Outside
	// Exempt are names that stay outside, though they have the form of a cluster name.
	Exempt Exemptions
	// Calls accounts for connections into the cluster, and Others for the rest.
	Calls, Others *traffic.Ledger
}

// Dial connects to HOST:PORT over TCP, in the cluster if the host is a cluster name and otherwise outside.
func (d *Dialer) Dial(ctx context.Context, address string) (Conn, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil || len(address) > maxAddress {
		return Conn{}, refusal.New(refusal.BadName, "%q is not a name and a port", safetext.Printable(address, maxAddress))
	}
	inside, err := d.InCluster(ctx, host)
	if err != nil {
		return account(d.Calls, address, nil, err)
	}
	if !inside {
		return d.dialOutside(ctx, address)
	}
	target, refused := tunnel.ParseTarget(address)
	if refused != nil {
		return account(d.Calls, address, nil, refused)
	}
	return d.Call(ctx, target, nil)
}

// DialHTTP is Dial for plain HTTP requests that this process writes. If via is
// not nil, the connection leads to that proxy, and the requests must be addressed to it.
func (d *Dialer) DialHTTP(ctx context.Context, address string) (_ net.Conn, via *url.URL, err error) {
	forHTTP := *d
	outside := &plainHTTP{Outside: d.Outside}
	forHTTP.Outside = outside
	conn, err := forHTTP.Dial(ctx, address)
	if err != nil {
		return nil, nil, err
	}
	return conn.Use(), outside.via, nil
}

// plainHTTP makes one dial with DialHTTP, and keeps the proxy that it led to.
type plainHTTP struct {
	Outside
	via *url.URL
}

func (p *plainHTTP) Dial(ctx context.Context, address string) (conn net.Conn, err error) {
	conn, p.via, err = p.DialHTTP(ctx, address)
	return conn, err
}

func (d *Dialer) dialOutside(ctx context.Context, address string) (Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, tunnel.AnswerTimeout)
	defer cancel()
	conn, err := d.Outside.Dial(ctx, address)
	return account(d.Others, address, conn, err)
}

// Call connects to a Service. That leads outside only if the gateway says that the Service is an ExternalName.
// If caller is not nil, its first bytes are sent without waiting for the answer, which saves a round trip.
func (d *Dialer) Call(ctx context.Context, target tunnel.Target, caller *relay.Caller) (Conn, error) {
	stream, err := d.Cluster.Dial(ctx, target, caller)
	external, ok := ExternalName(err)
	if !ok {
		return account(d.Calls, describe(target), stream, err)
	}
	target = tunnel.Target{Name: external, Port: target.Port, Protocol: target.Protocol}
	if target.Protocol == tunnel.TCP {
		return d.dialOutside(ctx, target.String())
	}
	return d.DialDirect(ctx, target)
}

// DialDirect connects outside the cluster as the caller itself would have, so never through a proxy.
func (d *Dialer) DialDirect(ctx context.Context, target tunnel.Target) (Conn, error) {
	return d.DialWith(ctx, direct.Dialer(), target)
}

// DialWith is [Dialer.DialDirect] with the caller's own way to make the socket.
func (d *Dialer) DialWith(ctx context.Context, dialer net.Dialer, target tunnel.Target) (Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, tunnel.AnswerTimeout)
	defer cancel()
	var conn net.Conn
	var err error
	if target.Protocol == tunnel.UDP {
		conn, err = d.Others.Flows.Dial(ctx, dialer, "outside", target.String())
	} else {
		conn, err = listen.Dial(ctx, dialer, "outside", target.String())
	}
	if err = shortage.Explain(err); err != nil && !shortage.Is(err) {
		d.Others.Count(err) // no fault of the agent's, and the caller would have met it too
		return Conn{}, err
	}
	return account(d.Others, describe(target), conn, err)
}

// ExternalName returns the host outside the cluster that a refused call or lookup stands for, if any.
// It refuses localhost, and loopback and metadata addresses. It cannot tell where any other name leads.
func ExternalName(err error) (host string, ok bool) {
	refused := refusal.As(err)
	if refused == nil {
		return "", false
	}
	host = strings.TrimSuffix(strings.ToLower(refused.ExternalName), ".")
	if addr, err := netip.ParseAddr(host); err == nil {
		return host, !tunnel.IsSpecial(addr)
	}
	return host, tunnel.IsDomain(host) && !strings.HasSuffix("."+host, ".localhost")
}

// InCluster reports whether host is a cluster name. That can depend on the workload's
// profile. It fails if no gateway sends that in time, since a guess could send cluster traffic outside.
func (d *Dialer) InCluster(ctx context.Context, host string) (bool, error) {
	if _, err := netip.ParseAddr(host); err == nil || strings.EqualFold(host, "localhost") || d.Exempt.Has(host) {
		return false, nil
	}
	profile, err := d.Cluster.Profile(ctx)
	return profile.InCluster(host), err
}

// describe returns a target as the log gives it.
func describe(target tunnel.Target) string {
	if target.Protocol == tunnel.UDP {
		return target.String() + "/udp"
	}
	return target.String()
}
