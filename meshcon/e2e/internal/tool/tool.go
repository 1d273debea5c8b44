// Package tool finds the outside programs that the tests run, and gets those that are missing.
//
// A program is taken from PATH, else from conda-forge if micromamba is there, else built from
// pinned Go modules, else got with pip or apt-get. To add one, add a row to programs.go.
// Downloads and builds are kept in the user's cache folder, under meshcon/, and any number of
// processes may ask for the same program at once.
package tool

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Find returns the path of the named program, getting it first if need be.
// Progress goes to standard error.
func Find(name string) (string, error) {
	i := slices.IndexFunc(programs, func(p program) bool { return p.name == name })
	if i < 0 {
		return "", fmt.Errorf("unknown program %q: add it to meshcon/e2e/internal/tool/programs.go", name)
	}
	p := programs[i]
	if path, ok := p.installed(); ok && !p.pinned {
		return path, nil
	}
	recipes, err := p.recipes()
	if err != nil {
		return "", fmt.Errorf("getting %s: %w", name, err)
	}
	for _, r := range recipes {
		if r.made() {
			return r.path(name), nil
		}
	}
	if p.deb != "" {
		if err := aptUpdate(); err != nil {
			return "", fmt.Errorf("%s comes from the package %s, which takes Debian or Ubuntu: %w", name, p.deb, err)
		}
	}
	var failures []error
	for _, r := range recipes {
		err := r.make()
		if err == nil {
			return r.path(name), nil
		}
		failures = append(failures, err)
	}
	if p.apt != "" {
		return aptInstall(p)
	}
	return "", fmt.Errorf("cannot get %s; put it on PATH, or mend this: %w", name, errors.Join(failures...))
}

// FindAll gets every program that the tests run. The error names all that it could not.
func FindAll() error {
	var failures []error
	for _, p := range programs {
		if !p.noTest {
			_, err := Find(p.name)
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}

// Names lists every program that Find knows.
func Names() []string {
	var names []string
	for _, p := range programs {
		names = append(names, p.name)
	}
	return names
}

// installed returns the program on PATH, or else the system's, if it is fit for the tests.
func (p program) installed() (string, bool) {
	versioned, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + p.name) // Debian keeps PostgreSQL's servers off PATH
	for _, name := range append([]string{p.name, "/usr/bin/" + p.name}, versioned...) {
		if path, ok := onPath(name); ok && (p.fit == nil || exec.Command(path, p.fit...).Run() == nil) {
			return path, true
		}
	}
	return "", false
}

// onPath also looks where Debian keeps nft and ip, which is not on an ordinary user's PATH.
func onPath(name string) (string, bool) {
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, true
		}
	}
	return "", false
}

// Checkout returns the top of the meshcon checkout that holds the working directory.
func Checkout() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		mod, err := os.ReadFile(filepath.Join(dir, "go.mod"))
		if err == nil && strings.Contains(string(mod), "module github.com/meshcon/meshcon\n") {
			return dir, nil
		}
	}
	return "", errors.New("run this inside a meshcon checkout")
}
