//go:build unix

package credential

import (
	"os"
	"syscall"
)

// giveToFolder makes a file that root has written belong to its folder's owner.
// Otherwise one run with sudo would leave the service's user a file that it cannot read.
func giveToFolder(file *os.File, folder string) error {
	info, err := os.Stat(folder)
	if err != nil || os.Geteuid() != 0 {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	_ = file.Chown(int(owner.Uid), int(owner.Gid)) // a container's root may lack the right, and can read the file as it is
	return nil
}
