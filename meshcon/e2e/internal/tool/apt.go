package tool

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

func aptInstall(p program) (string, error) {
	missing := fmt.Errorf("%s is missing: run `sudo apt-get install %s`, or what matches that on your system", p.name, p.apt)
	root := os.Geteuid() == 0
	switch _, haveApt := onPath("apt-get"); {
	case p.server && !root && os.Getenv("CI") == "":
		return "", fmt.Errorf("%w. That also starts a server, which the tests do not need: stop and disable it", missing)
	case !haveApt || !root && exec.Command("sudo", "--non-interactive", "true").Run() != nil:
		return "", missing
	}
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	err = locked(filepath.Join(cache, "apt"), func() error {
		if err := aptUpdate(); err != nil {
			return err
		}
		return run("installing "+p.apt+" with apt-get", aptGet("install", "--yes", "--no-install-recommends", p.apt))
	})
	if err != nil {
		return "", fmt.Errorf("%w\n%w", missing, err)
	}
	if path, ok := p.installed(); ok {
		return path, nil
	}
	return "", missing
}

// debRecipe unpacks Debian packages without installing them, so that they start no daemon.
func (p program) debRecipe(cache string) recipe {
	dir := filepath.Join(cache, strings.Fields(p.deb)[0]+"-deb")
	// Later releases keep in /usr/lib what Debian 12 has in /lib.
	const script = `mkdir "$0"; cd "$0"; apt-get -qq download $1; for deb in ./*.deb; do dpkg-deb --extract "$deb" .; rm "$deb"; done
		[ -e lib ] || ln -s usr/lib lib`
	unpack := exec.Command("sh", "-ec", script, dir, p.deb)
	return recipe{dir: dir, doing: "unpacking Debian's " + p.deb, commands: []*exec.Cmd{unpack}, file: p.file}
}

var aptUpdate = sync.OnceValue(func() error { return run("updating apt's package lists", aptGet("update")) })

func aptGet(args ...string) *exec.Cmd {
	args = append([]string{"env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=600"}, args...)
	if os.Geteuid() != 0 {
		args = append([]string{"sudo", "--non-interactive"}, args...)
	}
	return exec.Command(args[0], args[1:]...)
}
