// Command meshcon-agent connects a workload outside Kubernetes to a meshcon gateway.
package main

import (
	"github.com/meshcon/meshcon/cmd/internal/agentcmd"
	"github.com/meshcon/meshcon/cmd/internal/cli"
)

func main() { cli.Main(agentcmd.Root()) }
