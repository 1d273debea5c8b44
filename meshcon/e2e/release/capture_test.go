package release

import (
	"testing"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

func TestCaptureWorksByNameWithTheReleasedGatewayWhichIsNeverCalledByAddress(t *testing.T) {
	w := newWorld(t, released)
	w.startReplica(released)
	w.startInstance(current) // so the replica knows of db
	dial := func(host string) *lab.Agent {
		return w.gateway.NewAgent(w.Remote().OwnFiles(), w.shop, "hello", "--capture", "command", "--route", "10.96.0.0/16",
			"--", "bash", "-c", "exec 3<>/dev/tcp/"+host+"/80")
	}
	dial("db." + w.shop).Output()

	byAddress := dial(w.WaitService(w.shop, "db").Spec.ClusterIP)
	_, status := byAddress.Run()
	w.Must(lab.Is(status, 1))
	byAddress.WaitLog("Connection refused")
	byAddress.WaitLog("the gateway is too old for calls by address: upgrade it")
}
