package install

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// words makes the alignment of columns irrelevant.
func words(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestStatusShowsWorkloadsAndTheirInstances(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	shop, unwatched := l.Namespace("shop"), l.Namespace("unwatched")
	gateway := l.Gateway(lab.GatewayOptions{Watch: []string{shop}})
	first, second := gateway.StartReplica(), gateway.StartReplica()
	wantText(t, run(l, "meshcon", "status", "-n", shop), "No RemoteWorkloads in namespace "+shop)
	wantText(t, run(l, "meshcon", "status", "-n", shop, "-o", "json"), "[]")

	l.Workload(shop, "hello", httpPort, `allowFrom: [web]`, `egress: [{service: db, ports: [5432]}]`)
	l.Workload(shop, "job")
	l.Workload(unwatched, "lost", httpPort)
	vm := l.Remote()
	gateway.StartAgent(vm, shop, "hello", "--instance", "up", "--port", "http="+vm.App("up").Addr)
	gateway.StartAgent(vm, shop, "hello", "--instance", "down", "--port", "http="+l.Loopback())
	l.Eventually("both agents on both replicas", func() error {
		status, listed, ready := l.GetWorkload(shop, "hello").Status, 0, 0
		for _, g := range status.Gateways {
			listed, ready = listed+len(g.Instances), ready+int(g.ReadyInstances)
			for _, in := range g.Instances {
				if !in.Ready && !strings.Contains(in.Reason, "connection refused") {
					listed--
				}
			}
		}
		return lab.Is([2]int{listed, ready}, [2]int{4, 2})
	})
	l.WaitCondition(shop, "hello", "Ready", true)
	l.WaitCondition(shop, "job", "Ready", false)

	table := run(l, "meshcon", "status", "-n", shop)
	wantText(t, words(table), "NAME READY STATUS SERVICE PORTS REGISTRATION AGE EXPIRES hello 1/2 Ready hello http:80 EndpointSlice", " 23h job 0/0 NoAgent <none> <none>")
	wantText(t, words(run(l, "meshcon", "status", "-A")), "NAMESPACE NAME", shop+" hello 1/2", unwatched+" lost 0/0 Pending")

	detail := run(l, "meshcon", "status", shop+"/hello")
	t.Log("\n" + table + "\n" + detail)
	wantText(t, words(detail), "Principals: serviceAccount hello", "Callers: web", "Egress: db."+shop+":5432",
		"true http "+first.Name+","+second.Name+" in 23h (20", "connection refused")

	var one struct {
		Ready     bool
		Instances []struct{ Name string }
	}
	l.Must(json.Unmarshal([]byte(run(l, "meshcon", "status", "hello", "-n", shop, "-o", "json")), &one))
	if !one.Ready || len(one.Instances) != 2 || one.Instances[0].Name != "down" {
		t.Errorf("as JSON: %+v", one)
	}

	missing := l.Command("meshcon", "status", shop+"/helo")
	_, status := missing.Run()
	l.Must(lab.Is(status, 1))
	wantText(t, missing.Log(), "there is no RemoteWorkload "+shop+"/helo")

	// This is the request that the scripts of `meshcon completion` make.
	wantText(t, run(l, "meshcon", "__complete", "doctor", shop), shop+"/hello\n"+shop+"/job\n")
	l.Must(lab.Is(run(l, "meshcon", "__complete", "status", "-n", shop, "h"), "hello\n:4\n"))
}

func TestEveryCommandHasExamplesAndCompletion(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	for _, program := range []string{"meshcon", "meshcon-agent"} {
		wantText(t, run(l, program, "--help"), "\nExamples:\n")
		run(l, "bash", "-ec", "source <("+program+" completion bash); complete -p "+program)
		for line := range strings.Lines(run(l, program, "__complete", "")) {
			if name, _, isCommand := strings.Cut(line, "\t"); isCommand && name != "help" && name != "completion" && name != "version" {
				wantText(t, run(l, program, name, "--help"), "\nExamples:\n")
			}
		}
	}
}
