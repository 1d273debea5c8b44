package child

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// lastSignal is SIGRTMAX.
const lastSignal = 64

// Linux hands orphans to the main thread, and counts any other child as the child of the thread that
// started it. With that thread kept for the main goroutine, reapOrphans cannot take the exit
// status of a program that another goroutine runs, such as --token-command.
func init() {
	if isInit {
		runtime.LockOSThread()
	}
}

// reapOrphans does nothing unless it is called on the main thread of process 1.
func reapOrphans() {
	for isInit && unix.Gettid() == 1 {
		if pid, err := unix.Wait4(-1, nil, unix.WNOHANG|unix.WNOTHREAD, nil); pid <= 0 && !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

// ownProgram returns a path that works even after an upgrade has replaced the file.
func ownProgram() (string, error) {
	// The /proc of another PID namespace would have the watchdog kill the wrong processes.
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return "", errors.New("/proc is not this PID namespace's")
	}
	return "/proc/self/exe", nil
}

// parents maps each process to its parent.
func parents() map[int]int {
	table := map[int]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// It reads "PID (NAME) STATE PARENT ...", and the name may hold any character.
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 1 {
			table[pid], _ = strconv.Atoi(string(fields[1]))
		}
	}
	return table
}
