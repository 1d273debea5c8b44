package agentcmd

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshcon/meshcon/cmd/internal/child"
	"github.com/meshcon/meshcon/cmd/internal/cli"
	"github.com/meshcon/meshcon/meshcon/agent"
)

// Flags are the agent's flags on a command that can find the gateway, the workload and a token by itself.
type Flags struct{ o options }

// AddFlags gives cmd every flag of the agent. It also lets cmd take a workload's name, and a command after --.
func AddFlags(cmd *cobra.Command) *Flags {
	f := new(Flags)
	f.o.addFlags(cmd)
	cmd.Flag("state-dir").Hidden, cmd.Flag("join-file").Hidden = true, true
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		// Variables have not been read yet, so a name wins over MESHCON_WORKLOAD.
		if own, _ := SplitArgs(cmd, args); len(own) == 1 && f.o.Workload != "" {
			return cli.Usagef("there is an argument beside --workload: name the workload once, and a command to run goes after --")
		}
		return f.o.checkArgs(cmd, args, 1)
	}
	return f
}

// Given is what the flags say, before anything is filled in.
type Given struct {
	agent.Config
	Audience       string // empty unless it was set
	ConnectTimeout time.Duration
}

// Check returns what the flags say, or any mistake in them that can be seen without a cluster.
func (f *Flags) Check(cmd *cobra.Command, argv []string) (Given, error) {
	o := f.o
	if o.StateDir+o.joinFile != "" {
		return Given{}, cli.Usagef("an enrolled machine needs no kubeconfig: give --state-dir and --join-file to meshcon-agent")
	}
	o.serving, o.wrapping = true, len(argv) > 0
	o.applyPlatform()
	cfg, err := o.config()
	if err == nil {
		err = withStandIns(cfg).Validate()
	}
	if err != nil {
		return Given{}, cli.Usagef("%w", err)
	}
	given := Given{Config: cfg, ConnectTimeout: o.connectTimeout}
	if cmd.Flag("audience").Changed {
		given.Audience = o.audience
	}
	if o.wrapping {
		err = child.Find(argv[0])
	}
	return given, err
}

// withStandIns fills the required fields that are still empty, so that the rest can be validated.
func withStandIns(cfg agent.Config) agent.Config {
	if len(cfg.Gateways) == 0 {
		cfg.Gateways = []string{"wss://gateway.invalid"}
	}
	if cfg.Token == nil {
		cfg.Token = agent.TokenFile("token")
	}
	cfg.Workload = cmp.Or(cfg.Workload, "some/workload")
	return cfg
}

// Run does what meshcon-agent does, after complete has filled in what the flags left open.
func (f *Flags) Run(cmd *cobra.Command, argv []string, audience string, complete func(*agent.Config)) error {
	f.o.audience = audience
	complete(&f.o.Config)
	return f.o.run(cmd, argv)
}
