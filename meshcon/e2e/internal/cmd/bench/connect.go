package main

import (
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// connect times whole runs of `meshcon connect … -- true`, as a developer, through a load balancer's address.
func (b *bench) connect() {
	gateway := b.Gateway(lab.GatewayOptions{Watch: []string{b.shop}})
	developer := b.Developer(b.shop, gateway.Namespace)
	b.ServiceAccount(b.shop, "named")
	b.Workload(b.shop, "named")
	gateway.Publish(gateway.StartReplica())

	results := newTable("`meshcon connect … -- true`")
	for range b.rounds {
		for _, kind := range []struct{ figure, arg string }{
			{"A temporary workload, ms", "--namespace=" + b.shop},
			{"A named workload, ms", b.shop + "/named"},
		} {
			run := b.Command("meshcon", "connect", "--kubeconfig", developer.Kubeconfig, "--gateway-namespace", gateway.Namespace, kind.arg, "--", "true")
			run.Privileged = true      // or starting it would copy this large process, and that would be timed too
			time.Sleep(b.duration / 5) // for the work of the last run to end
			began := time.Now()
			run.Output()
			results.add(bounded(kind.figure, 1000), ours, milliseconds(time.Since(began)))
		}
	}
	results.print()
}
