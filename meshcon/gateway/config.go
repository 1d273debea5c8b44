package gateway

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// Config is the settings of one replica. Start from [DefaultConfig]. Each field
// stands for the flag of `meshcon gateway` that errors name.
type Config struct {
	// Kubernetes is how to reach the API server.
	Kubernetes *rest.Config
	// Logger is slog's default if nil.
	Logger *slog.Logger
	// AccessLog writes a line to it for each connection.
	AccessLog bool

	// Namespace holds the Leases, the CA's Secret and mesh-env.
	Namespace string
	// PodName and PodIPs, at most one of each family, are this replica's. No Pod need exist.
	PodName string
	PodIPs  []netip.Addr
	// WatchNamespaces are those that it serves. None means all.
	WatchNamespaces []string
	ClusterDomain   string
	// DrainTimeout is how long open connections get once Run's context has ended.
	DrainTimeout time.Duration
	// MaxBufferedMiB bounds the bytes that tunnels and HBONE connections together hold for slow readers.
	MaxBufferedMiB int
	// NoResume makes each connection end with its tunnel.
	NoResume bool
	// NoBBR leaves the tunnels' congestion control to the system.
	NoBBR bool

	// Bind is where every port but the admin one listens. None means all addresses.
	Bind       []netip.Addr
	TunnelPort uint16
	// These ports are off at 0.
	WebSocketPort, SNIPort, HBONEPort, HealthPort uint16
	// WorkloadPorts, as "FIRST-LAST", are the listeners that EndpointSlices point at.
	WorkloadPorts string
	// SliceOwner names a ClusterRole that owns the EndpointSlices, so that they go with it. If empty, each is its workload's.
	SliceOwner string
	// AdminAddr serves the status page and pprof, without authentication. Empty is off.
	AdminAddr string

	// Audience is what tokens must carry.
	Audience string
	// TLSCertFile and TLSKeyFile replace the gateway's own CA.
	TLSCertFile, TLSKeyFile string

	// DNSPort, unless 0, serves DNSZone from Pods' annotations. DNSNameservers are the zone's NS records.
	DNSPort        uint16
	DNSZone        string
	DNSNameservers []string
	// PublishLookups keeps PodServices in the namespaces that ask for them.
	PublishLookups bool
	// WebhookURLs get workloads' changes, signed with the key in WebhookSecretFile if that is set.
	WebhookURLs       []string
	WebhookSecretFile string

	OIDC     OIDCConfig
	CloudRun CloudRunConfig
	Istio    IstioConfig
}

// DefaultConfig returns the defaults. Kubernetes, PodName and PodIPs have none.
func DefaultConfig() Config {
	return Config{
		AccessLog:      true,
		Namespace:      "meshcon-system",
		ClusterDomain:  "cluster.local",
		DrainTimeout:   25 * time.Second,
		MaxBufferedMiB: 256,
		TunnelPort:     tunnel.DefaultPort,
		SNIPort:        15443,
		HBONEPort:      15008,
		HealthPort:     15021,
		WorkloadPorts:  "20000-29999",
		AdminAddr:      "127.0.0.1:15000",
		Audience:       tunnel.DefaultAudience,
		OIDC:           defaultOIDC(),
		CloudRun:       defaultCloudRun(),
		Istio:          defaultIstioConfig(),
	}
}

