//go:build unix

package credential

import (
	"os"
	"syscall"
	"testing"
)

func TestFilesBelongToTheFoldersOwner(t *testing.T) {
	r := newRig(t)
	must(t, os.Mkdir(r.Path, 0o700))
	want := os.Geteuid()
	if os.Chown(r.Path, 1234, -1) == nil { // only root can
		want = 1234
	}
	r.wantEnrolled(r.invite())
	info, err := os.Stat(r.file(machineFile))
	must(t, err)
	if got := int(info.Sys().(*syscall.Stat_t).Uid); got != want {
		t.Errorf("the key belongs to user %d, want %d", got, want)
	}
}
