//go:build !linux && !darwin

package child

import (
	"os"
	"syscall"
)

// Other systems get the least: the watchdog kills the command, and cannot find its descendants.

const lastSignal = syscall.SIGUSR2

func reapOrphans()                       {}
func dieWithParent(*syscall.SysProcAttr) {}
func ownProgram() (string, error)        { return os.Executable() }
func parents() map[int]int               { return nil }
