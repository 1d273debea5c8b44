// Command demo shows a workload outside Kubernetes joining a throwaway cluster.
// It checks each thing that it shows, and exits with 0 only if all held.
package main

import (
	"flag"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/sandbox"
)

func main() {
	shell := flag.Bool("shell", false, "then leave a shell with kubectl in the cluster")
	flag.Parse()
	if sandbox.Inside() {
		step("Start a throwaway cluster")
		say("etcd, kube-apiserver, kube-controller-manager and kube-proxy run in a private",
			"network namespace. Nothing in it reaches your network, or outlives this demo.")
	}
	lab.Run(lab.Options{Tools: []string{"kubectl", "curl"}}, func(l *lab.Lab) {
		d := &demo{Lab: l}
		d.furnishCluster()
		d.startGateway()
		d.declareWorkload()
		d.startAgent()
		d.callOut()
		d.callBack()
		d.callUnchanged()
		d.refuseCall()
		d.stopAgent()
		if *shell {
			d.shell()
			return
		}
		step("Done")
		say("All of that held. To try it by hand, run: make demo-shell")
	})
}
