package credential

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/invitation"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

var member = invitation.Membership{
	Gateways: []string{"gateway.example.com:15441"}, Roots: pins("first"), Namespace: "shop", Workload: "db", Machine: "db-0",
}

func pins(names ...string) (roots []tunnel.Root) {
	for _, name := range names {
		roots = append(roots, tunnel.Root{Pin: name, Name: tunnel.ServerName})
	}
	return roots
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A rig is a state folder, and one RemoteInstance as a gateway would judge it.
type rig struct {
	Folder
	t *testing.T

	mu     sync.Mutex
	secret []byte
	seed   []byte // of the enrolled key
	asked  int
}

func newRig(t *testing.T) *rig {
	return &rig{t: t, Folder: Folder{Path: filepath.Join(t.TempDir(), "state"), Log: slog.New(slog.DiscardHandler)}}
}

// invite evicts the machine, and returns the file of a new invitation.
func (r *rig) invite() string {
	in, file := invitation.New(member), filepath.Join(r.t.TempDir(), "invitation")
	r.secret, r.seed = in.Secret, nil
	must(r.t, os.WriteFile(file, []byte(in.Line()), 0o600))
	return file
}

func (r *rig) ask(_ context.Context, m *Machine, secret []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.asked++
	switch {
	case bytes.Equal(m.Seed, r.seed):
		return nil
	case secret == nil:
		return refusal.New(refusal.NotEnrolled, "not enrolled")
	case !bytes.Equal(secret, r.secret) || r.seed != nil:
		return refusal.New(refusal.BadInvitation, "used or unknown")
	}
	r.seed = m.Seed
	return nil
}

// wantEnrolled starts as an agent does, and checks that the folder then holds the key that the gateway knows.
func (r *rig) wantEnrolled(joinFile string) *Machine {
	r.t.Helper()
	must(r.t, r.Enrol(r.t.Context(), joinFile, r.ask))
	m, err := r.Load()
	must(r.t, err)
	if !bytes.Equal(m.Seed, r.seed) {
		r.t.Fatal("the folder holds another key than the gateway")
	}
	return m
}

// loseAnswer has the gateway take the invitation, and the agent stop before it hears of that.
func (r *rig) loseAnswer(joinFile string) {
	r.t.Helper()
	ctx, stop := context.WithCancel(r.t.Context())
	defer stop()
	err := r.Enrol(ctx, joinFile, func(ctx context.Context, m *Machine, secret []byte) error {
		_ = r.ask(ctx, m, secret)
		stop()
		return ctx.Err()
	})
	if err == nil || r.seed == nil {
		r.t.Fatalf("got %v, and the gateway has the key %v", err, r.seed)
	}
}

func TestALostAnswerDoesNotBurnTheInvitation(t *testing.T) {
	r := newRig(t)
	file := r.invite()
	r.loseAnswer(file)
	first := r.wantEnrolled(file)

	// Also in place of an earlier enrolment, and with the invitation gone.
	r.loseAnswer(r.invite())
	if second := r.wantEnrolled(""); bytes.Equal(first.Seed, second.Seed) {
		t.Error("a new invitation made the old key valid again")
	}
	if left := r.list(""); !slices.Equal(left, []string{machineFile}) {
		t.Errorf("the folder holds %v", left)
	}
}

func TestALeftoverJoinFileDoesNoHarm(t *testing.T) {
	r := newRig(t)
	stale, used := r.invite(), r.invite()
	r.wantEnrolled(used)
	asked := r.asked
	for _, file := range []string{used, "", used + ".gone", os.DevNull} {
		r.wantEnrolled(file)
	}
	if r.asked != asked {
		t.Error("an enrolled machine asked the gateway before it started")
	}
	r.wantEnrolled(stale)

	// A stale invitation may name an address that no longer answers.
	must(t, r.Enrol(t.Context(), stale, func(ctx context.Context, m *Machine, secret []byte) error {
		if secret != nil {
			return errors.New("no answer")
		}
		return r.ask(ctx, m, nil)
	}))
	r.wantEnrolled("")
}

func TestANewInvitationOutlastsAPassingFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.wantEnrolled(r.invite())
		file, outage := r.invite(), time.Now().Add(10*time.Second)
		must(t, r.Enrol(t.Context(), file, func(ctx context.Context, m *Machine, secret []byte) error {
			switch {
			case secret == nil:
				return nil // as a clone's key does, the old one still works
			case time.Now().Before(outage):
				return refusal.New(refusal.Unverifiable, "the API server is down")
			}
			return r.ask(ctx, m, secret)
		}))
		r.wantEnrolled("")
	})
}

func TestProcessesThatShareAFolderEndWithOneKey(t *testing.T) {
	for range 30 {
		r := newRig(t)
		file := r.invite()
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				if err := r.Enrol(t.Context(), file, r.ask); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		r.wantEnrolled("")
	}
}

