package credential

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"fmt"
	"net"
	"os"

	"github.com/meshcon/meshcon/meshcon/internal/invitation"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// A Machine is a key, and whom it stands for. Each invitation gets a new key, so that
// enrolling again after a theft does not make the stolen one valid again.
type Machine struct {
	invitation.Membership
	// Invitation is the hash of its secret. The secret itself is never stored.
	Invitation string `json:"invitation"`
	// Seed is the Ed25519 private key.
	Seed []byte `json:"seed"`
}

func (m Machine) complete() bool {
	return m.Complete() && len(m.Seed) == ed25519.SeedSize && len(m.Invitation) == len(invitation.Hash(nil))
}

// Prove signs for one connection.
func (m *Machine) Prove(secure net.Conn) (*tunnel.Proof, error) {
	return tunnel.Prove(secure, m.Machine, ed25519.NewKeyFromSeed(m.Seed))
}

// Load returns the folder's machine, with the latest roots, or an error if none has enrolled.
func (f Folder) Load() (*Machine, error) {
	m, err := f.current()
	if m == nil && err == nil {
		err = f.errNoMachine()
	}
	return m, err
}

func (f Folder) errNoMachine() error {
	return fmt.Errorf("--state-dir %s holds no enrolled machine: check the path, or give --join-file with an invitation from `meshcon invite`", f.Path)
}

// current returns nil if no machine has enrolled.
func (f Folder) current() (*Machine, error) {
	m, err := read[Machine](f, machineFile)
	if m == nil {
		return nil, err
	}
	later, err := read[published](f, rootsFile)
	if err != nil {
		return nil, err
	}
	if later != nil && later.Invitation == m.Invitation { // else they were published to an earlier enrolment
		m.Roots = later.Roots
	}
	return m, nil
}

// pendingFile is named after the key, so processes that enrol at the same time cannot overwrite each other's.
func (m *Machine) pendingFile() string {
	return fmt.Sprintf("%s%.8x.json", pendingPrefix, ed25519.NewKeyFromSeed(m.Seed).Public())
}

// newKey returns a key for an invitation, once that is safely on the disk. If the gateway's
// answer is then lost, or this process is killed, the next attempt shows the same key.
func (f Folder) newKey(in invitation.Invitation) (*Machine, error) {
	m := &Machine{Membership: in.Membership, Invitation: invitation.Hash(in.Secret), Seed: make([]byte, ed25519.SeedSize)}
	_, _ = rand.Read(m.Seed) // never fails
	err := f.prepare()
	if err == nil {
		err = f.write(m.pendingFile(), seal(*m))
	}
	if err != nil {
		return nil, fmt.Errorf("--state-dir: cannot store the machine's key, so the invitation is still unused: %w: "+
			"check that the disk has room, and that user %d may write to %s", err, os.Getuid(), f.Path)
	}
	return m, nil
}

// confirm makes a pending key the folder's machine.
func (f Folder) confirm(m *Machine) error {
	if err := os.Rename(f.file(m.pendingFile()), f.file(machineFile)); err != nil {
		if now, _ := f.current(); now != nil && bytes.Equal(now.Seed, m.Seed) {
			return nil // another process was first
		}
		return fmt.Errorf("--state-dir: %w: mend that, and start the agent again", err)
	}
	if err := syncFolder(f.Path); err != nil {
		return fmt.Errorf("--state-dir: %w", err)
	}
	for _, name := range f.list(pendingPrefix) {
		_ = os.Remove(f.file(name)) // one that stays costs a question at the next start
	}
	f.Log.Info("enrolled", "workload", m.Namespace+"/"+m.Workload, "machine", m.Machine, "folder", f.Path)
	return nil
}
