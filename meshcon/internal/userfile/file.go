package userfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"
)

const (
	// MaxSize bounds what is read. The largest real input is a bundle of all public roots.
	MaxSize = 4 << 20
	// readTimeout bounds one read. It leaves time for a command behind a shell's <(...).
	readTimeout = 5 * time.Second
)

// ReadFile returns the bytes of a file of at most MaxSize. It gives up on one that
// takes too long, such as a pipe that nobody writes or a file on a hung mount.
func ReadFile(path string) ([]byte, error) {
	if looksLikeContent(path) {
		return nil, errors.New("a file name is needed, but this is a token, an invitation or PEM text: save it in a file and give that file's name")
	}
	data, err := reads.within(readTimeout, path, readAll)
	if err != nil {
		return nil, explain(path, err)
	}
	if len(data) > MaxSize {
		return nil, fmt.Errorf("%s is over %d MiB, too large for a token, certificate or key: check the path", path, MaxSize>>20)
	}
	return data, nil
}

func readAll(path string, deadline time.Time) ([]byte, error) {
	f, err := open(path, deadline)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, MaxSize+1))
}

// A watchdog abandons reads that do not return. Nothing can interrupt a system call
// on a hung mount, and each holds a thread, so a path is not read again while one is stuck.
type watchdog struct {
	mu    sync.Mutex
	stuck map[string]int
}

var reads = watchdog{stuck: map[string]int{}}

func (w *watchdog) within(timeout time.Duration, path string, read func(string, time.Time) ([]byte, error)) ([]byte, error) {
	if w.count(path, 0) > 0 {
		return nil, os.ErrDeadlineExceeded
	}
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = read(path, time.Now().Add(timeout))
		done <- err
	}()
	select {
	case err := <-done:
		return data, err
	case <-time.After(timeout + timeout/10): // a read that can keep its own deadline goes first
		w.count(path, 1)
		go func() {
			<-done
			w.count(path, -1)
		}()
		return nil, os.ErrDeadlineExceeded
	}
}

// count changes the number of stuck reads of a path, and returns it.
func (w *watchdog) count(path string, change int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stuck[path] += change
	return w.stuck[path]
}

// invitationStart matches an invitation's line, and not a file that is named after one.
var invitationStart = regexp.MustCompile(`meshcon-invitation\.\d+\.eyJ`)

// looksLikeContent keeps a secret given in place of its file's name out of errors.
func looksLikeContent(path string) bool {
	return strings.Contains(path, "-----BEGIN") || invitationStart.MatchString(path) || strings.Contains(path, "eyJ") && strings.Contains(path, ".eyJ")
}

func explain(path string, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s: %w: check the path", path, fs.ErrNotExist)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%s: %w: let user %d read it", path, fs.ErrPermission, os.Getuid())
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("%s could not be read within %v: check that it is a regular file, and that its mount answers", path, readTimeout)
	}
	return err
}

// fromFile parses a file, and names it in any error.
func fromFile[T any](path string, parse func([]byte) (T, error)) (T, error) {
	data, err := ReadFile(path)
	if err != nil {
		var zero T
		return zero, err
	}
	v, err := parse(data)
	if err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return v, err
}
