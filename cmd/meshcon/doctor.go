package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/meshcon/meshcon/cmd/internal/cli"
	"github.com/meshcon/meshcon/meshcon/inspect"
)

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [NAMESPACE/NAME]",
		Short: "Check the install, and find out why a workload gets no traffic",
		Long: `Check the install and, given a workload, walk the path to it in order.
Each failure comes with its fix, and makes the exit status 1.

A check that needs more rights than you have is skipped, and the report ends with
what it could not see. Nothing is changed.`,
		Example: `  # Is the gateway sound, and which workloads are not ready?
  meshcon doctor -A

  # Why does this one get no traffic?
  meshcon doctor shop/hello

  # The same, for a script
  meshcon doctor shop/hello -o json | jq '.findings[] | select(.verdict == "failed")'`,
		Args: cobra.MaximumNArgs(1),
	}
	k := addKubectlFlags(cmd)
	home := cmd.Flags().String("gateway-namespace", "meshcon-system", "the `namespace` that the gateway is installed in")
	cmd.ValidArgsFunction = k.completeWorkloads
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := checkNamespace("--gateway-namespace", *home); err != nil {
			return err
		}
		workload, err := k.optionalName(args)
		if err != nil {
			return err
		}
		o, err := k.options(cmd)
		if err != nil {
			return err
		}
		err = inspect.Doctor(cmd.Context(), o, *home, workload)
		if errors.Is(err, inspect.ErrUnhealthy) {
			return cli.Exit(1)
		}
		return err
	}
	return cmd
}
