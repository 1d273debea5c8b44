package once

import (
	"sync"

	"golang.org/x/time/rate"
)

// Limited is [Causes] for subjects that can come in a flood, such as the targets of a port scan.
type Limited struct {
	causes Causes
	mu     sync.Mutex // so that no other cause takes the token that one was noted for
	rate   *rate.Limiter
}

// NewLimited returns a Limited that lets burst causes through, and then one a second.
func NewLimited(burst int) *Limited { return &Limited{rate: rate.NewLimiter(1, burst)} }

// First is [Causes.First], within the rate. A cause that the rate holds back is still news when it comes again.
func (l *Limited) First(subject string, err error) bool {
	if err == nil {
		l.Forget(subject)
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.rate.Tokens() >= 1 && l.causes.First(subject, err) && l.rate.Allow()
}

// Forget notes that subject works, so that its next fault is reported.
func (l *Limited) Forget(subject string) { l.causes.Forget(subject) }
