package connect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const meshEnvName = "mesh-env"

// meshEnv is what the gateway publishes for agents. Any of it may be empty.
type meshEnv struct {
	address, audience string
	// A gateway has the pin of its own CA, or else a name in the certificate that it was given.
	pin, serverName string
}

// readEnv reads mesh-env, checks that its gateway serves the workload's namespace, and chooses the way there.
func (s *Session) readEnv(ctx context.Context) error {
	home, given := s.opts.GatewayNamespace, s.opts.Agent
	found, err := s.api.CoreV1().ConfigMaps(home).Get(ctx, meshEnvName, metav1.GetOptions{})
	switch {
	case err != nil && !s.needsEnv():
		return nil
	case apierrors.IsNotFound(err):
		return fmt.Errorf("there is no ConfigMap %s/%s, so no gateway has run in that namespace: "+
			"give --gateway-namespace if it is elsewhere, or see what `meshcon doctor` says", home, meshEnvName)
	case err != nil:
		return fmt.Errorf("reading ConfigMap %s/%s: %w", home, meshEnvName, err)
	}
	data := found.Data
	s.env = meshEnv{
		address: cmp.Or(data["MCON_ADDR"], data["IMCON_ADDR"]), audience: data["AUDIENCE"],
		pin: data["CA_PIN"], serverName: data["SERVER_NAME"],
	}
	s.forwards = len(given.Gateways) == 0 && (s.opts.PortForward || s.env.address == "")

	namespace, watched := s.opts.Workload.Namespace, data["WATCH_NAMESPACES"]
	if watched != "" && !slices.Contains(strings.Split(watched, ","), namespace) {
		return fmt.Errorf("the gateway in %s does not watch the namespace %s, only %q: choose one of those with -n, or add %[2]s to the chart's watchNamespaces",
			home, namespace, watched)
	}
	return nil
}

// needsEnv is false if the flags say all that mesh-env would.
func (s *Session) needsEnv() bool {
	given := s.opts.Agent
	return len(given.Gateways) == 0 || !hasCA(given) || s.opts.Audience == "" && given.Token == nil
}
