// Package agentcmd is the agent's command line, which meshcon-agent and `meshcon connect` share.
package agentcmd

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshcon/meshcon/cmd/internal/cli"
)

// Root returns the command of meshcon-agent.
func Root() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "meshcon-agent [flags] [-- COMMAND ARG...]",
		Short: "Make this machine a member of a Kubernetes cluster",
		Long: `Connect to a meshcon gateway as a RemoteWorkload. Pods can then call the ports
given with --port, and this machine can call the Services in spec.egress.

With a COMMAND, start it once calls can go out, with its proxy variables set or under --capture.
Signals are passed on, and its exit status is returned.

Every flag --a-b can also be set as MESHCON_A_B, with commas between the items of a list.`,
		Example: `  export MESHCON_GATEWAY=gateway.example.com:15441 MESHCON_CA_PIN=sha256:...
  export MESHCON_WORKLOAD=shop/hello MESHCON_TOKEN_FILE=token

  # Serve the declared port "http" from localhost:8080
  meshcon-agent --port http=8080

  # With an invitation from meshcon invite, none of those variables is needed
  meshcon-agent --state-dir /var/lib/meshcon --join-file invitation --port pg=5432

  # Reach the Service db in shop at localhost:5432
  meshcon-agent --forward 5432:db.shop:5432

  # Run one command with the cluster's names
  meshcon-agent -- curl http://api.shop/

  # The same on Linux, for a program that knows no proxy
  meshcon-agent --capture command -- psql -h db.shop`,
		Args: func(cmd *cobra.Command, args []string) error { return o.checkArgs(cmd, args, 0) },
		RunE: o.run,
	}
	// The flags of a command whose -- was forgotten are not ours.
	cmd.Flags().SetInterspersed(false)
	o.addFlags(cmd)
	cmd.AddCommand(dialCommand(&o))
	return cmd
}

// addFlags adds all of the agent's flags.
func (o *options) addFlags(cmd *cobra.Command) {
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if slices.ContainsFunc(o.GatewayHeaders, func(h string) bool { return strings.HasSuffix(h, ":") }) {
			return errors.New(`a --gateway-header has no value: quote it, as "NAME: VALUE"`) // err would show the value
		}
		return err
	})
	o.addConnectionFlags(cmd.PersistentFlags())
	o.addServingFlags(cmd.Flags())
	o.addIngressFlags(cmd.Flags())
}

// checkArgs allows a number of arguments before the --, and a command after it.
func (o *options) checkArgs(cmd *cobra.Command, args []string, allowed int) error {
	switch own, argv := SplitArgs(cmd, args); {
	case len(own) > allowed && len(o.GatewayHeaders) > 0:
		// It may be the secret half of a header that was not quoted.
		return cli.Usagef(`unexpected argument: quote each --gateway-header "NAME: VALUE", and a command to run goes after --`)
	case len(own) > allowed && strings.Contains(own[allowed], "meshcon-invitation."):
		return cli.Usagef("an invitation is a secret, so it is not taken as an argument: save it in a file, and give that as --join-file")
	case len(own) > allowed:
		return cli.Usagef("unexpected argument %q: a command to run goes after --", own[allowed])
	case len(argv) == 0 && cmd.ArgsLenAtDash() >= 0:
		return cli.Usagef("no command follows --")
	}
	return nil
}

// SplitArgs returns the arguments before the --, and the command after it.
func SplitArgs(cmd *cobra.Command, args []string) (own, argv []string) {
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		return args[:dash], args[dash:]
	}
	return args, nil
}

// run runs the agent until it is stopped or, given a command, until that ends.
func (o *options) run(cmd *cobra.Command, argv []string) error {
	if o.serving, o.wrapping = true, len(argv) > 0; o.wrapping {
		return o.wrap(cmd, argv)
	}
	a, err := o.newAgent(cmd)
	if cmd.Context().Err() != nil {
		return nil // stopped while it waited to enrol, which is no failure
	} else if err != nil {
		return err
	}
	return a.Run(cmd.Context())
}
