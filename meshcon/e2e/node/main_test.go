// Package node tests meshcon's images under a real kubelet. It needs root: see `make test-node`.
package node

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// slow bounds a build, a rollout or a crowd of Pods.
const slow = 5 * time.Minute

// readme holds the first and the last commands under the README's "On your own cluster".
var readme struct{ install, agent string }

func TestMain(m *testing.M) {
	lab.Main(m, lab.Options{Kubelet: true, Release: true, Tools: []string{"kubectl"}, Setup: func(l *lab.Lab) {
		blocks := l.CodeBlocks("README.md", "On your own cluster")
		parts := regexp.MustCompile(`(?s)^(export .*?\n)(.*)(helm upgrade .*)`).FindStringSubmatch(blocks[0])
		if parts == nil {
			l.T().Fatalf("want an export, the build and then helm upgrade in:\n%s", blocks[0])
		}
		exports, build := parts[1], parts[2]
		readme.install, readme.agent = parts[3], blocks[len(blocks)-1]

		// Every later script gets these, as if it ran in the same shell.
		for _, name := range []string{"REGISTRY", "TAG"} {
			l.Must(os.Setenv(name, run(l, exports+`printf %s "$`+name+`"`)))
		}

		// The README asks for Go's bin folder on PATH, and the guide for the nodes' architecture.
		bin := l.TempDir()
		l.Must(os.Setenv("GOBIN", bin))
		l.Must(os.Setenv("PATH", bin+string(filepath.ListSeparator)+os.Getenv("PATH")))
		run(l, strings.Replace(build, "linux/amd64", "linux/"+runtime.GOARCH, 1))
	}})
}

// shell prepares a script at the top of the checkout.
func shell(l *lab.Lab, host *lab.Host, script string) *lab.Process {
	p := host.Command("bash", "-ec", script)
	p.Dir = l.Checkout
	return p
}

// run runs a script that must succeed, and returns its output.
func run(l *lab.Lab, script string) string {
	l.T().Helper()
	var out strings.Builder
	p := shell(l, l.Node(), script)
	p.Stdout = &out
	p.Start()
	l.Within(slow, script+" to end", func() error { return lab.Is(p.Running(), false) })
	if status := p.Wait(); status != 0 {
		l.T().Fatalf("%s: exit status %d\n%s%s", script, status, &out, p.Log())
	}
	return out.String()
}

// explain has a failed test print what became of some namespaces' Pods.
func explain(l *lab.Lab, namespaces ...string) {
	l.T().Cleanup(func() {
		if !l.T().Failed() {
			return
		}
		for _, namespace := range namespaces {
			l.T().Logf("--- namespace %s ---\n%s", namespace, run(l, fmt.Sprintf(`k="kubectl -n %s"
				$k get pods,endpointslices -o wide; $k events --types Warning
				$k logs -l app.kubernetes.io/name=meshcon --prefix --tail 1000 | grep -v '"message":"connection".*"end":"closed"' | tail -n 60`, namespace)))
		}
	})
}
