package token

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/once"
	"github.com/meshcon/meshcon/meshcon/internal/userfile"
)

const (
	// patience is how long the source gets before the last token serves in its place.
	patience = time.Second
	// sourceTimeout bounds one read of the source, and signInTimeout one that has shown a prompt.
	sourceTimeout = 30 * time.Second
	signInTimeout = 2 * time.Minute
	// repeatDelay is how long a command must go on waiting for a prompt to be shown again.
	repeatDelay = 5 * time.Second
	// stopGrace is how long a source that was told to stop may take to do so.
	stopGrace = 2 * time.Second
)

var errNoAnswer = errors.New("the token's source has not answered: check --token-command, --token-file or --token-source")

var errNotRenewed = errors.New("the token was not renewed")

// A Keeper asks a source for a token at every use, so a fresh one always wins. While
// the source fails or hangs, the last token serves until it expires.
type Keeper struct {
	life   context.Context
	source func(context.Context) (string, error)
	log    *slog.Logger
	logged once.Causes
	ending func(bool)
	stored atomic.Bool // set by the source

	mu      sync.Mutex
	last    string
	latest  lifetime // of the last token, even if that was refused
	prompt  string   // the last one shown
	reading *read    // the one under way, which all callers share
}

// A read is one call of the source.
type read struct {
	began time.Time
	done  chan struct{}
	token string
	err   error
}

// NewKeeper returns a Keeper whose reads end with life. After each, it tells
// ending whether the token is near its end with nothing to replace it.
func NewKeeper(life context.Context, source func(context.Context) (string, error), ending func(bool), log *slog.Logger) *Keeper {
	return &Keeper{life: life, source: source, ending: ending, log: log}
}

// Expires returns when the last token ends, or the start of Unix time if that is not known.
func (k *Keeper) Expires() time.Time {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.latest.expires.IsZero() {
		return time.Unix(0, 0)
	}
	return k.latest.expires
}

// Get returns the best token there is. A read that outlasts it goes on, for the next call.
func (k *Keeper) Get(ctx context.Context) (string, error) {
	r := k.start()
	slow := time.After(time.Until(r.began.Add(patience)))
	for {
		select {
		case <-r.done:
			if r.err == nil {
				return r.token, nil
			}
			if last := k.valid(); last != "" {
				return last, nil
			}
			return "", r.err
		case <-slow:
			if last := k.valid(); last != "" {
				return last, nil
			}
		case <-ctx.Done():
			return "", errNoAnswer
		}
	}
}

// Forget drops the last token, which a gateway has refused.
func (k *Keeper) Forget() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.last = ""
}

// Wait returns once no read is under way. After life has ended, that is soon.
func (k *Keeper) Wait() {
	k.mu.Lock()
	r := k.reading
	k.mu.Unlock()
	if r != nil {
		<-r.done
	}
}

func (k *Keeper) start() *read {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.reading == nil {
		k.reading = &read{began: time.Now(), done: make(chan struct{})}
		go k.finish(k.reading)
	}
	return k.reading
}

func (k *Keeper) finish(r *read) {
	defer close(r.done)
	r.token, r.err = k.ask()
	const message = "cannot get a new token, so the last one serves until it expires"
	if r.err == nil {
		k.logged.Forget(message)
	} else if k.life.Err() == nil && k.valid() != "" && k.logged.First(message, r.err) {
		k.log.Warn(message, "error", r.err)
	}
	if k.life.Err() == nil {
		k.foresee(r)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.reading = nil; r.err == nil {
		k.last = r.token
	}
}

// foresee warns of a token that should have been replaced. A gateway asks for one at least every 4 minutes.
func (k *Keeper) foresee(r *read) {
	k.mu.Lock()
	if got := lifetimeOf(r.token); r.err == nil && !got.expires.Equal(k.latest.expires) {
		k.latest = got
	}
	latest := k.latest
	k.mu.Unlock()

	const message = "the token expires soon, and nothing has renewed it: replace it, or enrol this machine with meshcon invite"
	overdue := latest.overdue(r.err == nil && !k.stored.Load())
	if !overdue {
		k.logged.Forget(message)
	} else if !latest.endsWithin(0) && k.logged.Began(message, errNotRenewed) { // once it has ended, the gateway says so
		k.log.Warn(message, "expires", latest.expires.UTC())
	}
	k.ending(overdue)
}

// ask calls the source, and abandons one that ignores its context.
func (k *Keeper) ask() (string, error) {
	ctx, cancel := context.WithCancelCause(k.life)
	defer cancel(nil)
	timeout := time.AfterFunc(sourceTimeout, func() { cancel(context.DeadlineExceeded) })
	defer timeout.Stop()
	extend := sync.OnceFunc(func() { timeout.Reset(signInTimeout) })
	ctx = context.WithValue(ctx, storedKey{}, &k.stored)
	ctx = context.WithValue(ctx, promptKey{}, func(text string) {
		extend()
		k.show(ctx, text)
	})

	var token string
	answered := make(chan error, 1)
	go func() {
		var err error
		token, err = k.source(ctx)
		answered <- err
	}()
	var err error
	select {
	case err = <-answered:
	case <-ctx.Done():
		select {
		case err = <-answered:
		case <-time.After(stopGrace):
			return "", errNoAnswer
		}
	}
	if err != nil {
		return "", err
	}
	if token, err = userfile.Token([]byte(token)); err != nil {
		return "", fmt.Errorf("the token's source: %w", err)
	}
	return token, nil
}

// show logs a prompt. The same text as last time may be only a warning that a
// slow command always prints, so it is shown only if the command goes on waiting.
func (k *Keeper) show(reading context.Context, text string) {
	log := func() {
		if reading.Err() == nil {
			k.log.Warn("--token-command is waiting", "prompt", text)
		}
	}
	k.mu.Lock()
	repeated := text == k.prompt
	k.prompt = text
	k.mu.Unlock()
	if repeated {
		time.AfterFunc(repeatDelay, log)
	} else {
		log()
	}
}

// valid returns the last token, unless it has expired.
func (k *Keeper) valid() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	if lifetimeOf(k.last).endsWithin(0) {
		return ""
	}
	return k.last
}

// promptKey carries the function that shows a prompt. It travels in the context
// because a source is a plain function, made before there is a logger.
type promptKey struct{}

func promptOf(ctx context.Context) func(string) {
	prompt, _ := ctx.Value(promptKey{}).(func(string))
	return prompt
}
