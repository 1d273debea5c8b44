package agentcmd

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/meshcon/meshcon/cmd/internal/cli"
	"github.com/meshcon/meshcon/meshcon/agent"
)

func dialCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:     "dial SERVICE[.NAMESPACE]:PORT",
		Short:   "Join standard input and output to a Service",
		Example: `  ssh -o ProxyCommand='meshcon-agent dial %h:%p' bastion.shop`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return cli.Usagef("dial takes one argument, SERVICE[.NAMESPACE]:PORT")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			// Standard error is the terminal of whoever ran ssh.
			if level := cmd.Flag("log-level"); !level.Changed {
				_ = level.Value.Set("warn")
			}
			o.Tunnels = 1
			a, err := o.newAgent(cmd)
			if err != nil {
				return err
			}
			if err := agent.ValidateTarget(args[0]); err != nil {
				return cli.Usagef("%w", err)
			}
			ctx := cmd.Context()
			return o.whileConnected(ctx, a, func() error {
				conn, err := a.DialContext(ctx, "tcp", args[0])
				if err != nil {
					return err
				}
				switch err := pipe(ctx, conn, cmd.InOrStdin(), cmd.OutOrStdout()); {
				case err == nil:
					return nil
				case errors.Is(err, errReaderLeft):
					return cli.Exit(1) // whoever did it needs no message
				default:
					return fmt.Errorf("the connection to %s broke: %w", args[0], err)
				}
			})
		},
	}
}
