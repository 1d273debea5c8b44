package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// OpenNames opens the file in which made-up addresses outlive the process, as the machine's DNS caches do.
func (h *Host) OpenNames() (*os.File, error) {
	// Network namespaces can share a file system, and each has a capture of its own.
	var network unix.Stat_t
	_ = unix.Stat("/proc/self/ns/net", &network) // without /proc they share the file too
	name := fmt.Sprintf("names-%d-%s", network.Ino, h.Ranges.V4.Addr())

	folders := append(filepath.SplitList(os.Getenv("RUNTIME_DIRECTORY")), "/run/meshcon")
	if cache, err := os.UserCacheDir(); err == nil {
		folders = append(folders, filepath.Join(cache, "meshcon"))
	}
	var failures error
	for _, folder := range folders {
		_ = os.MkdirAll(folder, 0o700) // if this fails, so does the open
		file, err := os.OpenFile(filepath.Join(folder, name), os.O_RDWR|os.O_CREATE, 0o600)
		if err == nil {
			return file, nil
		}
		failures = errors.Join(failures, err)
	}
	return nil, failures
}
