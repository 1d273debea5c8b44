package dial

import (
	"net"
	"slices"
	"strings"
)

// Exemptions are names that stay outside the cluster whatever their form, such as
// docs.example.dev for a workload in the namespace dev. The zero value has none.
type Exemptions struct {
	hosts    []string
	suffixes []string // each starts with a dot
}

// Exempt reads a list in the form of NO_PROXY, where example.com also stands for the names under it.
func Exempt(noProxy string) Exemptions {
	var e Exemptions
	for _, entry := range strings.FieldsFunc(noProxy, func(r rune) bool { return r == ',' || r == ' ' || r == '\t' }) {
		if host, _, err := net.SplitHostPort(entry); err == nil {
			entry = host // a lookup has no port to compare
		}
		// A lone * says that the machine needs no proxy, and nothing about the cluster.
		if entry = normal(strings.TrimPrefix(entry, "*")); entry != "" {
			e.hosts, e.suffixes = append(e.hosts, entry), append(e.suffixes, "."+strings.TrimPrefix(entry, "."))
		}
	}
	return e
}

// Has reports whether host is exempt. A name under .svc never is: NO_PROXY
// often lists those, to keep them from a proxy that is outside the cluster.
func (e Exemptions) Has(host string) bool {
	host = normal(host)
	return !strings.Contains(host+".", ".svc.") &&
		(slices.Contains(e.hosts, host) || slices.ContainsFunc(e.suffixes, func(suffix string) bool { return strings.HasSuffix(host, suffix) }))
}

func normal(host string) string { return strings.TrimSuffix(strings.ToLower(host), ".") }
