package credential

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/invitation"
	"github.com/meshcon/meshcon/meshcon/internal/once"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/retry"
)

// The delay between two rounds of questions, while no gateway gives a final answer.
const (
	firstDelay = 250 * time.Millisecond
	maxDelay   = 5 * time.Second
)

// An enrolled machine with a new invitation falls back on its old key after so many rounds. That is about
// half a minute if a gateway has answered that it cannot tell yet, and two seconds if none has answered.
const (
	roundsIfAnswered = 12
	roundsIfSilent   = 4
)

// An Asker shows a key to the gateway, with its invitation's secret if there is one. It returns nil if the key is then enrolled.
type Asker func(ctx context.Context, m *Machine, secret []byte) error

// Misconfigured marks an Asker's error as a mistake in the agent's flags, which waiting cannot mend.
func Misconfigured(err error) error { return misconfiguredError{err} }

type misconfiguredError struct{ error }

// A candidate is a key that may turn out to be the machine's.
type candidate struct {
	*Machine
	secret []byte // nil unless its invitation is at hand
}

func (c candidate) invited() bool { return c.secret != nil }

// Enrol returns once the folder holds a machine. It asks the gateway only about a new
// invitation, or a key whose enrolment was interrupted. joinFile may be empty.
//
// An enrolled key gives way only to one that the gateway has accepted. So a
// --join-file that is left over, stale or gone does no harm.
func (f Folder) Enrol(ctx context.Context, joinFile string, ask Asker) error {
	current, err := f.current()
	if err != nil {
		return err
	}
	f.sweep()
	in, errInvited := unused(joinFile, current)
	candidates, err := f.pending(in)
	if err != nil {
		return err
	}
	if in != nil && !slices.ContainsFunc(candidates, candidate.invited) {
		var m *Machine
		if m, errInvited = f.newKey(*in); m != nil {
			candidates = append(candidates, candidate{Machine: m, secret: in.Secret})
		}
	}
	accepted, errAsked := f.settle(ctx, candidates, current, ask)
	if accepted == nil && in != nil {
		if won, err := f.wonByAnother(ctx, in, candidates, ask); won || err != nil {
			return err
		}
	}
	if accepted != nil {
		return f.confirm(accepted)
	}
	switch err := cmp.Or(errInvited, errAsked); {
	case current == nil && err == nil:
		return f.errNoMachine()
	case current == nil || ctx.Err() != nil:
		return err
	case err != nil && !errors.Is(err, fs.ErrNotExist): // a used invitation may well be deleted
		f.Log.Warn("--join-file was not used, so the machine stays enrolled as it was", "machine", current.Machine, "error", err)
	}
	return nil
}

// unused returns the invitation in a file, or nil if the machine has enrolled with that one.
func unused(joinFile string, current *Machine) (*invitation.Invitation, error) {
	if joinFile == "" {
		return nil, nil
	}
	in, err := invitation.ReadFile(joinFile)
	if err != nil {
		return nil, fmt.Errorf("--join-file: %w", err)
	}
	if current.madeFor(&in) {
		return nil, nil
	}
	return &in, nil
}

func (m *Machine) madeFor(in *invitation.Invitation) bool {
	return m != nil && in != nil && m.Invitation == invitation.Hash(in.Secret)
}

// pending returns the keys that were never confirmed or refused. Those that were made for in, which may be nil, get its secret.
func (f Folder) pending(in *invitation.Invitation) (candidates []candidate, err error) {
	for _, name := range f.list(pendingPrefix) {
		switch m, err := read[Machine](f, name); {
		case err != nil:
			return nil, err
		case m.madeFor(in):
			candidates = append(candidates, candidate{Machine: m, secret: in.Secret})
		case m != nil:
			candidates = append(candidates, candidate{Machine: m})
		}
	}
	if len(candidates) > 0 {
		_ = syncFolder(f.Path) // their writer may have been killed before it did, and confirm reports a fault
	}
	return candidates, nil
}

// wonByAnother reports whether another process has enrolled this folder with the invitation, in the meantime.
func (f Folder) wonByAnother(ctx context.Context, in *invitation.Invitation, tried []candidate, ask Asker) (bool, error) {
	others, err := f.pending(in)
	if err != nil {
		return false, err
	}
	for _, c := range others {
		fresh := !slices.ContainsFunc(tried, func(old candidate) bool { return bytes.Equal(old.Seed, c.Seed) })
		if fresh && c.invited() && ask(ctx, c.Machine, c.secret) == nil {
			return true, f.confirm(c.Machine)
		}
	}
	current, err := f.current()
	return current.madeFor(in), err
}

// settle asks about the candidates until one is accepted or all are refused. After some rounds
// it also gives up if the current key works, since a stale invitation may never get an answer.
func (f Folder) settle(ctx context.Context, candidates []candidate, current *Machine, ask Asker) (accepted *Machine, refused error) {
	var logged once.Causes
	backoff := retry.Backoff{First: firstDelay, Max: maxDelay}
	var obstacle error
	for round := 1; ; round++ {
		var undecided []candidate
		for _, c := range candidates {
			err := ask(ctx, c.Machine, c.secret)
			_, misconfigured := errors.AsType[misconfiguredError](err)
			switch {
			case err == nil:
				return c.Machine, nil
			case misconfigured:
				refused = cmp.Or(refused, err)
			case refusedFor(err, refusal.BadInvitation):
				_ = os.Remove(f.file(c.pendingFile())) // one that stays costs a question at the next start
				refused = cmp.Or(refused, fmt.Errorf("--join-file: %w", err))
			case refusedFor(err, refusal.NotEnrolled):
				// The key stays, for when its invitation is given again.
			case ctx.Err() != nil:
				undecided, obstacle = append(undecided, c), cmp.Or(obstacle, err)
			default:
				undecided, obstacle = append(undecided, c), err
			}
		}
		if candidates = undecided; len(candidates) == 0 {
			return nil, refused
		}
		patient := round < roundsIfSilent || round < roundsIfAnswered && refusal.As(obstacle) != nil
		if current != nil && !patient && ask(ctx, current, nil) == nil {
			return nil, obstacle
		}
		if ctx.Err() == nil && logged.First("enrol", obstacle) {
			f.Log.Error("cannot enrol, will keep trying", "error", obstacle)
		}
		if !retry.Sleep(ctx, backoff.Next()) {
			return nil, fmt.Errorf("the machine has not enrolled: %w", obstacle)
		}
	}
}

func refusedFor(err error, reason refusal.Reason) bool {
	refused := refusal.As(err)
	return refused != nil && refused.Reason == reason
}
