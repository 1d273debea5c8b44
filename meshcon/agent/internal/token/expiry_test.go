package token

import (
	"context"
	"encoding/base64"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

const day = 24 * time.Hour

// renewing gives one token until it has so much of its life left. If that is zero, it never gives another.
func renewing(life, left time.Duration, stored bool) source {
	issued := time.Now()
	return func(ctx context.Context) (string, error) {
		if stored {
			markStored(ctx)
		}
		if left > 0 && time.Since(issued) >= life-left {
			issued = time.Now()
		}
		claims := fmt.Appendf(nil, `{"iat":%d,"exp":%d}`, issued.Unix(), issued.Add(life).Unix())
		return "e30." + base64.RawURLEncoding.EncodeToString(claims) + ".c2ln", nil
	}
}

func pause(limit time.Duration) time.Duration { return max(4*time.Minute, limit/1000) }

// notice asks for tokens as a gateway does, though less often over many days. It returns how long before its end one was first said to be ending.
func (s *switchable) notice(t *testing.T, limit time.Duration) time.Duration {
	for end := time.Now().Add(limit); time.Now().Before(end); {
		if _, err := s.Get(t.Context()); err != nil {
			t.Fatal(err)
		}
		left := time.Until(s.Expires())
		if s.ending.Load() {
			return left
		}
		time.Sleep(min(left/2, pause(limit)))
	}
	return 0
}

func TestOnlyATokenThatNothingRenewsIsSaidToBeEnding(t *testing.T) {
	const file, command = true, false
	for name, c := range map[string]struct {
		life, renewedWith time.Duration
		stored            bool
		notice            time.Duration
	}{
		"a fresh one each time":         {5 * time.Minute, 5 * time.Minute, command, 0},
		"a platform's cache":            {time.Hour, 3 * time.Minute, command, 0},
		"a platform's cache of a day":   {day, 3 * time.Minute, command, 0},
		"a late kubelet":                {10 * time.Minute, 40 * time.Second, file, 0},
		"a late kubelet, for an hour":   {time.Hour, 10 * time.Minute, file, 0},
		"a timer":                       {day, 6 * time.Hour, file, 0},
		"a file, for an hour":           {time.Hour, 0, file, 8 * time.Minute},
		"a file, for a day":             {day, 0, file, 238 * time.Minute},
		"a file, for months":            {90 * day, 0, file, 14 * day},
		"a command that reads a secret": {6 * day, 0, command, day - 2*time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSwitchable(t)
				s.use(renewing(c.life, c.renewedWith, c.stored))
				if got := s.notice(t, 3*c.life); got > c.notice || got < c.notice-pause(3*c.life) || (s.log.String() == "") != (c.notice == 0) {
					t.Errorf("the notice was %v, want %v: %s", got, c.notice, &s.log)
				}
			})
		})
	}
}

func TestTheWarningComesOnceAndANewTokenClearsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSwitchable(t)
		s.use(renewing(day, day, false))
		s.notice(t, time.Hour)
		s.use(failing)
		for range 3 {
			if got := s.notice(t, day); got < 3*time.Hour {
				t.Errorf("with a failing source, the notice was %v", got)
			}
		}
		s.use(renewing(day, day, false))
		if s.notice(t, time.Hour) != 0 || s.log.Count("expires soon") != 1 {
			t.Error(&s.log)
		}
	})
}
