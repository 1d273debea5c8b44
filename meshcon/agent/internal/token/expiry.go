package token

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// lastCall is the notice for a token that its source should renew when asked. A platform may
	// hand out the same one until minutes before its end. None gives one that lasts over longestMinted.
	lastCall      = 30 * time.Second
	longestMinted = 48 * time.Hour
	// Any other token should be replaced before the last sixth of its life. The kubelet
	// does that with a fifth left, and up to kubeletLag late.
	kubeletLag    = 2 * time.Minute
	longestNotice = 14 * 24 * time.Hour
)

// A lifetime is what a token says of its own validity.
type lifetime struct{ issued, expires time.Time }

// lifetimeOf reads a JWT's claims. It is zero for a token with no exp, of which only the gateway can tell.
// One with no iat counts as issued now.
func lifetimeOf(token string) lifetime {
	_, rest, _ := strings.Cut(token, ".")
	encoded, _, _ := strings.Cut(rest, ".")
	payload, err := base64.RawURLEncoding.DecodeString(encoded)
	var claims struct{ Iat, Exp float64 }
	if err != nil || json.Unmarshal(payload, &claims) != nil || claims.Exp == 0 {
		return lifetime{}
	}
	l := lifetime{time.Now(), time.Unix(int64(claims.Exp), 0)}
	if claims.Iat != 0 {
		l.issued = time.Unix(int64(claims.Iat), 0)
	}
	return l
}

func (l lifetime) endsWithin(d time.Duration) bool {
	return !l.expires.IsZero() && time.Until(l.expires) <= d
}

// overdue reports whether whatever renews the token should have done so by now.
// minted says that it came just now from a source that makes tokens, and does not merely keep one.
func (l lifetime) overdue(minted bool) bool {
	life := l.expires.Sub(l.issued)
	notice := min(life/10, lastCall)
	if !minted || life > longestMinted {
		notice = max(notice, min(life/6-kubeletLag, longestNotice))
	}
	return l.endsWithin(notice)
}

// storedKey carries the flag by which a source says that it only reads a token that something else must renew.
type storedKey struct{}

func markStored(ctx context.Context) {
	if stored, ok := ctx.Value(storedKey{}).(*atomic.Bool); ok {
		stored.Store(true)
	}
}
