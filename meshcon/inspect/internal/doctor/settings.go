package doctor

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// settings are what the gateway's Deployment says of it.
type settings struct {
	serviceAccount string
	namespaces     []string // none means all
	issuers        []string
	audiences      []string // ISSUER=AUDIENCE
	istioNamespace []string
	clusterDomain  []string
	websocket      bool
	ownCertificate bool
}

func readSettings(pod corev1.PodSpec) *settings {
	c := pod.Containers[max(0, slices.IndexFunc(pod.Containers, func(c corev1.Container) bool { return c.Name == "gateway" }))]
	return &settings{
		serviceAccount: cmp.Or(pod.ServiceAccountName, "default"),
		namespaces:     flagValues(c, "watch-namespace"),
		issuers:        flagValues(c, "oidc-issuer"),
		audiences:      flagValues(c, "oidc-audience"),
		istioNamespace: flagValues(c, "istio-namespace"),
		clusterDomain:  flagValues(c, "cluster-domain"),
		websocket:      len(flagValues(c, "websocket-port")) > 0,
		ownCertificate: len(flagValues(c, "tls-cert-file")) > 0,
	}
}

// flagValues returns what a container's arguments give a flag, or else what its variable does.
func flagValues(c corev1.Container, flag string) []string {
	var given []string
	for args := c.Args; len(args) > 0; args = args[1:] {
		if value, found := strings.CutPrefix(args[0], "--"+flag+"="); found {
			given = append(given, value)
		} else if args[0] == "--"+flag && len(args) > 1 {
			args = args[1:]
			given = append(given, args[0])
		}
	}
	variable := "MESHCON_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
	if i := slices.IndexFunc(c.Env, func(e corev1.EnvVar) bool { return e.Name == variable }); i >= 0 && given == nil {
		given = []string{c.Env[i].Value}
	}
	return strings.Fields(strings.ReplaceAll(strings.Join(given, ","), ",", " "))
}

// setsAudience reports whether the principal's issuer has an audience of its own.
func (s *settings) setsAudience(p v1alpha1.Principal) bool {
	return s != nil && p.OIDC != nil && slices.ContainsFunc(s.audiences, func(pair string) bool { return strings.HasPrefix(pair, p.OIDC.Issuer+"=") })
}

func (s *settings) istioRoot() string {
	if s == nil || len(s.istioNamespace) == 0 {
		return "istio-system"
	}
	return s.istioNamespace[len(s.istioNamespace)-1]
}

func (s *settings) domain() string {
	if s == nil || len(s.clusterDomain) == 0 {
		return "cluster.local"
	}
	return strings.ToLower(strings.Trim(s.clusterDomain[len(s.clusterDomain)-1], "."))
}

func (s *settings) leavesOut(namespace string) bool {
	return s != nil && len(s.namespaces) > 0 && !slices.Contains(s.namespaces, namespace)
}
