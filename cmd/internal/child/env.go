package child

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// neverProxied are this machine and the clouds' metadata servers, which refuse
// requests that came through a proxy.
var neverProxied = []string{"localhost", "127.0.0.1", "::1", "169.254.169.254", "metadata", "metadata.google.internal"}

// ProxyEnv returns env with its proxy variables, in both letter cases, naming the proxy at addr.
// It also tells Node and Java to use that proxy, since both would ignore the variables.
func ProxyEnv(env []string, addr string) []string {
	if bound, err := netip.ParseAddrPort(addr); err == nil && bound.Addr().IsUnspecified() {
		addr = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), bound.Port()).String()
	}
	exempt := slices.Clone(neverProxied)
	var result []string
	java, node := "", "1"
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		switch name {
		case "JAVA_TOOL_OPTIONS":
			java = value
			continue
		case "NODE_USE_ENV_PROXY":
			node = cmp.Or(value, node) // the user may have turned it off
			continue
		}
		switch strings.ToUpper(name) {
		case "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY":
			continue
		case "NO_PROXY":
			exempt = addExemptions(exempt, value)
			continue
		case "GCE_METADATA_HOST":
			if host, _, err := net.SplitHostPort(value); err == nil {
				value = host
			}
			exempt = addExemptions(exempt, value)
		}
		result = append(result, pair)
	}
	for _, v := range [][2]string{
		{"HTTP_PROXY", "http://" + addr},
		{"HTTPS_PROXY", "http://" + addr},
		{"ALL_PROXY", "http://" + addr}, // not SOCKS, for which httpx and others need a further library
		{"NO_PROXY", strings.Join(exempt, ",")},
	} {
		result = append(result, v[0]+"="+v[1], strings.ToLower(v[0])+"="+v[1])
	}
	return append(result, "NODE_USE_ENV_PROXY="+node, "JAVA_TOOL_OPTIONS="+javaOptions(java, addr, exempt))
}

// addExemptions leaves out entries that would take cluster names past the agent.
// The agent still honours them for the other names that they match.
func addExemptions(exempt []string, list string) []string {
	const clusterSuffix = ".svc.cluster.local"
	for entry := range strings.SplitSeq(list, ",") {
		entry = strings.TrimSpace(entry)
		suffix := "." + strings.Trim(strings.ToLower(entry), "*.")
		clusterWide := suffix == "." || strings.HasSuffix(clusterSuffix, suffix) || strings.Contains(suffix+".", ".svc.")
		if !clusterWide && !slices.Contains(exempt, entry) {
			exempt = append(exempt, entry)
		}
	}
	return exempt
}
