// Command meshcon runs the gateway, and connects to or inspects a cluster that has one.
package main

import (
	"github.com/spf13/cobra"

	"github.com/meshcon/meshcon/cmd/internal/cli"
)

func main() { cli.Main(rootCommand()) }

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "meshcon",
		Short: "Make workloads outside Kubernetes members of the cluster",
		Example: `  # Call the Service api in the namespace shop from this machine
  meshcon connect -n shop -- curl http://api/

  # See the workloads, and find out why one gets no traffic
  meshcon status -A
  meshcon doctor shop/hello

  # Complete commands, flags and workloads' names in bash
  source <(meshcon completion bash)`,
	}
	root.AddCommand(gatewayCommand(), connectCommand(), inviteCommand(), statusCommand(), doctorCommand(), lookupCommand(), watchCommand())
	return root
}