func TestTheFolderIsPrivate(t *testing.T) {
	r := newRig(t)
	must(t, os.Mkdir(r.Path, 0o755))
	r.wantEnrolled(r.invite())
	must(t, os.Chmod(r.file(machineFile), 0o644)) // as a careless restore leaves it
	abandoned := r.file(partialPrefix + "1")
	must(t, errors.Join(os.WriteFile(abandoned, nil, 0o600), os.Chtimes(abandoned, time.Time{}, time.Now().Add(-time.Hour))))
	r.wantEnrolled("")
	for path, want := range map[string]os.FileMode{r.Path: 0o700, r.file(machineFile): 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v", path, info.Mode(), err)
		}
	}
	if left := r.list(partialPrefix); left != nil {
		t.Errorf("%v is still there", left)
	}
}

// sampleFolder returns a copy of what version 1 stored. Users have such folders, so it never changes.
func sampleFolder(t *testing.T) *rig {
	r := newRig(t)
	must(t, os.CopyFS(r.Path, os.DirFS("testdata/version1")))
	return r
}

func TestAFolderOfVersion1OpensWhole(t *testing.T) {
	want := &Machine{Membership: member, Invitation: invitation.Hash(make([]byte, 32)), Seed: make([]byte, 32)}
	want.Roots = pins("second", "third")
	r := sampleFolder(t)
	if got, err := r.Load(); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	// The roots that were published to one enrolment do not pass to the next.
	if got := r.wantEnrolled(r.invite()).Roots; !slices.Equal(got, member.Roots) {
		t.Errorf("a new enrolment trusts %v", got)
	}
}

func TestADamagedFileIsNamedAndKept(t *testing.T) {
	for _, name := range []string{machineFile, rootsFile} {
		r := sampleFolder(t)
		whole, err := os.ReadFile(r.file(name))
		must(t, err)
		for text, words := range map[string]string{
			"": "is damaged", string(whole[:len(whole)/2]): "is damaged", string(make([]byte, len(whole))): "is damaged",
			strings.Replace(string(whole), "gateway", "gatewax", 1):           "is damaged",
			strings.Replace(string(whole), `"version": 1`, `"version": 2`, 1): "has format 2",
		} {
			must(t, os.WriteFile(r.file(name), []byte(text), 0o600))
			err := r.Enrol(t.Context(), r.invite(), r.ask)
			if err == nil || !strings.Contains(err.Error(), r.file(name)+" "+words) {
				t.Errorf("%q: got %v", text, err)
			}
			if kept, _ := os.ReadFile(r.file(name)); string(kept) != text || r.asked > 0 {
				t.Errorf("%q was replaced, or the invitation was spent", text)
			}
		}
	}
}

func TestPublishedRootsReplaceTheStoredOnes(t *testing.T) {
	r := newRig(t)
	roots := r.Roots(r.wantEnrolled(r.invite()))
	want := func(names ...string) {
		t.Helper()
		must(t, roots.store())
		m, err := r.Load()
		if err != nil || !slices.Equal(m.Roots, pins(names...)) || !slices.Equal(roots.Current(), m.Roots) {
			t.Fatalf("it stored %+v (%v) and uses %v, want %v", m, err, roots.Current(), names)
		}
	}
	ahead, behind := new(tunnel.Control), new(tunnel.Control)
	roots.Receive(ahead, tunnel.Message{Roots: pins("second")})
	roots.Receive(behind, tunnel.Message{Roots: pins("first")})
	want("first", "second")
	roots.Receive(behind, tunnel.Message{Roots: pins("second")})
	want("second")
	roots.Forget(ahead)
	roots.Forget(behind)
	roots.Receive(ahead, tunnel.Message{})
	want("second")

	// While they cannot be written they are still used, and written later.
	must(t, os.Rename(r.Path, r.Path+".away"))
	roots.Receive(ahead, tunnel.Message{Roots: pins("third")})
	if roots.store() == nil || !slices.Equal(roots.Current(), pins("third")) {
		t.Errorf("with no folder, it uses %v", roots.Current())
	}
	must(t, os.Rename(r.Path+".away", r.Path))
	want("third")
}

func FuzzUnseal(f *testing.F) {
	whole, err := os.ReadFile("testdata/version1/" + machineFile)
	must(f, err)
	for _, seed := range [][]byte{whole, whole[:200], seal(Machine{}), []byte(`{"version": 1, "data": null}`)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		m, err := unseal[Machine](text)
		if err != nil {
			return
		}
		if again, err := unseal[Machine](seal(m)); err != nil || !reflect.DeepEqual(again, m) {
			t.Fatalf("%+v came back as %+v, %v", m, again, err)
		}
	})
}
