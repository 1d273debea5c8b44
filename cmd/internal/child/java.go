package child

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// maxJavaExemptions bounds nonProxyHosts, since Java 8 ignores a JAVA_TOOL_OPTIONS of over 1 KiB.
// A host that is left out is still dialled directly, by the agent.
const maxJavaExemptions = 512

const javaProperties = "-Dhttp.proxyHost=%[1]s -Dhttp.proxyPort=%[2]s -Dhttps.proxyHost=%[1]s -Dhttps.proxyPort=%[2]s -Dhttp.nonProxyHosts=%[3]s"

var (
	// ourProperties matches what an outer wrapper has appended.
	ourProperties = regexp.MustCompile(`(^| )` + fmt.Sprintf(javaProperties, `\S+`, `\d+`, `localhost\|127\.\*\S*`))
	nonProxyHosts = regexp.MustCompile(`-Dhttp\.nonProxyHosts=["']?([^\s"']*)`)
	// javaPattern is what nonProxyHosts can hold with no quoting. Java knows no CIDRs or ports.
	javaPattern = regexp.MustCompile(`^([\w.*-]+|\[[\da-fA-F:.]+\])$`)
)

// javaOptions appends the proxy at addr to a value of JAVA_TOOL_OPTIONS, since Java reads
// no proxy variable. Of two values for one property, it takes the later.
func javaOptions(options, addr string, exempt []string) string {
	options = ourProperties.ReplaceAllString(options, "")
	wanted := []string{"localhost", "127.*"}
	for _, match := range nonProxyHosts.FindAllStringSubmatch(options, -1) {
		wanted = addExemptions(wanted, strings.ReplaceAll(match[1], "|", ","))
	}
	for _, entry := range exempt {
		wanted = append(wanted, javaPatterns(entry)...)
	}
	var hosts []string
	size := 0
	for _, pattern := range wanted {
		if javaPattern.MatchString(pattern) && !slices.Contains(hosts, pattern) && size+len(pattern) < maxJavaExemptions {
			hosts, size = append(hosts, pattern), size+len(pattern)+1
		}
	}
	host, port, _ := net.SplitHostPort(addr)
	if options != "" {
		options += " "
	}
	return options + fmt.Sprintf(javaProperties, host, port, strings.Join(hosts, "|"))
}

// javaPatterns translates an entry of NO_PROXY, in which a domain stands for its subdomains too.
func javaPatterns(entry string) []string {
	switch ip, err := netip.ParseAddr(entry); {
	case ip.Is6():
		return []string{"[" + entry + "]"}
	case err == nil, slices.Contains(neverProxied, entry), strings.HasPrefix(entry, "*"):
		return []string{entry}
	case strings.HasPrefix(entry, "."):
		return []string{"*" + entry}
	}
	return []string{entry, "*." + entry}
}
