package main

import (
	"bytes"
	"crypto/x509"
	"debug/elf"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

const testVersion = "v1.2.3+test"

// produce runs the tool for this machine's platform alone: each other one is a cold build.
func produce(t *testing.T, action string, flags ...string) (out string) {
	t.Helper()
	if testing.Short() {
		t.Skip("builds both programs")
	}
	out = t.TempDir()
	check(t, run(append([]string{action, "-out", out, "-version", testVersion, "-platforms", "linux/" + runtime.GOARCH}, flags...)))
	return out
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

func wantVersion(t *testing.T, binary, version string) {
	t.Helper()
	want := filepath.Base(binary) + " " + version + " "
	if got := output(t, exec.Command(binary, "version")); !strings.HasPrefix(got, want) {
		t.Errorf("version printed %q, want %q first", got, want)
	}
}

func TestPushedImagesRunAndEqualTheDockerfiles(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	repository := server.Listener.Addr().String() + "/team"
	out, trees := produce(t, "image", "-registry", repository), produce(t, "rootfs")
	dockerfile, err := os.ReadFile("../../Dockerfile")
	check(t, err)

	for _, program := range programs {
		tag, err := name.NewTag(repository + "/" + program + ":v1.2.3-test")
		check(t, err)
		image, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
		check(t, err)
		check(t, validate.Image(image))
		written, err := layout.ImageIndexFromPath(filepath.Join(out, "images", program))
		check(t, err)
		check(t, validate.Index(written))
		_, err = tarball.ImageFromPath(filepath.Join(out, "images", program+"_"+runtime.GOARCH+".tar"), &tag)
		check(t, err)

		root := t.TempDir()
		unpack := exec.Command("tar", "-x", "-C", root)
		unpack.Stdin = mutate.Extract(image)
		output(t, unpack)
		config, err := image.ConfigFile()
		check(t, err)
		entrypoint := config.Config.Entrypoint[0]
		wantVersion(t, root+entrypoint, testVersion)
		wantStatic(t, root+entrypoint)
		roots, err := os.ReadFile(root + "/etc/ssl/certs/ca-certificates.crt")
		check(t, err)
		if !x509.NewCertPool().AppendCertsFromPEM(roots) {
			t.Errorf("%s has no root certificates", program)
		}

		output(t, exec.Command("diff", "-r", root, filepath.Join(trees, program)))
		stage := fmt.Sprintf("COPY --from=build /rootfs/%s /\nUSER %s\nENTRYPOINT [%q]\n", program, config.Config.User, entrypoint)
		if !bytes.Contains(dockerfile, []byte(stage)) {
			t.Errorf("the Dockerfile has no stage like the image:\n%s", stage)
		}
	}
}

func wantStatic(t *testing.T, binary string) {
	t.Helper()
	f, err := elf.Open(binary)
	check(t, err)
	defer f.Close()
	if f.Section(".interp") != nil {
		t.Errorf("%s needs a dynamic loader, and the image has none", binary)
	}
}

func TestDownloadsMatchTheirChecksumsAndRun(t *testing.T) {
	out, platform := produce(t, "dist"), "_"+testVersion+"_linux_"+runtime.GOARCH
	deb, rpm, archive := "meshcon-agent"+platform+".deb", "meshcon-agent"+platform+".rpm", "meshcon"+platform+".tar.gz"
	verify := exec.Command("sha256sum", "--check", "--strict", "SHA256SUMS")
	verify.Dir = out
	wantParts(t, output(t, verify), deb+": OK", rpm+": OK", archive+": OK")

	t.Run("the archive", func(t *testing.T) {
		output(t, exec.Command("tar", "-xzf", filepath.Join(out, archive), "-C", out))
		for _, program := range programs {
			wantVersion(t, filepath.Join(out, program), testVersion)
		}
		output(t, exec.Command("cmp", filepath.Join(out, "apparmor/meshcon"), filepath.Join("../..", appArmorProfile)))
	})
	t.Run("the deb", func(t *testing.T) { checkDeb(t, filepath.Join(out, deb)) })
	t.Run("the rpm", func(t *testing.T) { checkRPM(t, filepath.Join(out, rpm)) })
}

func TestBadSettingsAreRefusedBeforeAnyBuild(t *testing.T) {
	for args, want := range map[string]string{
		"publish":                       "one of dist, image and rootfs",
		"dist -platforms linux":         "not OS/ARCH",
		"image -platforms darwin/arm64": "images are for Linux",
		"image -tag no!":                "do not make an image name",
	} {
		err := run(append(strings.Fields(args), "-out", t.TempDir(), "-source", t.TempDir()))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
