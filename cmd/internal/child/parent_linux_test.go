package child

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// asWrapper makes this program a wrapper of the arguments after it.
	asWrapper = "as-wrapper"
	// await keeps a script waiting for signals, for a bounded time.
	await    = "; for i in $(seq 600); do sleep 0.05; done"
	patience = 30 * time.Second
)

func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != asWrapper {
		os.Exit(m.Run())
	}
	if isInit {
		go runOwnChildren()
	}
	// As capture does, the hook passes a file of its own.
	status, err := Run(os.Args[2:], os.Environ(), Hooks{Start: func(cmd *exec.Cmd) error {
		cmd.ExtraFiles = append(cmd.ExtraFiles, os.Stderr)
		return cmd.Start()
	}})
	if err != nil {
		fmt.Println(err)
	}
	os.Exit(status)
}

// runOwnChildren stands for --token-command. It is slow to wait, so that a reaper would come first.
func runOwnChildren() {
	for range 1000 {
		cmd := exec.Command("sh", "-c", "exit 5")
		_ = cmd.Start()
		time.Sleep(20 * time.Millisecond)
		if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 5 {
			fmt.Println("lost an exit status:", err)
		}
	}
}

// A job is a shell script under some wrappers, each of which wraps the next.
type job struct {
	*exec.Cmd
	t   *testing.T
	out *bufio.Scanner
}

func startJob(t *testing.T, wrappers int, script string, prepare func(*exec.Cmd)) job {
	t.Helper()
	argv := append(slices.Repeat([]string{os.Args[0], asWrapper}, wrappers), "sh", "-c", script)
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	r, w, err := os.Pipe()
	check(t, err)
	defer w.Close()
	check(t, r.SetReadDeadline(time.Now().Add(patience)))
	cmd.Stdout, cmd.Env = w, append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if prepare != nil {
		prepare(cmd)
	}
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait(); r.Close() })
	return job{cmd, t, bufio.NewScanner(r)}
}

func (j job) line() string {
	j.t.Helper()
	if !j.out.Scan() {
		j.t.Fatalf("the output ended: %v", j.out.Err())
	}
	return j.out.Text()
}

func (j job) expect(want string) {
	j.t.Helper()
	if got := j.line(); got != want {
		j.t.Fatalf("it printed %q, want %q", got, want)
	}
}

func (j job) expectStatus(want int) {
	j.t.Helper()
	if _ = j.Wait(); j.ProcessState.ExitCode() != want {
		j.t.Errorf("%v, want %d", j.ProcessState, want)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func aloneAndNested(t *testing.T, test func(t *testing.T, wrappers int)) {
	t.Parallel()
	for wrappers, name := range map[int]string{1: "alone", 2: "nested"} {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t, wrappers) })
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for " + what)
		}
	}
}

// state is a process's letter in ps, or empty if it is gone.
func state(pid int) string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, rest, _ := strings.Cut(string(stat), ") ")
	return rest[:min(1, len(rest))]
}

func TestKillingTheWrapperKillsAllThatTheCommandStarted(t *testing.T) {
	aloneAndNested(t, func(t *testing.T, wrappers int) {
		j := startJob(t, wrappers, `trap "" TERM HUP; trap "echo watched" USR1; setsid sleep 60 & env -i sh -c 'sleep 60 & echo started; wait' & wait; wait`, nil)
		j.expect("started")
		check(t, j.Process.Signal(syscall.SIGUSR1)) // passed on only once the watchdog knows the command
		j.expect("watched")
		check(t, j.Process.Kill())
		// Each of them holds the pipe.
		if j.out.Scan() || j.out.Err() != nil {
			t.Errorf("something lives on: %q, %v", j.out.Text(), j.out.Err())
		}
	})
}

func TestWhatTheCommandLeavesRunningOutlivesAnOrdinaryEnd(t *testing.T) {
	aloneAndNested(t, func(t *testing.T, wrappers int) {
		r, w, err := os.Pipe()
		check(t, err)
		defer r.Close()
		// It also shows that an inherited descriptor keeps its number beside a hook's file.
		j := startJob(t, wrappers, "(read line <&3; echo $line) & exit 3", func(cmd *exec.Cmd) { cmd.ExtraFiles = []*os.File{r} })
		j.expectStatus(3)
		fmt.Fprintln(w, "alive")
		w.Close()
		j.expect("alive")
	})
}

