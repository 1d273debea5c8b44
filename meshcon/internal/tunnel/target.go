package tunnel

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
)

// maxShown bounds a target that a message quotes.
const maxShown = 300

// A Target is what an agent calls, as the app gave it. Only the gateway can tell which Service that is.
type Target struct {
	// Either Name or Addr is set.
	Name     string
	Addr     netip.Addr
	Port     uint16
	Protocol Protocol
}

// ParseTarget reads HOST:PORT, where the host is a name or an address.
func ParseTarget(hostPort string) (Target, *refusal.Error) {
	host, portText, err := net.SplitHostPort(hostPort)
	if err != nil {
		return Target{}, badName(hostPort, "is not a name and a port: write SERVICE.NAMESPACE:PORT")
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 {
		return Target{}, badName(hostPort, "has no valid port: use the Service's port number, from 1 to 65535")
	}
	if isAddress(host) {
		return Target{Addr: netip.MustParseAddr(strings.TrimSuffix(host, ".")), Port: uint16(port)}, nil
	}
	return Target{Name: host, Port: uint16(port)}, nil
}

func (t Target) String() string {
	if t.Addr.IsValid() {
		return netip.AddrPortFrom(t.Addr, t.Port).String()
	}
	if t.Port == 0 { // a lookup
		return t.Name
	}
	return net.JoinHostPort(t.Name, strconv.Itoa(int(t.Port)))
}

// Needs returns the features that a gateway must have to carry the call.
func (t Target) Needs() (needed Features) {
	if t.Protocol == UDP {
		needed = append(needed, FeatureUDP)
	}
	if t.Addr.IsValid() {
		needed = append(needed, FeatureAddress)
	}
	return needed
}

// Service reads the name as [HOST.]SERVICE[.NAMESPACE[.svc[.DOMAIN]]], in any letter
// case and with or without a final dot. A lone SERVICE is in the given namespace.
func (t Target) Service(namespace, domain string) (ServicePort, *refusal.Error) {
	if t.Addr.IsValid() {
		return ServicePort{}, badName(t.String(), "is an address, and the cluster is called only by name: write SERVICE.NAMESPACE:PORT")
	}
	labels, _ := splitName(t.Name, domain)
	if len(labels) > 3 || slices.ContainsFunc(labels, func(l string) bool { return !IsLabel(l) }) {
		return ServicePort{}, badName(t.String(), "is not the name of a Service: write SERVICE.NAMESPACE or SERVICE.NAMESPACE.svc."+domain)
	}
	p := ServicePort{Service: labels[0], Namespace: namespace, Port: t.Port, Protocol: t.Protocol}
	switch len(labels) {
	case 2:
		p.Namespace = labels[1]
	case 3:
		p.Host, p.Service, p.Namespace = labels[0], labels[1], labels[2]
	}
	return p, nil
}

// ParseService is [TargetIn] and then [Target.Service].
func ParseService(req Request, namespace, domain string) (ServicePort, *refusal.Error) {
	t, refused := TargetIn(req)
	if refused != nil {
		return ServicePort{}, refused
	}
	return t.Service(namespace, domain)
}

func badName(target, why string) *refusal.Error {
	return refusal.New(refusal.BadName, "%q %s", safetext.Printable(target, maxShown), why)
}

// A ServicePort is the port of a Service that a [Target] names.
type ServicePort struct {
	// Host is set when the name picks one endpoint of the Service.
	Host      string
	Service   string
	Namespace string
	Port      uint16
	Protocol  Protocol
}

func (p ServicePort) String() string {
	name := p.Service + "." + p.Namespace + ":" + strconv.Itoa(int(p.Port))
	if p.Host != "" {
		return p.Host + "." + name
	}
	return name
}

// InCluster reports whether a proxy must send a host name through the tunnel,
// and never outside: it is a single label, ends in .svc[.DOMAIN], or is
// [HOST.]SERVICE.NAMESPACE in a namespace of the profile.
func (p Profile) InCluster(name string) bool {
	if isAddress(name) {
		return false
	}
	labels, qualified := splitName(name, p.ClusterDomain)
	switch {
	case qualified:
		return true
	case len(labels) == 1:
		return labels[0] != "localhost"
	default:
		return len(labels) <= 3 && slices.Contains(p.Namespaces, labels[len(labels)-1])
	}
}

// splitName returns the lower-case labels of a name, less any .svc[.DOMAIN].
func splitName(name, domain string) (labels []string, qualified bool) {
	name = strings.TrimSuffix(strings.ToLower(name), ".")
	if name, qualified = strings.CutSuffix(name, ".svc."+domain); !qualified {
		name, qualified = strings.CutSuffix(name, ".svc")
	}
	return strings.Split(name, "."), qualified
}

func isAddress(name string) bool {
	_, err := netip.ParseAddr(strings.TrimSuffix(name, "."))
	return err == nil
}

// IsDomain reports whether s is lower-case DNS labels, with dots between them.
func IsDomain(s string) bool {
	return !slices.ContainsFunc(strings.Split(s, "."), func(label string) bool { return !IsLabel(label) })
}

// IsLabel reports whether s is a lower-case DNS label, as the names of
// namespaces, Services and ports are.
func IsLabel(s string) bool {
	if s == "" || len(s) > 63 || s[0] == '-' || s[len(s)-1] == '-' {
		return false
	}
	return !strings.ContainsFunc(s, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-'
	})
}
