package lab

import (
	"cmp"
	"fmt"
	"os"
	"slices"
)

// OwnFiles gives the host's later processes an /etc of their own, which starts as the machine's, and an empty /run.
func (h *Host) OwnFiles() *Host {
	l := h.lab
	l.t.Helper()
	holder := h.Command("unshare", "--mount", "sh", "-ec", `
		mkdir "$0/upper" "$0/work"
		mount -t overlay -o "lowerdir=/etc,upperdir=$0/upper,workdir=$0/work" overlay /etc
		mount -t tmpfs -o mode=0755 tmpfs /run
		echo mounted
		exec sleep infinity`, l.TempDir())
	holder.Privileged = true
	holder.Start().WaitLog("mounted")
	h.files = holder
	return h
}

// enter returns the command line that runs p on this host, and whether that must start with privilege.
func (h *Host) enter(p *Process) (argv []string, privileged bool) {
	argv = append([]string{p.Program}, p.Args...)
	if h.files == nil {
		return argv, p.Privileged
	}
	if !p.Privileged {
		argv = slices.Concat([]string{"unshare", "--map-user=65534", "--map-group=65534"}, argv)
	}
	here, _ := os.Getwd() // nsenter reports an empty one
	return slices.Concat([]string{"nsenter", "--mount", fmt.Sprint("--target=", h.files.PID()), "--wdns=" + cmp.Or(p.Dir, here)}, argv), true
}
