package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/meshcon/meshcon/meshcon/agent/internal/app"
	"github.com/meshcon/meshcon/meshcon/agent/internal/probe"
	"github.com/meshcon/meshcon/meshcon/agent/internal/transport"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// DefaultDrainTimeout fits in the 10 s that Cloud Run and Docker allow a process to stop.
const DefaultDrainTimeout = 8 * time.Second

// Config describes an agent. It needs Gateways, Workload and Token, or else StateDir. Errors
// call a field by the flag of meshcon-agent that sets it.
type Config struct {
	// Gateways are HOST:PORT or wss://HOST[:PORT]/PATH (--gateway). They are
	// reached through HTTPS_PROXY, unless NO_PROXY exempts them.
	Gateways []string
	// DialGateway, if set, makes each connection to a replica's tunnel port, as through a
	// port-forward. Gateways then only names them in the log. The tunnel's TLS runs inside.
	DialGateway func(context.Context) (net.Conn, error)
	// GatewayHeaders are added to each WebSocket request, for an ingress with a
	// login (--gateway-header). Each is "NAME: VALUE", and none is ever logged.
	GatewayHeaders []string
	// CAFiles and CAPins are the CAs that may vouch for a gateway (--ca-file,
	// --ca-pin). With neither, the system's roots do. Files are read at every dial.
	CAFiles []string
	CAPins  []string
	// ServerName is the name in the gateway's certificate (--server-name). It
	// defaults to meshcon-gateway with a CA, and otherwise to the dialled host.
	ServerName string
	// IngressCAFile replaces the system's roots for the outer TLS of wss://.
	IngressCAFile string
	// NoBBR leaves the tunnels' congestion control to the system (--no-bbr).
	NoBBR bool

	// Workload is the RemoteWorkload to connect as: NAMESPACE/NAME.
	Workload string
	// Token proves that this agent is one of the workload's principals.
	Token TokenSource
	// StateDir takes the place of Token for a machine that has enrolled: see [Enrol]. It supplies
	// Workload, the CAs to trust beside CAFiles and CAPins, and the defaults of Gateways and Instance.
	StateDir string
	// Instance and Version are labels for people. Instance defaults to the host name.
	Instance string
	Version  string

	// Ports are served from TCP addresses. [Agent.Listen] serves one in this process.
	Ports []Port
	// UDPPorts are the declared ports whose protocol is UDP (--port NAME=PORT/udp).
	UDPPorts []Port
	// Probe says whether the app is ready: an http://, grpc:// or tcp:// URL, exec:COMMAND for a shell
	// command, or none for always. By default it is ready while every served TCP port takes connections.
	Probe string
	// DialFrom is the source address of connections to the app (--dial-from). One on loopback
	// applies only to an app on loopback. By default the kernel chooses, and such an app sees 127.0.0.1 or ::1.
	DialFrom netip.Addr
	// ProxyProtocol names those of Ports whose connections begin with a PROXY v2 header (--proxy-protocol).
	ProxyProtocol []string
	// Ingress takes connections from Cloud Run's front end. An agent that has it and
	// calls no Service may leave out Gateways, Workload and Token.
	Ingress Ingress

	// Forwards are local ports that each lead to one Service, and UDPForwards the same for UDP.
	Forwards    []Forward
	UDPForwards []Forward
	// ProxyAddr is where to serve an HTTP and SOCKS5 proxy (--proxy), and
	// HealthAddr /healthz, /readyz and /metrics. Each is HOST:PORT, or empty for off.
	ProxyAddr  string
	HealthAddr string
	// Capture leads ordinary programs' calls into the cluster.
	Capture Capture

	// Tunnels is how many replicas to stay connected to. It defaults to 2.
	Tunnels int
	// NoResume makes each connection end with its tunnel, and keeps to one tunnel for each replica (--no-resume).
	NoResume bool
	// DrainTimeout bounds the drain that ends [Agent.Run]. It defaults to
	// [DefaultDrainTimeout]; a negative value means no drain.
	DrainTimeout time.Duration
	// Sidecar says that the app is stopped at the same moment as the agent. Forwards
	// and the proxy then stay open for most of DrainTimeout, even with no connection.
	Sidecar bool
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// A Port serves the workload's declared port Name from Addr, a HOST:PORT.
// Here and wherever the agent listens, the host localhost is both 127.0.0.1 and ::1.
type Port struct{ Name, Addr string }

// A Forward listens on Addr, a HOST:PORT, and calls Target, a SERVICE[.NAMESPACE]:PORT.
type Forward struct{ Addr, Target string }

// A TokenSource returns a bearer token. It is asked afresh for every admission
// and renewal. While it fails or is slow, its last token serves until that expires.
// It should return when ctx ends. Its errors are logged, so must hold no secret.
type TokenSource func(ctx context.Context) (string, error)

// Validate reports the first mistake in c. It reads no file and uses no network.
func (c Config) Validate() error {
	_, err := c.parse()
	return err
}

// parsed is the text of a Config in the forms that the parts take.
type parsed struct {
	addresses       []transport.Address
	header          http.Header
	pins            []string
	namespace, name string
	app             *app.Dialer
	probe           probe.Check // nil for the default
}

func (c Config) parse() (p parsed, err error) {
	if !c.onlyCalled() {
		if p, err = c.parseTunnel(); err != nil {
			return p, err
		}
	}
	p.app = &app.Dialer{Source: c.DialFrom.Unmap()}
	if p.app.Proxied, err = parseEach("--proxy-protocol", c.ProxyProtocol, c.tcpAddrOf); err != nil {
		return p, err
	}
	if c.Probe != "" {
		if p.probe, err = probe.Parse(c.Probe, p.app); err != nil {
			return p, fmt.Errorf("--probe: %w", err)
		}
	}
	return p, cmp.Or(c.checkPorts(), c.checkDialFrom(p.app), c.checkListeners(), c.Ingress.check(), c.Capture.check())
}

// parseTunnel reads what it takes to be admitted by a gateway.
func (c Config) parseTunnel() (p parsed, err error) {
	enrolled := c.StateDir != ""
	if len(c.Gateways) == 0 && !enrolled {
		return p, errors.New("--gateway is required: give MCON_ADDR from the gateway's mesh-env ConfigMap")
	}
	if p.addresses, err = parseEach("--gateway", c.Gateways, transport.ParseAddress); err != nil {
		return p, err
	}
	if p.header, err = transport.ParseHeaders(c.GatewayHeaders); err != nil {
		return p, fmt.Errorf("--gateway-header %w", err)
	}
	for _, address := range p.addresses {
		if len(p.header) > 0 && !address.IsWebSocket() {
			return p, fmt.Errorf("--gateway-header is for an ingress, and --gateway %s is not a WebSocket: write wss://HOST/PATH, or leave out the header", address)
		}
	}
	if p.pins, err = parseEach("--ca-pin", c.CAPins, transport.ParsePin); err != nil {
		return p, err
	}
	p.namespace, p.name, _ = strings.Cut(c.Workload, "/")
	if valid := tunnel.IsLabel(p.namespace) && tunnel.IsDomain(p.name); !valid && (c.Workload != "" || !enrolled) {
		return p, fmt.Errorf("--workload %q is not a RemoteWorkload: write NAMESPACE/NAME, in lower case", c.Workload)
	}
	if c.Token == nil && !enrolled {
		return p, errors.New("a token is required: give --token-file, --token-command or --token-source, or enrol this machine with --state-dir")
	}
	if c.Token != nil && enrolled {
		return p, errors.New("an enrolled machine needs no token: leave out --state-dir, or else --token-file, --token-command and --token-source")
	}
	if c.Tunnels < 0 {
		return p, errors.New("the number of tunnels is negative")
	}
	return p, nil
}

// calls reports whether local programs have a way to call Services.
func (c Config) calls() bool {
	return len(c.Forwards)+len(c.UDPForwards) > 0 || c.ProxyAddr != "" || c.Capture.Mode != ""
}

func parseEach[T any](flag string, texts []string, parse func(string) (T, error)) ([]T, error) {
	var values []T
	for _, text := range texts {
		v, err := parse(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
		values = append(values, v)
	}
	return values, nil
}

func (c Config) checkPorts() error {
	ports := slices.Concat(c.Ports, c.UDPPorts)
	for i, port := range ports {
		if err := checkPortName(port.Name); err != nil {
			return fmt.Errorf("--port: %w", err)
		}
		if slices.ContainsFunc(ports[:i], func(p Port) bool { return p.Name == port.Name }) {
			return fmt.Errorf("--port %s is given twice: serve each port from one address", port.Name)
		}
		if err := checkAddr(port.Addr, 1); err != nil {
			return fmt.Errorf("--port %s: %w", port.Name, err)
		}
	}
	return nil
}

// tcpAddrOf returns the address from which a TCP port is served.
func (c Config) tcpAddrOf(name string) (string, error) {
	for _, port := range c.Ports {
		if port.Name == name {
			return port.Addr, nil
		}
	}
	return "", fmt.Errorf("%q is not a served TCP port: give the NAME of a --port NAME=PORT", name)
}

func (c Config) checkDialFrom(dialer *app.Dialer) error {
	if from := dialer.Source; from.IsUnspecified() || from.IsMulticast() || from.Zone() != "" {
		return fmt.Errorf("--dial-from %s cannot be a source: give one address of this machine, such as 127.0.0.6", from)
	}
	for _, port := range slices.Concat(c.Ports, c.UDPPorts) {
		if err := dialer.Check(port.Addr, c.Capture.Mode == CaptureCommand); err != nil {
			return fmt.Errorf("--port %s: %w", port.Name, err)
		}
	}
	return nil
}

func checkPortName(name string) error {
	if !tunnel.IsLabel(name) {
		return fmt.Errorf("%q is not a port's name: use one from the RemoteWorkload's spec.ports", name)
	}
	return nil
}

func (c Config) checkListeners() error {
	for _, f := range slices.Concat(c.Forwards, c.UDPForwards) {
		if err := checkAddr(f.Addr, 0); err != nil {
			return fmt.Errorf("--forward: %w", err)
		}
		if err := ValidateTarget(f.Target); err != nil {
			return fmt.Errorf("--forward: %w", err)
		}
	}
	for _, l := range []struct{ flag, addr string }{{"--proxy", c.ProxyAddr}, {"--health-addr", c.HealthAddr}} {
		if err := checkAddr(l.addr, 0); l.addr != "" && err != nil {
			return fmt.Errorf("%s: %w", l.flag, err)
		}
	}
	return nil
}

// checkAddr accepts HOST:PORT. A listener's port may be 0, for any free one.
func checkAddr(addr string, lowestPort uint64) error {
	host, port, err := net.SplitHostPort(addr)
	if err != nil || strings.Contains(addr, "/") || net.JoinHostPort(host, port) != addr {
		return fmt.Errorf("%q is not an address: write HOST:PORT, with an IPv6 host in brackets", addr)
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n < lowestPort {
		return fmt.Errorf("%q is not a port: use a number from 1 to 65535", port)
	}
	return nil
}

// ValidateTarget reports whether target has the form of a Service's name and port.
// Only the gateway knows the cluster's domain, so any is accepted here.
func ValidateTarget(target string) error {
	domain := "cluster.local"
	if host, _, err := net.SplitHostPort(target); err == nil {
		if _, given, _ := strings.Cut(strings.TrimSuffix(strings.ToLower(host), "."), ".svc."); tunnel.IsDomain(given) {
			domain = given
		}
		if strings.ContainsFunc(host, func(r rune) bool { return r > unicode.MaxASCII }) {
			return fmt.Errorf("%q is not the name of a Service: write it in ASCII", target)
		}
	}
	if _, refused := tunnel.ParseService(tunnel.Request{Authority: target}, "", domain); refused != nil {
		return refused
	}
	return nil
}
