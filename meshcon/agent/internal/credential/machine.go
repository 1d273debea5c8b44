package credential

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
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

func pendingFile(hash string) string { return pendingPrefix + hash[:16] + ".json" }

// keyFor returns the key for an invitation, once that is safely on the disk. If the gateway's
// answer is then lost, or this process is killed, the next attempt shows the same key.
func (f Folder) keyFor(in invitation.Invitation) (*Machine, error) {
	hash := invitation.Hash(in.Secret)
	name := pendingFile(hash)
	if m, err := read[Machine](f, name); m != nil || err != nil {
		return m, cmp.Or(err, syncFolder(f.Path)) // its writer may have been killed before it synced
	}
	m := &Machine{Membership: in.Membership, Invitation: hash, Seed: make([]byte, ed25519.SeedSize)}
	_, _ = rand.Read(m.Seed) // never fails
	err := f.prepare()
	if err == nil {
		err = f.write(name, seal(*m), os.Link) // unlike a rename, this leaves another process's key in place
		if errors.Is(err, fs.ErrExist) {
			if theirs, _ := read[Machine](f, name); theirs != nil {
				return theirs, syncFolder(f.Path)
			}
		}
	}
	if err != nil {
		return nil, fmt.Errorf("--state-dir: cannot store the machine's key, so the invitation is still unused: %w: "+
			"check that the disk has room, and that user %d may write to %s", err, os.Getuid(), f.Path)
	}
	return m, nil
}

// confirm makes a pending key the folder's machine.
func (f Folder) confirm(m *Machine) error {
	if err := os.Rename(f.file(pendingFile(m.Invitation)), f.file(machineFile)); err != nil {
		if now, _ := f.current(); now != nil && now.Invitation == m.Invitation {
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
	return nil
}
