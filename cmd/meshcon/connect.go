package main

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/meshcon/meshcon/cmd/internal/agentcmd"
	"github.com/meshcon/meshcon/cmd/internal/cli"
	"github.com/meshcon/meshcon/cmd/internal/connect"
)

// connectFlags are the flags of `meshcon connect`.
type connectFlags struct {
	kubectl     *kubectlFlags
	agent       *agentcmd.Flags
	home        string
	portForward bool
}

func connectCommand() *cobra.Command {
	var f connectFlags
	cmd := &cobra.Command{
		Use:   "connect [NAMESPACE/NAME] [flags] [-- COMMAND ARG...]",
		Short: "Join this machine to the cluster, with only a kubeconfig",
		Long: `Run the agent, set up from a kubeconfig. It takes every flag of meshcon-agent, and finds
the gateway, its CA and a token by itself.

With no name, it connects as a temporary workload that may call the Services of its
namespace, and deletes that at exit.

With a COMMAND, start it once calls can go out, and return its exit status.`,
		Example: `  # Run an app that calls the Services of the namespace shop by name
  meshcon connect -n shop --capture command -- npm run dev

  # Reach the Service db at localhost:5432
  meshcon connect -n shop --forward 5432:db:5432

  # Be the RemoteWorkload shop/hello, and serve its port "http" from localhost:8080
  meshcon connect shop/hello --port http=8080`,
		RunE: f.run,
	}
	f.kubectl, f.agent = addClusterFlags(cmd), agentcmd.AddFlags(cmd)
	cmd.Flag("namespace").Usage = "namespace of the workload (default the context's)"
	cmd.Flags().StringVar(&f.home, "gateway-namespace", "meshcon-system", "the `namespace` that the gateway is installed in")
	cmd.Flags().BoolVar(&f.portForward, "port-forward", false, "reach the gateway through the API server, even if a load balancer has an address")
	cmd.Flags().AddFlagSet(cmd.PersistentFlags()) // cobra would only do so when it parses them
	cli.Alternatives(cmd.Flags(), "gateway", "port-forward")
	cmd.ValidArgsFunction = f.kubectl.completeWorkloads
	return cmd
}

func (f *connectFlags) run(cmd *cobra.Command, args []string) error {
	name, argv := agentcmd.SplitArgs(cmd, args)
	opts, err := f.options(cmd, name, argv)
	if err != nil {
		return err
	}
	session, err := connect.New(opts)
	if err != nil {
		return err
	}

	// A terminal that is closed must not leave a temporary workload behind.
	if !signal.Ignored(syscall.SIGHUP) {
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
		defer stop()
		cmd.SetContext(ctx)
	}
	cli.StopWithin(cmd, connect.StopTimeout)
	defer func() {
		// The exit status stays the command's.
		if err := session.Close(); err != nil {
			cli.Logger(cmd).Warn("the temporary workload is left for the gateway to delete", "error", err)
		}
	}()
	if err := session.Open(cmd.Context()); cmd.Context().Err() != nil {
		return errors.New("interrupted before the agent was connected")
	} else if err != nil {
		return err
	}

	if service := session.Service(); service != "" {
		cmd.PrintErrf("meshcon: pods in %s can call this machine at %s\n", opts.Workload.Namespace, service)
	}
	err = f.agent.Run(cmd, argv, session.Audience(), session.Configure)
	if errors.Is(err, context.DeadlineExceeded) && session.UsesBalancer() {
		return fmt.Errorf("%w; if this machine cannot reach the load balancer, add --port-forward", err)
	}
	return err
}

// options checks the command line, and reads the kubeconfig.
func (f *connectFlags) options(cmd *cobra.Command, name, argv []string) (opts connect.Options, err error) {
	given, err := f.agent.Check(cmd, argv)
	if err != nil {
		return opts, err
	}
	if len(name) == 0 && given.Workload != "" {
		name = []string{given.Workload}
	}
	switch {
	case f.portForward && len(given.Gateways) > 0:
		return opts, cli.Usagef("--port-forward and --gateway are both set: keep one")
	case len(given.GatewayHeaders) > 0 && len(given.Gateways) == 0:
		return opts, cli.Usagef("--gateway-header is for an ingress: give its address too, as --gateway wss://HOST/PATH")
	case len(name) == 0 && given.Token != nil:
		return opts, cli.Usagef("a temporary workload admits only its own token: name a workload, or leave out --token-file, --token-command and --token-source")
	}
	if err := checkNamespace("--gateway-namespace", f.home); err != nil {
		return opts, err
	}
	workload, err := f.kubectl.optionalName(name)
	if err != nil {
		return opts, err
	}
	cluster, err := f.kubectl.options(cmd)
	if err != nil {
		return opts, err
	}
	if workload.Name == "" {
		workload.Namespace = cluster.Namespace
	}
	return connect.Options{
		Cluster: cluster.Cluster, GatewayNamespace: f.home, Workload: workload,
		Agent: given.Config, Audience: given.Audience, PortForward: f.portForward, Timeout: given.ConnectTimeout,
	}, nil
}
