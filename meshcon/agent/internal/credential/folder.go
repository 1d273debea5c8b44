// Package credential keeps an enrolled machine's key in its state folder, which holds:
//
//	machine.json     the key, and the invitation's address, roots and names. It is written once
//	roots.json       the roots that the gateway has published since, if they differ
//	pending-*.json   a machine.json whose key the gateway has not yet confirmed
//
// A file appears whole or not at all. Enrolment ends with a rename, which a full disk allows.
package credential

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/userfile"
)

const (
	machineFile   = "machine.json"
	rootsFile     = "roots.json"
	pendingPrefix = "pending-"
	partialPrefix = ".partial-"

	// version rises only for a format that an older agent would misread. Every later agent must read this one.
	version = 1
	// abandonedAfter is the age at which a partial file can no longer be another process's work in progress.
	abandonedAfter = time.Minute
)

// A Folder is a state folder. Several processes may use one at the same time.
type Folder struct {
	Path string
	Log  *slog.Logger
}

// An envelope is the form of every file. The checksum tells a damaged key from an evicted one.
type envelope struct {
	Version int             `json:"version"`
	SHA256  string          `json:"sha256"`
	Data    json.RawMessage `json:"data"`
}

func checksum(data json.RawMessage) string {
	var compact bytes.Buffer
	_ = json.Compact(&compact, data) // what is no JSON then fails to match
	return fmt.Sprintf("%x", sha256.Sum256(compact.Bytes()))
}

func seal[T stored](content T) []byte {
	data, _ := json.Marshal(content) // plain data, which always encodes
	text, _ := json.MarshalIndent(envelope{Version: version, SHA256: checksum(data), Data: data}, "", "  ")
	return append(text, '\n')
}

// stored is the content of a file.
type stored interface{ complete() bool }

var errDamaged = errors.New("is damaged, and was left as it is: restore it from a backup, " +
	"or move the folder away and enrol again with an invitation from `meshcon invite --replace`")

// unseal's errors follow the file's name, and never quote its content.
func unseal[T stored](text []byte) (content T, err error) {
	var e envelope
	err = json.Unmarshal([]byte(userfile.Text(text)), &e)
	if e.Version > version {
		return content, fmt.Errorf("has format %d, from a newer meshcon-agent: upgrade this one", e.Version)
	}
	if err != nil || e.Version != version || e.SHA256 != checksum(e.Data) || json.Unmarshal(e.Data, &content) != nil || !content.complete() {
		return content, errDamaged
	}
	return content, nil
}

// read returns nil if there is no such file.
func read[T stored](f Folder, name string) (*T, error) {
	path := f.file(name)
	text, err := userfile.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("--state-dir: %w", err)
	}
	content, err := unseal[T](text)
	if err != nil {
		return nil, fmt.Errorf("--state-dir: %s %w", path, err)
	}
	if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o077 != 0 {
		if err := os.Chmod(path, 0o600); err != nil {
			f.Log.Warn("other users may read this file of the state folder", "error", err)
		} else {
			f.Log.Warn("other users could read this file of the state folder, so it was made private", "file", path)
		}
	}
	return &content, nil
}

func (f Folder) file(name string) string { return filepath.Join(f.Path, name) }

// list returns the names that start with a prefix.
func (f Folder) list(prefix string) (names []string) {
	entries, _ := os.ReadDir(f.Path) // reading machine.json has reported any fault
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			names = append(names, entry.Name())
		}
	}
	return names
}

// prepare makes the folder, and makes it private. One that holds other files keeps its
// mode, since it may be a folder that others need. Our own files are private in any case.
func (f Folder) prepare() error {
	if err := os.MkdirAll(f.Path, 0o700); err != nil {
		return err
	}
	if len(f.list("")) == 0 {
		_ = os.Chmod(f.Path, 0o700) // a mounted volume may belong to another user
	}
	_ = syncFolder(filepath.Join(f.Path, "..")) // we may not be allowed to read the parent
	return nil
}

// write puts a file on the disk under a temporary name, and then gives it its own.
func (f Folder) write(name string, text []byte) error {
	partial, err := os.CreateTemp(f.Path, partialPrefix) // with mode 0600
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	_, err = partial.Write(text)
	if err = errors.Join(err, giveToFolder(partial, f.Path), partial.Sync(), partial.Close()); err != nil {
		return err
	}
	if err := os.Rename(partial.Name(), f.file(name)); err != nil {
		return err
	}
	return syncFolder(f.Path)
}

// sweep removes the partial files of processes that were killed.
func (f Folder) sweep() {
	for _, name := range f.list(partialPrefix) {
		if info, err := os.Stat(f.file(name)); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.Remove(f.file(name)) // it does no harm if it stays
		}
	}
}

func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
