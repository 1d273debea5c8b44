package main

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

func commands(p *page) error {
	// As `make build` does it, so that whichever comes second has nothing to do.
	if out, err := exec.Command("go", "build", "-o", "bin/", "./cmd/...").CombinedOutput(); err != nil {
		return fmt.Errorf("building the programs: %w\n%s", err, out)
	}
	p.block("## Commands")
	p.block("Every flag `--a-b` is also the variable `MESHCON_A_B`, with commas between the items of a list; the flag wins.\n" +
		"The exit status is 0 when done or drained, 1 on failure and 2 for wrong usage. `--help` has examples.\n" +
		"Both programs also have `version` and `completion SHELL`. A program's `--log-level` holds for all its commands.")
	if err := command(p, "meshcon"); err != nil {
		return err
	}
	return command(p, "meshcon-agent")
}

var (
	flagLine    = regexp.MustCompile(`^ +((?:-\w, )?--\S+(?: \S+)?)  +(.*?)(?: \(default (.*)\))?$`)
	commandLine = regexp.MustCompile(`^  (\S+) `)
)

// command describes a command and those under it.
func command(p *page, path ...string) error {
	out, err := help(path...)
	if err != nil {
		return err
	}
	var agentHelp string
	if slices.Equal(path, []string{"meshcon", "connect"}) {
		if agentHelp, err = help("meshcon-agent"); err != nil {
			return err
		}
	}
	about, rest, _ := strings.Cut(out, "\n\nUsage:")
	summary, _, _ := strings.Cut(about, "\n\n")
	p.block("### %s", strings.Join(path, " "))
	p.block("%s", prose(summary))
	if usage := strings.TrimSpace(strings.SplitN(rest, "\n", 3)[1]); !strings.HasSuffix(usage, "[command]") {
		p.block("    %s", usage)
	}

	listed := false
	for _, line := range helpSection(rest, "Flags") {
		m := flagLine.FindStringSubmatch(line)
		if m == nil {
			return fmt.Errorf("%s: cannot read the flag in %q", path, line)
		}
		if strings.HasSuffix(m[1], "--help") || strings.HasSuffix(m[1], "--version") {
			continue
		}
		if strings.Contains(agentHelp, "  "+m[1]+"  ") {
			continue // it is listed under meshcon-agent
		}
		if !listed {
			p.table("Flag", "Default", "Meaning")
			listed = true
		}
		p.row(code(m[1]), prose(strings.Trim(m[3], `"`)), prose(m[2]))
	}
	for _, line := range helpSection(rest, "Available Commands") {
		if name := commandLine.FindStringSubmatch(line)[1]; !slices.Contains([]string{"help", "completion", "version"}, name) {
			if err := command(p, append(slices.Clip(path), name)...); err != nil {
				return err
			}
		}
	}
	return nil
}

func help(path ...string) (string, error) {
	cmd := exec.Command("bin/"+path[0], slices.Concat(path[1:], []string{"--help"})...)
	cmd.Env = []string{} // a default must not come from this machine
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", cmd, err)
	}
	return string(out), nil
}

func helpSection(help, heading string) []string {
	_, text, found := strings.Cut(help, "\n\n"+heading+":\n")
	if !found {
		return nil
	}
	text, _, _ = strings.Cut(text, "\n\n")
	return strings.Split(strings.TrimRight(text, "\n"), "\n")
}
