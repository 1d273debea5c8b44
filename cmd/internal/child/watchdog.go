package child

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

const (
	// watchdogName is the watchdog's only argument. It leaves out our name, so that it outlives `pkill -9 -f meshcon`.
	watchdogName = "command-watchdog"
	// witnessDelay is how far apart the wrapper and the watchdog may notice one signal.
	witnessDelay = 250 * time.Millisecond
	// maxSweeps bounds the search for descendants, in case one that cannot be stopped keeps forking.
	maxSweeps = 100
)

// A watchdog is a second process of this program, which kills the command and its descendants if
// the wrapper dies. Linux's parent-death signal would reach only the command, and macOS has none.
//
// On a terminal it is in the wrapper's process group, and reports the keyboard's signals.
// A nil watchdog does nothing.
type watchdog struct {
	cmd *exec.Cmd
	// leash carries the command's process ID. The kernel closes it when the wrapper dies.
	leash io.WriteCloser
	// witnessed has the time of each Ctrl-C or Ctrl-\. It is nil without a terminal.
	witnessed chan time.Time
}

// The watchdog needs nothing of the program's main, so it takes over before that.
func init() {
	if len(os.Args) == 1 && os.Args[0] == watchdogName {
		keepWatch()
		os.Exit(0)
	}
}

// startWatchdog returns nil where none is needed or none can run.
func startWatchdog() *watchdog {
	terminal := hasTerminal()
	program, err := ownProgram()
	if err != nil || isInit && !terminal {
		return nil
	}
	w := &watchdog{cmd: &exec.Cmd{Path: program, Args: []string{watchdogName}, Dir: "/", SysProcAttr: &syscall.SysProcAttr{Setpgid: !terminal}}}
	if w.leash, err = w.cmd.StdinPipe(); err != nil {
		return nil
	}
	reports, err := w.cmd.StdoutPipe()
	if err != nil || w.cmd.Start() != nil {
		return nil
	}
	if terminal {
		w.witnessed = make(chan time.Time, 16)
		go w.listen(reports)
	}
	return w
}

func hasTerminal() bool {
	tty, err := os.OpenFile("/dev/tty", os.O_RDONLY|syscall.O_NONBLOCK, 0)
	return err == nil && tty.Close() == nil
}

func (w *watchdog) listen(reports io.Reader) {
	for {
		if _, err := reports.Read(make([]byte, 1)); err != nil {
			return
		}
		select {
		case w.witnessed <- time.Now():
		default:
		}
	}
}

func (w *watchdog) watch(pid int) {
	if w != nil {
		_, _ = fmt.Fprintln(w.leash, pid) // the command runs even if the watchdog has been killed
	}
}

// dismiss ends the watchdog, and leaves alone what the command has left running.
func (w *watchdog) dismiss() {
	if w != nil {
		_ = w.cmd.Process.Kill()
		_ = w.cmd.Wait()
	}
}

// reachedCommand reports whether sig went to the whole process group, as the keyboard's signals do.
// Many programs take a second Ctrl-C as an order to skip their clean-up. Go does not tell who sent
// a signal, but one that was sent to the wrapper alone does not reach the watchdog.
func (w *watchdog) reachedCommand(sig os.Signal, pid int) bool {
	if w == nil || w.witnessed == nil || sig != syscall.SIGINT && sig != syscall.SIGQUIT {
		return false
	}
	timeout := time.After(witnessDelay)
	for {
		select {
		case <-timeout:
			return false
		case at := <-w.witnessed:
			if time.Since(at) < witnessDelay {
				group, _ := syscall.Getpgid(pid)
				return group == syscall.Getpgrp()
			}
		}
	}
}

// keepWatch is the watchdog's own program.
func keepWatch() {
	signal.Ignore(append(passedOn(), syscall.SIGPIPE, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)...)
	keyboard := make(chan os.Signal, 1)
	signal.Notify(keyboard, syscall.SIGINT, syscall.SIGQUIT)
	go func() {
		for range keyboard {
			_, _ = os.Stdout.Write([]byte{0})
		}
	}()
	var pid int
	if _, err := fmt.Fscanln(os.Stdin, &pid); err == nil && pid > 1 {
		_, _ = io.Copy(io.Discard, os.Stdin)
		killTree(pid)
	}
}

// killTree kills a process and its descendants. It stops them all first, since
// a running one could fork, and the children of a dead one cannot be traced.
func killTree(root int) {
	stopped := map[int]bool{}
	for range maxSweeps {
		before := len(stopped)
		for pid, parent := range parents() {
			if !stopped[pid] && (pid == root || stopped[parent]) {
				stopped[pid] = true
				_ = syscall.Kill(pid, syscall.SIGSTOP)
			}
		}
		if len(stopped) == before {
			break
		}
	}
	stopped[root] = true // even if processes could not be listed
	for pid := range stopped {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
}
