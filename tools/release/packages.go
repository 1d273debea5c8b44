package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/goreleaser/nfpm/v2"
	"github.com/goreleaser/nfpm/v2/deb"
	"github.com/goreleaser/nfpm/v2/files"
	"github.com/goreleaser/nfpm/v2/rpm"
)

const appArmorProfile = "manifests/apparmor/meshcon"

// packageTime stands in every package, so that builds repeat. Zero would make nfpm use the clock.
var packageTime = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

var packagers = []struct {
	format   string
	packager nfpm.Packager
	// useradd is the dependency that brings that program.
	useradd string
}{{"deb", deb.Default, "passwd"}, {"rpm", rpm.DefaultRPM, "/usr/sbin/useradd"}}

// packages returns a .deb and an .rpm of the agent.
func (r *release) packages(p platform, agent []byte) (packages []file, err error) {
	dir, err := os.MkdirTemp("", "meshcon-release-") // nfpm reads only files
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	binary := filepath.Join(dir, "meshcon-agent")
	if err := os.WriteFile(binary, agent, 0o600); err != nil {
		return nil, err
	}

	for _, kind := range packagers {
		info := r.describePackage(p, binary)
		info.Depends = []string{kind.useradd}
		var packed bytes.Buffer
		if err := kind.packager.Package(info, &packed); err != nil {
			return nil, fmt.Errorf("making the .%s for %s: %w", kind.format, p, err)
		}
		packages = append(packages, file{fmt.Sprintf("meshcon-agent_%s_%s_%s.%s", r.version, p.os, p.arch, kind.format), 0o644, packed.Bytes()})
	}
	return packages, nil
}

func (r *release) describePackage(p platform, binary string) *nfpm.Info {
	source := func(path string) string { return filepath.Join(r.source, path) }
	content := func(from, to, kind string, mode os.FileMode) *files.Content {
		return &files.Content{Source: from, Destination: to, Type: kind, FileInfo: &files.ContentFileInfo{Mode: mode, MTime: packageTime}}
	}
	info := &nfpm.Info{
		Name: "meshcon-agent", Arch: p.arch, Platform: p.os, Version: packageVersion(r.version), VersionSchema: "none",
		Description: "Makes this machine a member of a Kubernetes cluster that runs a meshcon gateway",
		Maintainer:  "meshcon", Homepage: "https://github.com/meshcon/meshcon", Section: "net",
		MTime: packageTime, DisableGlobbing: true,
	}
	info.Contents = files.Contents{
		content(binary, "/usr/bin/meshcon-agent", "", 0o755),
		content(source("manifests/systemd/meshcon-agent.service"), "/usr/lib/systemd/system/meshcon-agent.service", "", 0o644),
		content("", "/etc/meshcon", files.TypeDir, 0o755),
		// It may come to hold a proxy's password, and only systemd reads it.
		content(source("manifests/systemd/agent.env"), "/etc/meshcon/agent.env", files.TypeConfigNoReplace, 0o600),
		content("", "/usr/share/meshcon", files.TypeDir, 0o755),
		content("", "/usr/share/meshcon/apparmor", files.TypeDir, 0o755),
		content(source(appArmorProfile), "/usr/share/meshcon/apparmor/meshcon", "", 0o644),
		content(source("manifests/systemd/capture-host.conf"), "/usr/share/meshcon/capture-host.conf", "", 0o644),
		content(source("manifests/systemd/capture-host.rules"), "/usr/share/meshcon/capture-host.rules", "", 0o644),
	}
	info.Scripts = nfpm.Scripts{PostInstall: source("tools/release/scripts/postinstall"), PreRemove: source("tools/release/scripts/preremove")}
	info.RPM.BuildHost = "meshcon"
	return nfpm.WithDefaults(info)
}

var (
	// taggedVersion is a tag, its pre-release if any, and what git describe or a build has added.
	taggedVersion = regexp.MustCompile(`^v?(\d+\.\d+\.\d+)(?:-([a-z]+[.\d]+|alpha|beta|rc))?([-+].*)?$`)
	notInVersion  = regexp.MustCompile(`[^0-9A-Za-z]+`)
)

// packageVersion returns a version that dpkg and rpm both take, and that both sort in the order of the history.
func packageVersion(version string) string {
	dotted := func(text string) string { return strings.Trim(notInVersion.ReplaceAllString(text, "."), ".") }
	parts := taggedVersion.FindStringSubmatch(version)
	if parts == nil {
		return "0.0.0+" + dotted(version)
	}
	version = parts[1]
	if parts[2] != "" {
		version += "~" + parts[2]
	}
	if later := dotted(parts[3]); later != "" {
		version += "+" + later
	}
	return version
}
