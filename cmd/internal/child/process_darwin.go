package child

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const lastSignal = syscall.SIGUSR2

// reapOrphans has nothing to do, since launchd is process 1.
func reapOrphans() {}

// dieWithParent has no means on macOS.
func dieWithParent(*syscall.SysProcAttr) {}

func ownProgram() (string, error) { return os.Executable() }

// parents maps each process to its parent.
func parents() map[int]int {
	table := map[int]int{}
	processes, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for _, p := range processes {
		table[int(p.Proc.P_pid)] = int(p.Eproc.Ppid)
	}
	return table
}