// openTerminal returns the keyboard's end of a new terminal, and the program's.
func openTerminal(t *testing.T) (keyboard, tty *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	check(t, err)
	check(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	check(t, err)
	tty, err = os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|syscall.O_NOCTTY, 0)
	check(t, err)
	t.Cleanup(func() { tty.Close(); keyboard.Close() })
	return keyboard, tty
}

// waitForWatchdogs waits until so many descendants of root are watchdogs that have set up their signals.
func waitForWatchdogs(t *testing.T, root, want int) {
	eventually(t, "the watchdogs", func() bool {
		found, table := 0, parents()
		for pid := range table {
			name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
			_, ignored, _ := strings.Cut(string(status), "SigIgn:\t")
			mask, _ := strconv.ParseUint(ignored[:min(16, len(ignored))], 16, 64)
			ready := mask&(1<<(syscall.SIGTTOU-1)) != 0 && mask&(1<<(syscall.SIGINT-1)) == 0
			if (table[pid] == root || table[table[pid]] == root) && string(name) == watchdogName+"\x00" && ready {
				found++
			}
		}
		return found == want
	})
}

func TestTheKeyboardsSignalsArriveOnce(t *testing.T) {
	aloneAndNested(t, func(t *testing.T, wrappers int) {
		keyboard, tty := openTerminal(t)
		// A shell with job control runs the job, whose input is not the terminal.
		j := startJob(t, wrappers, `trap "echo INT" INT; trap "echo USR1" USR1; trap "exit 7" TERM; echo $$`+await, func(cmd *exec.Cmd) {
			cmd.Args = append([]string{"sh", "-mc", `"$@" </dev/null; echo stopped; read line; fg >/dev/null`, "sh"}, cmd.Args...)
			cmd.Path, cmd.Stdin, cmd.Stderr, cmd.SysProcAttr.Setctty = "/bin/sh", tty, tty, true
		})
		command, err := strconv.Atoi(j.line())
		check(t, err)
		wrapper, err := syscall.Getpgid(command)
		check(t, err)
		waitForWatchdogs(t, wrapper, wrappers)

		fmt.Fprint(keyboard, "\x03")
		j.expect("INT")
		check(t, syscall.Kill(wrapper, syscall.SIGUSR1)) // it would follow a second SIGINT
		j.expect("USR1")
		check(t, syscall.Kill(wrapper, syscall.SIGINT))
		j.expect("INT")

		fmt.Fprint(keyboard, "\x1a")
		j.expect("stopped")
		// A shell that is in the middle of vfork waits for its stopped child.
		eventually(t, "the command to stop", func() bool { return state(command) == "T" || state(command) == "D" })
		fmt.Fprint(keyboard, "\n")
		check(t, syscall.Kill(wrapper, syscall.SIGTERM))
		j.expectStatus(7)
	})
}

func TestAsProcessOneItReapsOrphansAndNoOtherChild(t *testing.T) {
	aloneAndNested(t, func(t *testing.T, wrappers int) {
		const script = `trap "echo PWR" PWR; trap "echo RTMIN+3" 37; trap "exit 7" TERM; for i in $(seq 20); do (sleep 0.1 &); done; sleep 0.3; echo orphaned`
		j := startJob(t, wrappers, script+await, func(cmd *exec.Cmd) {
			cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID
			cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
			cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
		})
		j.expect("orphaned")
		eventually(t, "the orphans to be reaped", func() bool {
			for pid, parent := range parents() {
				if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); parent == j.Process.Pid && string(name) == "sleep\n" {
					return false
				}
			}
			return true
		})
		check(t, j.Process.Signal(syscall.SIGPWR))
		j.expect("PWR")
		check(t, j.Process.Signal(syscall.Signal(37)))
		j.expect("RTMIN+3")
		check(t, j.Process.Signal(syscall.SIGTERM))
		j.expectStatus(7)
	})
}

func TestACommandThatCannotStartIsExplained(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	for _, c := range []struct {
		content string
		mode    os.FileMode
		want    string
	}{
		{"#!/no/such/shell\n", 0o700, "the #! line"},
		{"\x7fELF", 0o700, "a program for this machine"},
		{"#!/bin/sh\n", 0o600, "you may execute it"},
	} {
		check(t, os.RemoveAll(filepath.Join(dir, "app")))
		check(t, os.WriteFile(filepath.Join(dir, "app"), []byte(c.content), c.mode))
		err := Find("app")
		if err == nil {
			_, err = Run([]string{"app"}, nil, Hooks{})
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: %v", c.content, err)
		}
	}
}
