package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/meshcon/meshcon/meshcon/agent/internal/credential"
	"github.com/meshcon/meshcon/meshcon/agent/internal/pool"
	"github.com/meshcon/meshcon/meshcon/agent/internal/transport"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// Enrol makes sure that cfg.StateDir holds an enrolled machine, as [New] needs it to. If it
// holds none, or the invitation in joinFile is a new one, Enrol waits until the gateway has
// accepted or refused that, or ctx ends. Call it at every start: joinFile may then be empty, or used.
func Enrol(ctx context.Context, cfg Config, joinFile string) error {
	if cfg.StateDir == "" {
		return errors.New("there is no folder to keep the machine's key in: set Config.StateDir")
	}
	if err := cfg.Validate(); err != nil {
		return err
	}
	network, err := transport.NewNetwork(transport.ReadProxyEnv(), cfg.ProxyAddr)
	if err != nil {
		return err
	}
	folder := cfg.folder()
	return folder.Enrol(ctx, joinFile, func(ctx context.Context, m *credential.Machine, secret []byte) error {
		member, p, err := cfg.as(m)
		if err != nil {
			return credential.Misconfigured(err)
		}
		gateways, err := member.gateways(p, network, folder.Roots(m), folder.Log)
		if err != nil {
			return credential.Misconfigured(err)
		}
		return askAny(ctx, gateways, m, secret)
	})
}

// askAny returns the first answer that another address of the same gateway would not change.
func askAny(ctx context.Context, gateways []pool.Gateway, m *credential.Machine, secret []byte) (err error) {
	for _, gateway := range gateways {
		err = pool.Enrol(ctx, gateway, tunnel.Enrol{Namespace: m.Namespace, Workload: m.Workload, Secret: secret}, m.Prove)
		if refused := refusal.As(err); err == nil || refused != nil && refused.Reason == refusal.BadInvitation {
			return err
		}
		err = fmt.Errorf("gateway %s: %w", gateway, err)
	}
	return err
}

func (c Config) folder() credential.Folder {
	return credential.Folder{Path: c.StateDir, Log: cmp.Or(c.Logger, slog.Default())}
}

// as fills in what c leaves to the state folder.
func (c Config) as(m *credential.Machine) (Config, parsed, error) {
	workload := m.Namespace + "/" + m.Workload
	if c.Workload != "" && c.Workload != workload {
		return c, parsed{}, fmt.Errorf("--workload is %s, but this machine's invitation is for %s: leave out --workload", c.Workload, workload)
	}
	if len(c.Gateways) == 0 {
		c.Gateways = m.Gateways
	}
	c.Workload, c.Instance = workload, cmp.Or(c.Instance, m.Machine)
	p, err := c.parse()
	return c, p, err
}

// An enrolment is what an agent has from its state folder. It is zero for one that has a token.
type enrolment struct {
	prove pool.Prover
	roots *credential.Roots
}

// load parses c, and completes it from its state folder if it has one.
func (c Config) load() (Config, parsed, enrolment, error) {
	p, err := c.parse()
	if err != nil || c.StateDir == "" {
		return c, p, enrolment{}, err
	}
	m, err := c.folder().Load()
	if err != nil {
		return c, p, enrolment{}, err
	}
	c, p, err = c.as(m)
	return c, p, enrolment{prove: m.Prove, roots: c.folder().Roots(m)}, err
}
