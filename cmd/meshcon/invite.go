package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/meshcon/meshcon/cmd/internal/cli"
	"github.com/meshcon/meshcon/meshcon/agent"
	"github.com/meshcon/meshcon/meshcon/invite"
)

func inviteCommand() *cobra.Command {
	var o invite.Options
	cmd := &cobra.Command{
		Use:   "invite NAMESPACE/WORKLOAD --instance NAME",
		Short: "Invite a machine to enrol, so that it never needs a token",
		Long: `Make a RemoteInstance, and print its invitation. One machine can use that once, to
register a key of its own. Until then it is a secret.

The workload needs the principal {enrolled: true}. Deleting the RemoteInstance evicts the machine.`,
		Example: `  meshcon invite shop/db --instance db-0 > invitation

  # Then, on the machine
  meshcon-agent --state-dir /var/lib/meshcon --join-file invitation --port pg=5432`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return cli.Usagef("invite takes one argument, NAMESPACE/WORKLOAD, and the machine's name as --instance")
			}
			return nil
		},
	}
	k, flags := addClusterFlags(cmd), cmd.Flags()
	cmd.Flag("namespace").Usage = "namespace of the workload (default the context's)"
	flags.StringVar(&o.Instance, "instance", "", "the machine's `name`, which its RemoteInstance gets")
	flags.StringArrayVar(&o.Gateways, "gateway", nil, "the `address` that the machine dials, HOST:PORT or wss://HOST[:PORT]/PATH (repeats; default the load balancer's)")
	flags.DurationVar(&o.Valid, "valid", time.Hour, "how long the invitation can be used")
	flags.BoolVar(&o.Replace, "replace", false, "evict the machine that is enrolled under this name, at once")
	flags.StringVar(&o.GatewayNamespace, "gateway-namespace", "meshcon-system", "the `namespace` that the gateway is installed in")
	cmd.ValidArgsFunction = k.completeWorkloads
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := checkInvitation(o); err != nil {
			return err
		}
		if o.Workload, err = k.objectName(args[0]); err != nil {
			return err
		}
		cluster, err := k.options(cmd)
		if err != nil {
			return err
		}
		o.Cluster = cluster.Cluster
		result, err := invite.Create(cmd.Context(), o)
		if err != nil {
			return err
		}
		if result.Evicted {
			cmd.PrintErrf("meshcon: the machine that was enrolled as %s is evicted\n", o.Instance)
		} else if result.Superseded {
			cmd.PrintErrf("meshcon: the earlier invitation for %s no longer works\n", o.Instance)
		}
		if _, err := fmt.Fprintln(cmd.OutOrStdout(), result.Line); err != nil {
			return fmt.Errorf("printing the invitation: %w: run this again", err)
		}
		cmd.PrintErrf("meshcon: one machine can enrol as %s with this invitation, until %s\n", o.Instance, result.Expires.UTC().Format(time.RFC3339))
		return nil
	}
	return cmd
}

func checkInvitation(o invite.Options) error {
	switch {
	case strings.TrimSpace(o.Instance) == "":
		return cli.Usagef("--instance is required: give the machine a name, such as db-0")
	case len(validation.IsDNS1035Label(o.Instance)) > 0:
		return cli.Usagef("--instance %q could not be a Service's name: use up to 63 lower-case letters, digits and hyphens, a letter first", o.Instance)
	case o.Valid <= 0:
		return cli.Usagef("--valid must be above zero")
	}
	// A mistake in an address would otherwise show only on the machine.
	if err := (agent.Config{Gateways: o.Gateways, StateDir: "state"}).Validate(); err != nil {
		return cli.Usagef("%w", err)
	}
	return checkNamespace("--gateway-namespace", o.GatewayNamespace)
}
