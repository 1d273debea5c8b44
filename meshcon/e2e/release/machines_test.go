package release

import (
	"testing"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

func TestAMachineWaitsForTheGatewayToBeUpgraded(t *testing.T) {
	w := newWorld(t, current)
	w.Workload(w.shop, "hello", httpPort, lab.Enrolled)
	old, vm := w.startReplica(released), w.Remote()
	m := vm.NewMachine(w.gateway.Invite(w.shop, "hello", "vm-1", "--gateway", w.gateway.Addr()), "--port", "http="+vm.App("v1").Addr)
	m.Start().WaitLog("the gateway is too old for enrolled machines: upgrade it")

	w.startReplica(current)
	old.Pod.SetReady(false)
	w.web.WaitApp(w.hello(), "v1")
}
