package resolver

import (
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/userfile"
)

const (
	// ConfPath is where programs find their nameservers.
	ConfPath = "/etc/resolv.conf"
	// confCache is how long a change of that file may go unnoticed.
	confCache = time.Second
	// maxNameservers is how many of them the C library uses.
	maxNameservers = 3
)

// A Conf is a resolv.conf that is read again when it may have changed. It is safe for concurrent use.
type Conf struct {
	Path string

	mu   sync.Mutex
	text string
	read time.Time
}

func (c *Conf) current() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.read) >= confCache {
		data, _ := userfile.ReadFile(c.Path) // to a resolver, a file that cannot be read is an empty one
		c.text, c.read = string(data), time.Now()
	}
	return c.text
}

// Nameservers returns those that the file lists, or else the one that resolvers then assume.
func (c *Conf) Nameservers() (servers []netip.AddrPort) {
	for line := range strings.Lines(c.current()) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == "nameserver" && len(servers) < maxNameservers {
			if addr, err := netip.ParseAddr(fields[1]); err == nil {
				servers = append(servers, netip.AddrPortFrom(addr.Unmap(), Port))
			}
		}
	}
	if len(servers) == 0 {
		return []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:53")}
	}
	return servers
}

// Through returns the file's text with one nameserver in place of all, and [SearchDomain] first in the search path.
func (c *Conf) Through(nameserver netip.Addr) string {
	var search []string
	var others strings.Builder
	for line := range strings.Lines(c.current()) {
		switch fields := strings.Fields(line); {
		case len(fields) == 0:
		case fields[0] == "search" || fields[0] == "domain": // the last of either counts
			search = slices.DeleteFunc(fields[1:], func(domain string) bool { return domain == "." || domain == SearchDomain })
		case fields[0] == "options" || fields[0] == "sortlist":
			others.WriteString(strings.Join(fields, " ") + "\n")
		}
	}
	return "nameserver " + nameserver.String() + "\nsearch " + strings.Join(slices.Insert(search, 0, SearchDomain), " ") + "\n" + others.String()
}
