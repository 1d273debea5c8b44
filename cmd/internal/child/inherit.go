package child

import (
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// isInit is true in a container's first process. The kernel gives it every orphan,
// and ends every other process when it ends.
var isInit = os.Getpid() == 1

// passedOn lists the signals that are meant for the command.
func passedOn() (signals []os.Signal) {
	for sig := syscall.Signal(1); sig <= lastSignal; sig++ {
		switch sig {
		case syscall.SIGKILL, syscall.SIGSTOP: // cannot be caught
		case syscall.SIGSEGV, syscall.SIGBUS, syscall.SIGFPE, syscall.SIGILL, syscall.SIGTRAP, syscall.SIGSYS: // our own faults
		case syscall.SIGCHLD, syscall.SIGPIPE, syscall.SIGTTIN, syscall.SIGTTOU: // our own children and I/O
		case syscall.SIGURG, syscall.SIGPROF: // the Go runtime's
		case syscall.SIGTSTP:
			if isInit { // any other process must stop on Ctrl-Z, or its shell would go on waiting
				signals = append(signals, sig)
			}
		default:
			signals = append(signals, sig)
		}
	}
	return signals
}

// catchSignals delivers the signals to pass on, and to process 1 also SIGCHLD.
func catchSignals() chan os.Signal {
	signals := make(chan os.Signal, lastSignal)
	for _, sig := range passedOn() {
		// One that is ignored, as under nohup, must stay so for the command.
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	if isInit {
		signal.Notify(signals, syscall.SIGCHLD)
	}
	return signals
}

// inheritedFiles copies the descriptors above 2 that this process was started with, such as make's
// job server or a shell's <(...), each at its index in [exec.Cmd.ExtraFiles]. The gaps are nil.
func inheritedFiles() (files []*os.File) {
	const first = 3
	entries, _ := os.ReadDir("/dev/fd") // without it they are inherited all the same, unless a hook adds files
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		// All that Go opens is closed on exec.
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd < first || err != nil || flags&unix.FD_CLOEXEC != 0 {
			continue
		}
		if copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, first); err == nil {
			files = append(files, make([]*os.File, max(0, fd-first+1-len(files)))...)
			files[fd-first] = os.NewFile(uintptr(copied), entry.Name())
		}
	}
	return files
}
