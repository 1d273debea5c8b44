package agentcmd

import (
	"cmp"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/meshcon/meshcon/cmd/internal/child"
	"github.com/meshcon/meshcon/cmd/internal/cli"
	"github.com/meshcon/meshcon/meshcon/agent"
)

// wrap runs the agent for as long as a command lasts.
func (o *options) wrap(cmd *cobra.Command, argv []string) error {
	if o.needsProxy() {
		o.ProxyAddr = cmp.Or(o.ProxyAddr, "127.0.0.1:0")
	}
	app := logQuietly(cmd)
	a, err := o.newAgent(cmd)
	if err != nil {
		return err
	}
	if err := child.Find(argv[0]); err != nil {
		return err
	}
	return o.whileConnected(cmd.Context(), a, func() error {
		cli.StopWithin(cmd, math.MaxInt64) // signals are the command's to answer
		env, hooks := os.Environ(), child.Hooks{Terminating: func() { app.stopping(); a.Withdraw() }}
		if proxy := a.ProxyAddr(); proxy != nil {
			env = child.ProxyEnv(env, proxy.String())
		}
		if o.capture.chosenMode() == agent.CaptureCommand {
			hooks.Start = a.StartCaptured
		}
		app.starting()
		defer app.stopping()
		status, err := child.Run(argv, o.withAppPort(env), hooks)
		return cmp.Or(err, cli.Exit(status))
	})
}
