package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Metrics are read from the source, since a running program shows only those of the features
// that are on. The end-to-end tests compare the result with what the programs serve.

type metric struct {
	kind, help string
	labels     []string
}

var (
	identifier = regexp.MustCompile(`^[a-z][a-z0-9_]*$`)
	sentence   = regexp.MustCompile(`^[A-Z0-9].* .*\.$`)
)

func metrics(p *page) error {
	p.block("## Metrics")
	p.block("The gateway serves `/metrics` on its health port, and the agent on `--health-addr`. Both add the usual `go_` and `process_` series. " +
		"The gateway also serves [Istio's request metrics](routing.md#metrics) for routed calls.")
	for _, program := range []string{"gateway", "agent"} {
		prefix := "meshcon_" + program + "_"
		found, err := findMetrics("meshcon/"+program, prefix)
		if err != nil {
			return err
		}
		p.table("Metric of the "+program, "Type", "Labels", "Meaning")
		for _, name := range slices.Sorted(maps.Keys(found)) {
			m := found[name]
			p.row(code(prefix+name), m.kind, code(strings.Join(m.labels, "`, `")), prose(m.help))
		}
	}
	return nil
}

func findMetrics(root, prefix string) (map[string]metric, error) {
	found := map[string]metric{}
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		ast.Inspect(file, func(node ast.Node) bool {
			if call, ok := node.(*ast.CallExpr); ok {
				if name, m, ok := declaredBy(call, file); ok && !strings.HasPrefix(name, "istio_") {
					found[strings.TrimPrefix(name, prefix)] = m
				}
			}
			return true
		})
		return nil
	})
	return found, err
}

// declaredBy recognises a call whose first two literals are a name and a sentence. Any others are labels.
func declaredBy(call *ast.CallExpr, file *ast.File) (name string, m metric, ok bool) {
	texts := literals(call.Args...)
	if len(texts) < 2 || !identifier.MatchString(texts[0]) || !sentence.MatchString(texts[1]) {
		return "", m, false
	}
	name, m = texts[0], metric{kind: "gauge", help: texts[1], labels: texts[2:]}
	var callee string
	switch f := call.Fun.(type) {
	case *ast.Ident:
		callee = f.Name
	case *ast.SelectorExpr:
		callee = f.Sel.Name
	}
	switch {
	case strings.HasSuffix(name, "_total"):
		m.kind = "counter"
	case strings.Contains(callee, "Histogram"):
		m.kind = "histogram"
	}
	// Labels are also added by a helper in the same file, and by a wrapped registry.
	for _, decl := range file.Decls {
		f, isFunc := decl.(*ast.FuncDecl)
		if !isFunc {
			continue
		}
		encloses := f.Pos() < call.Pos() && call.End() < f.End()
		ast.Inspect(f, func(node ast.Node) bool {
			if inner, ok := node.(*ast.CallExpr); ok && (f.Name.Name == callee && calls(inner, "append") || encloses && calls(inner, "WrapRegistererWith")) {
				m.labels = append(m.labels, literals(inner.Args...)...)
			}
			return true
		})
	}
	slices.Sort(m.labels)
	return name, m, true
}

func calls(call *ast.CallExpr, name string) bool {
	if selector, ok := call.Fun.(*ast.SelectorExpr); ok {
		return selector.Sel.Name == name
	}
	ident, ok := call.Fun.(*ast.Ident)
	return ok && ident.Name == name
}

// literals returns the strings in expressions, apart from those in nested calls and functions,
// and the values of a map whose keys are strings.
func literals(exprs ...ast.Expr) (texts []string) {
	for _, expr := range exprs {
		switch e := expr.(type) {
		case *ast.BasicLit:
			if text, err := strconv.Unquote(e.Value); err == nil {
				texts = append(texts, text)
			}
		case *ast.BinaryExpr:
			texts = append(texts, literals(e.X, e.Y)...)
		case *ast.CompositeLit:
			texts = append(texts, literals(e.Elts...)...)
		case *ast.KeyValueExpr:
			if key := literals(e.Key); key != nil {
				texts = append(texts, key...)
			} else {
				texts = append(texts, literals(e.Value)...)
			}
		}
	}
	return texts
}
