package main

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const unit = "usr/lib/systemd/system/meshcon-agent.service"

// outside returns the path of a program from the table that the end-to-end tests use.
func outside(t *testing.T, name string) string {
	t.Helper()
	find := exec.Command("go", "run", "./meshcon/e2e/internal/cmd/tool", "-path", name)
	find.Dir, find.Stderr = "../..", os.Stderr
	folder, err := find.Output()
	check(t, err)
	return filepath.Join(strings.TrimSpace(string(folder)), name)
}

func wantParts(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

func checkDeb(t *testing.T, deb string) {
	dpkg, root := outside(t, "dpkg-deb"), t.TempDir()
	wantParts(t, output(t, exec.Command(dpkg, "--field", deb)), "Package: meshcon-agent", "Version: 1.2.3+test", "Depends: passwd")
	output(t, exec.Command(dpkg, "--raw-extract", deb, root))
	wantParts(t, output(t, exec.Command(dpkg, "--info", deb, "conffiles")), "/etc/meshcon/agent.env")
	wantParts(t, output(t, exec.Command("stat", "-c", "%a", filepath.Join(root, "etc/meshcon/agent.env"))), "600")
	wantVersion(t, filepath.Join(root, "usr/bin/meshcon-agent"), testVersion)

	t.Run("the unit", func(t *testing.T) { checkUnit(t, root) })
	t.Run("the scripts", func(t *testing.T) { checkScripts(t, root) })
}

func checkUnit(t *testing.T, root string) {
	text, err := os.ReadFile(filepath.Join(root, unit))
	check(t, err)
	dropIn, err := os.ReadFile(filepath.Join(root, "usr/share/meshcon/capture-host.conf"))
	check(t, err)
	// systemd-analyze wants the program to be there.
	unpacked := strings.Replace(string(text), "ExecStart=", "ExecStart="+root, 1)
	analyze, path := outside(t, "systemd-analyze"), filepath.Join(t.TempDir(), filepath.Base(unit))
	for _, service := range []string{unpacked, unpacked + string(dropIn)} {
		check(t, os.WriteFile(path, []byte(service), 0o644))
		if complaints := output(t, exec.Command(analyze, "verify", "--man=no", path)); strings.Contains(complaints, "meshcon") {
			t.Error(complaints)
		}
		output(t, exec.Command(analyze, "security", "--offline=yes", "--threshold=25", path)) // of 100
	}

	// The agent takes the unit's flags and the file's examples, and gets as far as to miss its invitation.
	line := regexp.MustCompile(`(?m)^ExecStart=(.*) \$OPTIONS$`).FindStringSubmatch(unpacked)[1]
	argv := strings.Fields(strings.NewReplacer(" /var/", " "+root+"/var/", " /etc/", " "+root+"/etc/").Replace(line))
	examples, err := os.ReadFile(filepath.Join(root, "etc/meshcon/agent.env"))
	check(t, err)
	agent := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	agent.Env = regexp.MustCompile(`MESHCON_\w+=.*`).FindAllString(string(examples), -1)
	said, _ := agent.CombinedOutput() // the status is checked below
	if agent.ProcessState.ExitCode() != 1 || !strings.Contains(string(said), "/etc/meshcon/invitation") {
		t.Errorf("%s: %s", agent.ProcessState, said)
	}
}

// checkScripts runs them on the unpacked tree. Each program that would change this machine only notes its call.
func checkScripts(t *testing.T, root string) {
	profile := filepath.Join(root, "etc/apparmor.d/meshcon")
	run := func(script, arg string, statuses map[string]string) (calls string, installed bool) {
		t.Helper()
		bin := t.TempDir()
		for name, status := range statuses {
			check(t, os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\necho "+name+` "$@" >>`+bin+"/calls; exit "+status), 0o755))
		}
		for _, name := range []string{"install", "rm"} {
			path, err := exec.LookPath(name)
			check(t, errors.Join(err, os.Symlink(path, filepath.Join(bin, name))))
		}
		cmd := exec.Command(filepath.Join(root, "DEBIAN", script), arg)
		cmd.Env = []string{"PATH=" + bin, "DPKG_ROOT=" + root}
		output(t, cmd)
		noted, _ := os.ReadFile(bin + "/calls") // there may have been none
		_, err := os.Stat(profile)
		return string(noted), !errors.Is(err, fs.ErrNotExist)
	}

	calls, installed := run("postinst", "configure", map[string]string{"getent": "2", "useradd": "0"})
	if wantParts(t, calls, "useradd --system"); installed {
		t.Error("the profile was installed with no AppArmor")
	}
	if _, installed := run("postinst", "configure", map[string]string{"getent": "0", "systemctl": "1", "apparmor_parser": "1"}); installed {
		t.Error("the profile was installed for an AppArmor that cannot parse it")
	}
	current := map[string]string{"getent": "0", "systemctl": "0", "apparmor_parser": "0"}
	calls, installed = run("postinst", "2", current)
	if wantParts(t, calls, "--replace "+profile, "daemon-reload", "try-restart"); !installed {
		t.Error("the profile was not installed")
	}
	for _, upgrade := range []string{"upgrade", "1"} {
		if calls, installed := run("prerm", upgrade, current); calls != "" || !installed {
			t.Errorf("an upgrade ran %q, or removed the profile", calls)
		}
	}
	for _, removal := range []string{"remove", "0"} {
		calls, installed := run("prerm", removal, current)
		if wantParts(t, calls, "disable --now meshcon-agent"); installed {
			t.Error("the profile outlived the package")
		}
	}
}

func checkRPM(t *testing.T, file string) {
	rpm, database := outside(t, "rpm"), t.TempDir()
	query := func(args ...string) string {
		return output(t, exec.Command(rpm, slices.Concat([]string{"--dbpath", database}, args, []string{file})...))
	}
	wantParts(t, query("--checksig"), "digests OK")
	wantParts(t, query("-qp", "--queryformat", "%{NAME} %{VERSION} [%{FILENAMES} %{FILEMODES:perms} %{FILEFLAGS:fflags}; ]"),
		"meshcon-agent 1.2.3+test", "/usr/bin/meshcon-agent -rwxr-xr-x", "/etc/meshcon/agent.env -rw------- cn;", "/"+unit, "/usr/share/meshcon/apparmor/meshcon")
	wantParts(t, query("-qp", "--scripts", "--requires"), "useradd --system", "disable --now", "/usr/sbin/useradd")
}

func TestPackageVersionsSortAsTheHistoryDoes(t *testing.T) {
	history := []string{"c6787d3-dirty", "v1.2.3-rc.1", "v1.2.3-rc.1-4-gabcdef0", "v1.2.3", "v1.2.3-9-gffffff0", "v1.2.3-10-g0000001-dirty", "v1.10.0"}
	dpkg := filepath.Join(filepath.Dir(outside(t, "dpkg-deb")), "dpkg")
	for i, version := range history[1:] {
		output(t, exec.Command(dpkg, "--compare-versions", packageVersion(history[i]), "lt", packageVersion(version)))
		if strings.Contains(packageVersion(version), "-") {
			t.Errorf("rpm takes no hyphen, as in %s", packageVersion(version))
		}
	}
}
