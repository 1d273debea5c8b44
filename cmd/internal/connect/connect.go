// Package connect sets an agent up from a kubeconfig: it finds the gateway, makes
// the tokens and, if no workload is named, keeps a temporary one.
package connect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/meshcon/meshcon/meshcon/agent"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

const (
	// signInTimeout is added to the start's time when a credential plugin may have to ask a person.
	signInTimeout = 2 * time.Minute
	// StopTimeout bounds the end of an interrupted [Session.Open], and the [Session.Close] after it.
	StopTimeout = requestTimeout + closeTimeout
)

// Options are what the user has said. Whatever they have set wins over what the cluster says.
type Options struct {
	Cluster          *rest.Config
	GatewayNamespace string
	// Workload has no name if a temporary one is wanted.
	Workload types.NamespacedName
	// Agent holds the agent's flags.
	Agent    agent.Config
	Audience string
	// PortForward goes through the API server even if a balancer has an address.
	PortForward bool
	// Timeout bounds [Session.Open].
	Timeout time.Duration
}

// A Session is the cluster's side of one run of an agent.
type Session struct {
	opts      Options
	api       *api
	env       meshEnv
	temporary *temporary // nil for a named workload
	account   string     // the ServiceAccount whose tokens are made; empty if the user brings a token
	forwards  bool       // the gateway is reached by port-forward

	first     string // the token that Open made
	firstTime time.Time
}

// New returns a Session that has yet to ask the cluster anything.
func New(opts Options) (*Session, error) {
	api, err := newAPI(opts.Cluster)
	if err != nil {
		return nil, err
	}
	s := &Session{opts: opts, api: api}
	if opts.Workload.Name == "" {
		s.temporary = newTemporary(api, opts.Workload.Namespace, opts.Agent)
		s.opts.Workload.Name, s.account = s.temporary.name, s.temporary.name
	}
	return s, nil
}

// Open gets all that the agent needs. It fails on whatever waiting would not mend.
// Call Close afterwards, even then.
func (s *Session) Open(ctx context.Context) error {
	timeout := s.opts.Timeout
	if s.opts.Cluster.ExecProvider != nil {
		timeout += signInTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer s.api.hangUp()

	var errAccount error
	var wg sync.WaitGroup
	if s.temporary == nil && s.opts.Agent.Token == nil {
		wg.Go(func() { s.account, errAccount = s.findAccount(ctx) })
	}
	errEnv := s.readEnv(ctx)
	wg.Wait()
	if err := cmp.Or(errEnv, errAccount); err != nil {
		return s.explain(ctx, err)
	}

	var errForward error
	if s.forwards {
		wg.Go(func() { errForward = s.checkPortForward(ctx) })
	}
	var errToken error
	if s.account != "" {
		s.first, errToken = s.makeToken(ctx)
		s.firstTime = time.Now()
	}
	wg.Wait()
	return cmp.Or(s.explain(ctx, errToken), errForward)
}

// findAccount returns the first ServiceAccount among the named workload's principals.
func (s *Session) findAccount(ctx context.Context) (string, error) {
	key := s.opts.Workload
	w, err := s.api.workloads(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "", fmt.Errorf("there is no RemoteWorkload %s: apply one, or leave out the name to get a temporary one; a command to run goes after --", key)
	} else if err != nil {
		return "", fmt.Errorf("reading RemoteWorkload %s: %w", key, err)
	}
	i := slices.IndexFunc(w.Spec.Principals, func(p v1alpha1.Principal) bool { return p.ServiceAccount != "" })
	if i < 0 {
		return "", fmt.Errorf("%s has no ServiceAccount principal to make a token for: add {serviceAccount: NAME} to spec.principals, "+
			"or bring a token with --token-file, --token-command or --token-source", key)
	}
	return w.Spec.Principals[i].ServiceAccount, nil
}

// Audience is what the gateway wants in tokens.
func (s *Session) Audience() string {
	return cmp.Or(s.opts.Audience, s.env.audience, agent.DefaultAudience)
}

// Service returns NAME.NAMESPACE of a temporary workload's Service, or is empty if there is none.
func (s *Session) Service() string {
	if s.temporary == nil || len(s.temporary.ports) == 0 {
		return ""
	}
	return s.opts.Workload.Name + "." + s.opts.Workload.Namespace
}

// UsesBalancer reports whether the agent dials an address that mesh-env gave.
func (s *Session) UsesBalancer() bool { return !s.forwards && len(s.opts.Agent.Gateways) == 0 }

// Configure fills in what the user left open.
func (s *Session) Configure(cfg *agent.Config) {
	cfg.Workload = s.opts.Workload.String()
	if s.account != "" {
		cfg.Token = s.token
	}
	if s.forwards {
		cfg.Gateways = []string{gatewayService + "." + s.opts.GatewayNamespace + ".port-forward"} // only a label for the log
		cfg.DialGateway = (&forwarder{api: s.api, namespace: s.opts.GatewayNamespace}).dial
	} else if s.UsesBalancer() {
		cfg.Gateways = []string{s.env.address}
	}
	if !hasCA(*cfg) && s.env.pin != "" {
		cfg.CAPins = []string{s.env.pin}
	}
	cfg.ServerName = cmp.Or(cfg.ServerName, s.env.serverName)
}

func hasCA(cfg agent.Config) bool { return len(cfg.CAFiles)+len(cfg.CAPins) > 0 }

// Close deletes the temporary workload, if one was made.
func (s *Session) Close() error {
	if s.temporary == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	defer s.api.hangUp()
	return s.explain(ctx, s.temporary.delete(ctx))
}
