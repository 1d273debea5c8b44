package token

import (
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"
)

const jwt = "eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJ4In0.c2lnbmF0dXJl"

func TestAFileIsReadAsPeopleSaveIt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	if _, err := FromFile(t.Context(), path); err == nil || !strings.Contains(err.Error(), "--token-file") {
		t.Errorf("a missing file: %v", err)
	}
	if err := os.WriteFile(path, []byte("\uFEFFBearer "+jwt+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if got, err := FromFile(t.Context(), path); got != jwt {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestACommandPrintsTheToken(t *testing.T) {
	for command, want := range map[string]string{
		"echo " + jwt + "; echo a warning >&2": jwt,
		"echo for.$MESHCON_AUDIENCE":           "for.prod",
		"sleep 2 & echo " + jwt:                jwt, // a helper that it starts keeps the pipes
	} {
		if got, err := FromCommand(t.Context(), command, "prod"); got != want {
			t.Errorf("%s: got %q, %v", command, got, err)
		}
	}
}

func TestAFailedCommandIsExplainedWithoutSecrets(t *testing.T) {
	for command, want := range map[string]string{
		"echo login needed for " + jwt + " >&2; exit 3": "(exit status 3), run it by hand to see why: login needed for [hidden]",
		"echo " + jwt + "; false hunter2":               "it printed no error",
		"true hunter2":                                  "the output of --token-command",
		"echo Your token is " + jwt:                     "the output of --token-command",
	} {
		_, err := FromCommand(t.Context(), command, "")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "eyJ") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", command, err)
		}
	}
}

func TestACommandThatHangsIsEndedWithAllThatItStarted(t *testing.T) {
	// The pipe has an end only once its writer, a child of the shell, has gone.
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := exec.Command("mkfifo", pipe).Run(); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := make(chan error)
	go func() {
		_, err := FromCommand(ctx, "sleep 40 3>"+pipe+" | cat", "")
		result <- err
	}()
	f, err := os.Open(pipe)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	cancel()
	began := time.Now()
	if err := <-result; err == nil || !strings.Contains(err.Error(), "did not finish in time") {
		t.Errorf("got %v", err)
	}
	if _, _ = io.ReadAll(f); time.Since(began) > 20*time.Second {
		t.Error("its child ran on")
	}
}

func FuzzComplaint(f *testing.F) {
	f.Add("error: token ", " has expired\x1b[0m\n")
	f.Add(strings.Repeat("a", 40), "")
	f.Fuzz(func(t *testing.T, before, after string) {
		got := complaint([]byte(before + " " + jwt + after))
		leaks := strings.Contains(got, "c2lnbmF0dXJl") && !strings.Contains(before+after, "c2lnbmF0dXJl")
		if leaks || strings.ContainsFunc(got, unicode.IsControl) {
			t.Errorf("got %q", got)
		}
	})
}
