package lab

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/sandbox"
)

// A Process is a program that the lab runs. Its fields may be changed before each Start.
type Process struct {
	Name    string // for messages
	Program string // a path, or a name on PATH
	Args    []string
	Env     []string // added to the lab's own
	Dir     string
	Stdin   io.Reader
	Stdout  io.Writer // the log, if nil

	// Privileged keeps the sandbox's root. Otherwise the process is nobody, with no capability.
	Privileged bool

	quiet   bool // keep its log out of a failure's report
	host    *Host
	logFile string
	runFrom int // where in the log the latest run begins
	cmd     *exec.Cmd
	ended   chan struct{}
}

// Command prepares a process on the cluster's node.
func (l *Lab) Command(program string, args ...string) *Process {
	l.t.Helper()
	return l.Node().Command(program, args...)
}

// Command prepares a process on this host. On a Pod, the program must bind the address itself.
func (h *Host) Command(program string, args ...string) *Process {
	h.lab.t.Helper()
	p := &Process{Name: filepath.Base(program), Program: program, Args: args, host: h, logFile: h.lab.File("log", "")}
	h.lab.t.Cleanup(p.cleanUp)
	return p
}

// Start starts the process, for the first time or after it has ended.
func (p *Process) Start() *Process {
	l := p.host.lab
	l.t.Helper()
	if p.Running() {
		l.t.Fatalf("%s is already running", p.Name)
	}
	p.runFrom = len(p.wholeLog())
	log, err := os.OpenFile(p.logFile, os.O_WRONLY|os.O_APPEND, 0)
	l.Must(err)
	defer log.Close()

	argv, privileged := p.host.enter(p)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), p.Env...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = p.Dir, p.Stdin, p.Stdout, log
	if p.Stdout == nil {
		cmd.Stdout = log
	}
	cmd.SysProcAttr = sandbox.Child(privileged)
	cmd.WaitDelay = time.Second // a child of the process may hold its pipes
	if err := p.host.network.Do(cmd.Start); errors.Is(err, exec.ErrNotFound) {
		l.t.Fatalf("%v: name it in lab.Options.Tools", err)
	} else {
		l.Must(err)
	}
	ended := make(chan struct{})
	p.cmd, p.ended = cmd, ended
	go func() {
		defer close(ended)
		_ = cmd.Wait() // the status is read from cmd.ProcessState
	}()
	return p
}

// Run runs the process to its end. It returns its standard output and exit status; Log has the rest.
func (p *Process) Run() (stdout string, status int) {
	p.host.lab.t.Helper()
	var out strings.Builder
	p.Stdout = &out
	status = p.Start().Wait()
	return out.String(), status
}

// Output is Run for a process that must succeed.
func (p *Process) Output() string {
	p.host.lab.t.Helper()
	out, status := p.Run()
	if status != 0 {
		p.host.lab.t.Fatalf("%s %s: exit status %d\n%s%s", p.Name, strings.Join(p.Args, " "), status, out, tail(p.Log()))
	}
	return out
}

// PID is the ID of the latest run, as /proc has it.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the process has started and not ended.
func (p *Process) Running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return p.cmd != nil
	}
}

// Wait waits for the process to end, and returns its exit status: -1 if a signal ended it.
func (p *Process) Wait() int {
	p.host.lab.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(Patience):
		p.host.lab.t.Fatalf("%s is still running after %s", p.Name, Patience)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Signal signals the process alone, and does not wait.
func (p *Process) Signal(s syscall.Signal) {
	_ = p.cmd.Process.Signal(s) // it may just have ended
}

// Stop sends SIGTERM, and returns the exit status.
func (p *Process) Stop() int {
	p.host.lab.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Kill ends the process and its children as a crash would, and waits for that.
func (p *Process) Kill() {
	if p.Running() {
		p.signalGroup(syscall.SIGKILL)
		<-p.ended
	}
}

// Freeze halts the process and its children. Their sockets stay open, and silent.
func (p *Process) Freeze() { p.signalGroup(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (p *Process) Thaw() { p.signalGroup(syscall.SIGCONT) }

func (p *Process) signalGroup(s syscall.Signal) {
	_ = syscall.Kill(-p.PID(), s) // it may just have ended
}

// Log returns what the latest run has logged so far.
func (p *Process) Log() string { return p.wholeLog()[p.runFrom:] }

// LogFile is where every run logs.
func (p *Process) LogFile() string { return p.logFile }

func (p *Process) wholeLog() string {
	log, _ := os.ReadFile(p.logFile) // we made it, and nobody removes it
	return string(log)
}

// Logged returns the first line of Log that holds all the parts.
func (p *Process) Logged(parts ...string) (line string, ok bool) {
	for line := range strings.Lines(p.Log()) {
		if containsAll(line, parts) {
			return line, true
		}
	}
	return "", false
}

// WaitLog waits for a line that holds all the parts, and returns it.
func (p *Process) WaitLog(parts ...string) (line string) {
	l := p.host.lab
	l.t.Helper()
	l.Eventually(fmt.Sprintf("%s to log %q", p.Name, parts), func() error {
		l.t.Helper()
		running := p.Running() // asked first, since its last line may be the one
		var found bool
		if line, found = p.Logged(parts...); found {
			return nil
		}
		if !running {
			l.t.Fatalf("%s ended with status %d, and never logged %q", p.Name, p.Wait(), parts)
		}
		return errors.New("it has not")
	})
	return line
}

var (
	crash      = regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: )|http: panic serving|Observed a panic`)
	credential = regexp.MustCompile(`eyJ[\w-]{10,}\.eyJ[\w-]{10,}|PRIVATE KEY-----|meshcon-invitation\.\d+\.eyJ`)
)

func (p *Process) cleanUp() {
	t := p.host.lab.t
	succeeded := !p.Running() && (p.cmd == nil || p.cmd.ProcessState.Success())
	p.Kill()
	log := p.wholeLog()
	ours := strings.HasPrefix(filepath.Base(p.Program), "meshcon")
	if ours {
		if at := crash.FindStringIndex(log); at != nil {
			t.Errorf("%s crashed or raced:\n%.8000s", p.Name, log[at[0]:])
		}
		if credential.MatchString(log) {
			t.Errorf("%s logged a token or a key", p.Name)
		}
	}
	if t.Failed() && log != "" && !p.quiet && (ours || !succeeded) {
		t.Logf("--- log of %s ---\n%s", p.Name, tail(log))
	}
}

func tail(log string) string {
	const most = 60
	lines := strings.SplitAfter(log, "\n")
	if len(lines) <= most {
		return log
	}
	return fmt.Sprintf("(%d lines left out)\n%s", len(lines)-most, strings.Join(lines[len(lines)-most:], ""))
}
