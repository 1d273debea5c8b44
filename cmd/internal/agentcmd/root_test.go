package agentcmd

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/meshcon/meshcon/cmd/internal/cli"
)

// What needs a gateway is tested end to end. Nothing listens on this one's port.
const connection = "--gateway 127.0.0.1:1 --workload shop/hello --token-file token --connect-timeout 200ms "

func TestMistakesGetOneMessageAndTheRightStatus(t *testing.T) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "MESHCON_") || name == "K_SERVICE" || name == "CLOUD_RUN_JOB" {
			t.Setenv(name, "")
			os.Unsetenv(name)
		}
	}
	for _, c := range []struct {
		args   string
		status int
		want   string
	}{
		{"", 2, "--gateway is required"},
		{"--gateway 127.0.0.1:1", 2, "write NAMESPACE/NAME"},
		{"--gateway 127.0.0.1:1 --workload shop/hello", 2, "a token is required"},
		{connection + "--token-command true", 2, "keep one"},
		{connection + "--port 8080", 2, "such as http=8080"},
		{connection + "--port http=80a", 2, `"80a" is not a port`},
		{connection + "--forward db:5432", 2, "like 5432:db.shop:5432"},
		{connection + "--forward []:0:db:1", 2, "is not an address"},
		{connection + "--capture all", 2, "write command or host"},
		{connection + "--capture command", 2, "add -- COMMAND"},
		{connection + "--route 10.244.0.0/16", 2, "add --capture command"},
		{connection + "--capture command --route pods -- true", 2, "such as 10.244.0.0/16"},
		{connection + "--capture command --route 10.244.0.5 -- true", 2, "write 10.244.0.5/32"},
		{connection + "--capture command --route 0.0.0.0/0 -- true", 2, "the range of the cluster's pods"},
		{connection + "--capture command --route 10.0.0.0/8 --capture-range 10.1.0.0/16 -- true", 2, "clashes with --route 10.0.0.0/8"},
		{connection + "--capture command --capture-range 10.1.0.0/30 -- true", 2, "give a /24"},
		{connection + "--capture command --capture-range 127.8.0.0/16 -- true", 2, "overlaps 127.0.0.0/8"},
		{connection + "--drain-timeout -1s", 2, "use 0 for no drain"},
		{connection + "--connect-timeout 0", 2, "above zero"},
		{connection + "curl", 2, "goes after --"},
		{connection + "--forward 5432:db:5432 psql -h localhost", 2, "goes after --"},
		{connection + "curl -v http://api/", 2, "goes after --"},
		{connection + "psql -p 5432 --help", 2, "goes after --"},
		{connection + "-v curl", 2, "goes after --"},
		{connection + "-v -- curl", 2, "runs no command"},
		{connection + "dial db:80 psql -h", 2, "dial takes one argument"},
		{connection + "--gateway-header Key:hunter2", 2, "127.0.0.1:1 is not a WebSocket"},
		{connection + "--gateway-header hunter2", 2, `write "NAME: VALUE"`},
		{connection + "--gateway-header Key: hunter2", 2, "quote each"},
		{connection + "--gateway-header Key: --hunter2", 2, "quote it"},
		{connection + "dial --gateway-header Key: hunter2", 2, `write "NAME: VALUE"`},
		{connection + "--", 2, "no command follows"},
		{connection + "dial", 2, "dial takes one argument"},
		{connection + "dial db.shop", 2, "not a name and a port"},
		{connection + "dial db:80 --port http=80", 2, "unknown flag: --port"},
		{connection + "--ca-file missing.pem", 1, "--ca-file"},
		{connection + "-- no-such-command", 127, "check its name and PATH"},
		{connection + "-- ./no-such-command", 127, "check its name and PATH"},
		{connection + "-- ./root_test.go", 126, "that you may execute it"},
		{connection + "-- /", 126, "is a directory"},
		{connection + "-- true", 1, "gave up after 200ms: no tunnel to the gateway at 127.0.0.1:1"},
		{connection + "dial db:80", 1, "gave up after 200ms: no tunnel to the gateway at 127.0.0.1:1"},
	} {
		var stdout, stderr strings.Builder
		root := Root()
		root.SetOut(&stdout)
		root.SetErr(&stderr)
		root.SetArgs(append([]string{}, strings.Fields(c.args)...))
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second) // in case a mistake is let through
		status := cli.Execute(ctx, root)
		cancel()
		if status != c.status || strings.Count(stderr.String(), c.want) != 1 || stdout.Len() > 0 || strings.Contains(stderr.String(), "hunter2") {
			t.Errorf("%s: status %d, want %d and %q:\n%s%s", c.args, status, c.status, c.want, &stdout, &stderr)
		}
	}
}
