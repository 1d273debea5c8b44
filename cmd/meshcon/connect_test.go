package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/meshcon/meshcon/cmd/internal/agentcmd"
	"github.com/meshcon/meshcon/cmd/internal/cli"
)

func TestConnectHasEveryFlagOfTheAgent(t *testing.T) {
	connect := connectCommand()
	agentcmd.Root().LocalFlags().VisitAll(func(f *pflag.Flag) {
		if connect.Flag(f.Name) == nil {
			t.Errorf("it lacks --%s", f.Name)
		}
	})
}

// What needs a cluster is tested end to end. Nothing listens on this one's port.
const deadCluster = `{apiVersion: v1, kind: Config, current-context: dead,
contexts: [{name: dead, context: {cluster: dead}}], clusters: [{name: dead, cluster: {server: "https://127.0.0.1:1"}}]}`

func TestConnectReportsMistakesBeforeItAsksTheCluster(t *testing.T) {
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(kubeconfig, []byte(deadCluster), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		args   string
		status int
		want   string
	}{
		{"npm run dev", 2, "goes after --"},
		{"shop/hello psql -h", 2, "goes after --"},
		{"--", 2, "no command follows"},
		{"Shop/Hello", 2, "in lower case"},
		{"-n Shop", 2, "--namespace"},
		{"--gateway-namespace a/b", 2, "--gateway-namespace"},
		{"hello --workload shop/other", 2, "name the workload once"},
		{"--port 8080", 2, "such as http=8080"},
		{"--forward db:5432", 2, "like 5432:db.shop:5432"},
		{"--port-forward --gateway 127.0.0.1:1", 2, "keep one"},
		{"--token-file token", 2, "name a workload"},
		{"--gateway-header Key:hunter2", 2, "give its address too"},
		{"--gateway-header Key: hunter2", 2, `"NAME: VALUE"`},
		{"--context other", 1, "reading the kubeconfig"},
		{"shop/hello -- true", 1, "check that the API server can be reached"},
		{"--workload shop/hello --token-file token", 1, "check that the API server can be reached"},
		{"-- true", 1, "check that the API server can be reached"},
	} {
		var stdout, stderr strings.Builder
		root := rootCommand()
		root.SetOut(&stdout)
		root.SetErr(&stderr)
		root.SetArgs(append([]string{"connect", "--kubeconfig", kubeconfig}, strings.Fields(c.args)...))
		status := cli.Execute(t.Context(), root)
		if status != c.status || strings.Count(stderr.String(), c.want) != 1 || stdout.Len() > 0 || strings.Contains(stderr.String(), "hunter2") {
			t.Errorf("%s: status %d, want %d and %q:\n%s%s", c.args, status, c.status, c.want, &stdout, &stderr)
		}
	}
}
