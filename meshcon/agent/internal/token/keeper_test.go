package token

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshcon/meshcon/meshcon/agent/internal/fake"
)

func lasting(life time.Duration) string {
	return "e30." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp":%d}`, time.Now().Add(life).Unix())) + ".c2ln"
}

type source = func(context.Context) (string, error)

// A switchable is a Keeper whose source a test replaces.
type switchable struct {
	*Keeper
	log     fake.Log
	ending  atomic.Bool
	current atomic.Pointer[source]
}

func newSwitchable(t *testing.T) *switchable {
	s := new(switchable)
	s.Keeper = NewKeeper(t.Context(), func(ctx context.Context) (string, error) { return (*s.current.Load())(ctx) }, s.ending.Store, s.log.Logger())
	t.Cleanup(s.Wait)
	return s
}

func (s *switchable) use(f source) { s.current.Store(&f) }

func giving(token string) source { return func(context.Context) (string, error) { return token, nil } }

func failing(context.Context) (string, error) { return "", errors.New("the API server is down") }

func (s *switchable) want(t *testing.T, want string) {
	t.Helper()
	began := time.Now()
	if got, err := s.Get(t.Context()); got != want || (err == nil) != (want != "") || want != "" && time.Since(began) > patience {
		t.Errorf("after %v got %q, %v, want %q", time.Since(began), got, err, want)
	}
}

func TestTheLastTokenServesWhileItIsValid(t *testing.T) {
	for _, name := range []string{"fails", "gives no token", "hangs", "ignores its context"} {
		synctest.Test(t, func(t *testing.T) {
			s, token, release := newSwitchable(t), lasting(10*time.Minute), make(chan struct{})
			defer close(release)
			s.use(giving(token))
			s.want(t, token)
			s.use(map[string]source{
				"fails":               failing,
				"gives no token":      giving(strings.Repeat("<", 100_000)),
				"hangs":               func(ctx context.Context) (string, error) { <-ctx.Done(); return "", ctx.Err() },
				"ignores its context": func(context.Context) (string, error) { <-release; return "", nil },
			}[name])
			for range 9 {
				s.want(t, token)
				time.Sleep(time.Minute)
			}
			if n := s.log.Count("cannot get a new token"); n != 1 {
				t.Errorf("a source that %s was logged %d times", name, n)
			}
			time.Sleep(time.Minute)
			s.want(t, "")
			s.use(giving("fresh"))
			s.want(t, "fresh")
		})
	}
}

func TestARefusedTokenIsNotOfferedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSwitchable(t)
		s.use(giving("revoked"))
		s.want(t, "revoked")
		s.Forget()
		s.use(failing)
		s.want(t, "")
	})
}

func TestASlowSourceIsAskedOnceAndItsTokenIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSwitchable(t)
		var calls atomic.Int32
		s.use(func(context.Context) (string, error) {
			n := calls.Add(1)
			time.Sleep(20 * time.Second)
			return fmt.Sprint("token", n), nil
		})
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		var wg sync.WaitGroup
		for range 3 {
			wg.Go(func() {
				if _, err := s.Get(ctx); !errors.Is(err, errNoAnswer) {
					t.Errorf("got %v", err)
				}
			})
		}
		wg.Wait()
		for _, want := range []string{"token1", "token2"} {
			s.Wait()
			s.want(t, want)
		}
		s.Wait()
	})
}

func TestAPromptGivesAPersonTimeToSignIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSwitchable(t)
		s.use(func(ctx context.Context) (string, error) {
			promptOf(ctx)("enter 1234")
			time.Sleep(signInTimeout - time.Second)
			return "token", ctx.Err()
		})
		if _, err := s.Get(t.Context()); err != nil {
			t.Error(err)
		}
	})
}

func TestAWarningThatRepeatsIsShownOnlyWhenItsCommandWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSwitchable(t)
		for _, took := range []time.Duration{time.Second, time.Second, time.Second, 2 * repeatDelay} {
			s.use(func(ctx context.Context) (string, error) {
				promptOf(ctx)("touch your key")
				time.Sleep(took)
				return "token", nil
			})
			_, _ = s.Get(t.Context())
			s.Wait()
		}
		if n := s.log.Count("touch your key"); n != 2 {
			t.Errorf("shown %d times", n)
		}
	})
}

func TestAPromptShowsWhileItsCommandWaits(t *testing.T) {
	const link = "https://login.test/device/0b0c3f1e-6f0a-4c57-9d4e-2f6a7b8c9d0e"
	s, signedIn := newSwitchable(t), filepath.Join(t.TempDir(), "signed-in")
	s.use(func(ctx context.Context) (string, error) {
		command := "printf '" + jwt + " expired.\\nOpen " + link + " and enter WXYZ-1234: ' >&2; until [ -e " + signedIn + " ]; do sleep 0.05; done; echo token"
		return FromCommand(ctx, command, "")
	})
	got := make(chan string, 1)
	go func() {
		token, _ := s.Get(t.Context())
		got <- token
	}()
	fake.Eventually(t, "the prompt", func() bool { return s.log.Count("[hidden] expired. Open "+link+" and enter WXYZ-1234:") == 1 })
	if err := os.WriteFile(signedIn, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if token := <-got; token != "token" {
		t.Errorf("got %q", token)
	}
}

func TestACommandThatPrintsWithoutEndIsEnded(t *testing.T) {
	for _, command := range []string{"cat /dev/zero", "cat /dev/zero >&2"} {
		if _, err := FromCommand(t.Context(), command, ""); !errors.Is(err, errEndless) {
			t.Errorf("%s: got %v", command, err)
		}
	}
}
