package meshcon_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/meshcon/meshcon/"

var (
	kubernetes = []string{"k8s.io", "sigs.k8s.io", "istio.io", "github.com/envoyproxy"}
	programs   = []string{"cmd", "meshcon/agent", "meshcon/gateway", "meshcon/inspect", "meshcon/invite"}
)

// bans say what the packages under a folder must not link, directly or through others of ours.
var bans = []struct {
	folder string
	banned []string
	reason string
}{
	{"cmd/meshcon-agent", kubernetes, "the agent is small, and holds no key to the cluster"},
	{"meshcon/agent", kubernetes, "the agent is small, and holds no key to the cluster"},
	{"meshcon/internal/tunnel", kubernetes, "the agent links it"},
	{"meshcon/internal/policy", kubernetes, "the agent links it"},
	{"pkg/hbone", kubernetes, "a protocol leaf is of use without Kubernetes"},
	{"pkg/relay", kubernetes, "a protocol leaf is of use without Kubernetes"},
	{"pkg/sni", kubernetes, "a protocol leaf is of use without Kubernetes"},

	{"internal", []string{"cmd", "meshcon", "pkg"}, "imports run downward"},
	{"pkg", []string{"cmd", "meshcon"}, "imports run downward"},
	{"meshcon/internal", programs, "imports run downward"},
	{"meshcon/agent", programs, "what two programs share goes in meshcon/internal"},
	{"meshcon/gateway", programs, "what two programs share goes in meshcon/internal"},
	{"meshcon/invite", programs, "what two programs share goes in meshcon/internal"},
	{"meshcon/inspect", programs, "what two programs share goes in meshcon/internal"},

	{"cmd", []string{"meshcon/e2e", "meshcon/agent/pooltest", "meshcon/internal/discovery/fixture", "testing"}, "test code stays out of the programs"},
	{"cmd", []string{"sigs.k8s.io/controller-runtime"}, "plain informers and workqueues are enough"},
}

func TestImportsFollowTheLayout(t *testing.T) {
	imports := readImports(t)
	if chain := imports.chain("cmd/meshcon-agent", func(p string) bool { return p == "golang.org/x/net/http2" }); len(chain) < 3 {
		t.Fatalf("the imports were misread: the agent reaches HTTP/2 by %v", chain)
	}
	for _, ban := range bans {
		banned := func(p string) bool {
			return slices.ContainsFunc(ban.banned, func(b string) bool { return under(p, b) && !under(p, ban.folder) })
		}
		for p := range imports {
			if chain := imports.chain(p, banned); under(p, ban.folder) && chain != nil {
				t.Errorf("%s: %s", strings.Join(chain, " imports "), ban.reason)
			}
		}
	}
}

// The bans see only our own imports. This sees what the libraries bring along.
func TestTheAgentLinksNothingOfKubernetes(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+"cmd/meshcon-agent").Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range strings.Fields(string(out)) {
		if slices.ContainsFunc(kubernetes, func(b string) bool { return under(p, b) }) {
			t.Errorf("the agent links %s", p)
		}
	}
}

// Everything else uses tunnel.Session and tunnel.Stream, so that another kind of tunnel or stream can take their place.
func TestOnlyOnePackageOfTheProgramsNamesTheHTTP2Streams(t *testing.T) {
	named, tree := regexp.MustCompile(`\bhbone\.(Stream|Conn)\b`), os.DirFS(".")
	var found []string
	err := fs.WalkDir(tree, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ".go" || under(name, "e2e") {
			return err
		}
		source, err := fs.ReadFile(tree, name)
		if named.Match(source) {
			found = append(found, path.Dir(name))
		}
		return err
	})
	if found = slices.Compact(found); err != nil || !slices.Equal(found, []string{"internal/tunnel/h2"}) {
		t.Errorf("they are named in %v (%v)", found, err)
	}
}

func under(p, folder string) bool { return p == folder || strings.HasPrefix(p, folder+"/") }

// A graph maps each package of ours to its imports. Ours go by their folder.
type graph map[string][]string

// readImports leaves out tests, and takes in the files of every platform.
func readImports(t *testing.T) graph {
	g, checkout := graph{}, os.DirFS("..")
	for _, top := range []string{"cmd", "internal", "meshcon", "pkg"} {
		err := fs.WalkDir(checkout, top, func(name string, _ fs.DirEntry, err error) error {
			if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path.Join("..", name), nil, parser.ImportsOnly)
			if err != nil {
				return err
			}
			for _, spec := range file.Imports {
				imported, _ := strconv.Unquote(spec.Path.Value) // the parser has checked it
				g[path.Dir(name)] = append(g[path.Dir(name)], strings.TrimPrefix(imported, module))
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return g
}

// chain returns a shortest chain of imports from a package to one that matches, or nil.
func (g graph) chain(from string, match func(string) bool) []string {
	seen := map[string]bool{}
	for queue := [][]string{{from}}; len(queue) > 0; queue = queue[1:] {
		for _, next := range g[queue[0][len(queue[0])-1]] {
			chain := append(slices.Clone(queue[0]), next)
			if match(next) {
				return chain
			}
			if !seen[next] {
				seen[next], queue = true, append(queue, chain)
			}
		}
	}
	return nil
}