// Validate returns the first mistake in the settings. It opens no file and no connection.
func (c Config) Validate() error {
	for _, check := range []func() error{c.checkNames, c.checkAddresses, c.checkPorts, c.checkSettings, c.checkOIDC, c.CloudRun.check, c.checkDNS, c.checkWebhooks, c.Istio.check} {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

func (c Config) checkNames() error {
	switch {
	case !tunnel.IsLabel(c.Namespace):
		return fmt.Errorf("--namespace %q is not the name of a namespace", c.Namespace)
	case c.PodName == "":
		return errors.New("this replica has no name: set --pod-name, or POD_NAME from the downward API")
	case len(c.PodName) > 63 || len(validation.IsDNS1123Subdomain(c.PodName)) > 0:
		return fmt.Errorf("--pod-name %q becomes a label value: use at most 63 lower-case letters, digits, hyphens and dots", c.PodName)
	case len(validation.IsDNS1123Subdomain(c.clusterDomain())) > 0:
		return fmt.Errorf("--cluster-domain %q is not a domain name, such as cluster.local", c.ClusterDomain)
	}
	for _, ns := range c.WatchNamespaces {
		if !tunnel.IsLabel(ns) {
			return fmt.Errorf("--watch-namespace %q is not the name of a namespace: leave the flag out to watch all", ns)
		}
	}
	return nil
}

func (c Config) clusterDomain() string { return strings.Trim(strings.ToLower(c.ClusterDomain), ".") }

func (c Config) checkAddresses() error {
	if len(c.PodIPs) == 0 {
		return errors.New("this replica has no address: set --pod-ip, or POD_IP from the downward API")
	}
	for i, ip := range c.PodIPs {
		switch {
		case !ip.IsGlobalUnicast() || ip.Zone() != "" || ip.Is4In6():
			return fmt.Errorf("--pod-ip %s cannot stand in an EndpointSlice: give an address that pods can reach, not a loopback or link-local one", ip)
		case slices.ContainsFunc(c.PodIPs[:i], func(other netip.Addr) bool { return other.Is4() == ip.Is4() }):
			return fmt.Errorf("--pod-ip %s is the second of its family: give at most one IPv4 and one IPv6 address", ip)
		}
	}
	if _, _, err := net.SplitHostPort(c.AdminAddr); err != nil && c.AdminAddr != "" {
		return fmt.Errorf("--admin-addr %q is not an address: write HOST:PORT, or \"\" for none", c.AdminAddr)
	}
	return nil
}

// A namedPort is a port and the flag that sets it.
type namedPort struct {
	flag   string
	number uint16
}

func (c Config) ports() []namedPort {
	return []namedPort{
		{"--tunnel-port", c.TunnelPort}, {"--websocket-port", c.WebSocketPort}, {"--sni-port", c.SNIPort},
		{"--hbone-port", c.HBONEPort}, {"--health-port", c.HealthPort}, {"--dns-port", c.DNSPort},
	}
}

func (c Config) checkPorts() error {
	workloadPorts, err := discovery.ParsePortRange(c.WorkloadPorts)
	if err != nil {
		return fmt.Errorf("--workload-ports: %w", err)
	}
	if c.TunnelPort == 0 {
		return errors.New("--tunnel-port cannot be 0: agents connect there")
	}
	taken := map[uint16]string{}
	for _, p := range c.ports() {
		switch {
		case p.number == 0:
		case taken[p.number] != "":
			return fmt.Errorf("%s and %s are both %d: give each its own port", taken[p.number], p.flag, p.number)
		case workloadPorts.Contains(p.number):
			return fmt.Errorf("%s %d lies within --workload-ports %s: move one of them", p.flag, p.number, workloadPorts)
		}
		taken[p.number] = p.flag
	}
	return nil
}

func (c Config) checkSettings() error {
	switch {
	case c.Audience == "":
		return errors.New("--audience cannot be empty: any token of the cluster would do")
	case c.MaxBufferedMiB < 1 || c.MaxBufferedMiB > 1<<20:
		return fmt.Errorf("--max-buffered-mib %d is not a number of mebibytes from 1 to 1048576: a quarter of the memory limit suits", c.MaxBufferedMiB)
	case c.DrainTimeout < 0:
		return errors.New("--drain-timeout cannot be negative")
	case (c.TLSCertFile == "") != (c.TLSKeyFile == ""):
		return errors.New("--tls-cert-file and --tls-key-file go together: give both, or neither for the gateway's own CA")
	}
	return nil
}
