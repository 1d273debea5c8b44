package resume

import (
	"sync"
	"sync/atomic"

	"github.com/meshcon/meshcon/pkg/hbone"
)

// A Keeper bounds the bytes that all of a program's streams keep until their peers confirm them.
//
// They may take half of the buffer budget, and only what slow readers have left of it. A stream that
// has its share waits for confirmations. If even the least shares add up to too much, streams stop keeping
// what they send: they go on at full speed, but are reset if their tunnel is cut just then.
type Keeper struct {
	limit  int64
	unread *hbone.Budget

	kept   atomic.Int64
	active atomic.Int64 // the accounts that keep any bytes

	held, lingering atomic.Int64
	resumed, lost   atomic.Uint64

	mu       sync.Mutex
	accounts map[string]*account
}

// An account is one owner's part of a Keeper.
type account struct {
	*Keeper
	owner             string
	own, ownLingering atomic.Int64
	bundles           int // guarded by Keeper.mu
}

// NewKeeper takes the budget for slow readers, and its size.
func NewKeeper(unread *hbone.Budget, size int64) *Keeper {
	return &Keeper{limit: size / 2, unread: unread, accounts: map[string]*account{}}
}

// Kept returns the memory that holds unconfirmed bytes now.
func (k *Keeper) Kept() float64 { return float64(k.kept.Load()) }

// Held returns how many streams have lost their tunnel, and wait for another.
func (k *Keeper) Held() float64 { return float64(k.held.Load()) }

// Resumed returns how many held streams have gone on.
func (k *Keeper) Resumed() float64 { return float64(k.resumed.Load()) }

// Lost returns how many held streams have been given up.
func (k *Keeper) Lost() float64 { return float64(k.lost.Load()) }

func (k *Keeper) open(owner string) *account {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.accounts[owner] == nil {
		k.accounts[owner] = &account{Keeper: k, owner: owner}
	}
	k.accounts[owner].bundles++
	return k.accounts[owner]
}

func (a *account) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.bundles--; a.bundles == 0 {
		delete(a.accounts, a.owner)
	}
}

// charge counts memory that a stream has taken or, if it is negative, freed.
func (a *account) charge(bytes int) {
	if bytes == 0 {
		return
	}
	a.kept.Add(int64(bytes))
	switch a.own.Add(int64(bytes)) {
	case 0:
		a.active.Add(-1)
	case int64(bytes):
		a.active.Add(1)
	}
}

// room returns what is left of a bound: of the whole, or of this owner's equal part, whichever is more.
// The parts leave one over, for an owner that is yet to come.
func (a *account) room(bound int64) int64 {
	return max(bound-a.kept.Load(), bound/(max(a.active.Load(), 0)+1)-a.own.Load())
}

// mayGrow reports whether a stream that keeps so much may send more. None gets over
// half of what is left, so that stalled streams leave some for those that come later.
func (a *account) mayGrow(kept int) bool {
	return kept < minBacklog || int64(kept) < a.room(a.limit*3/4)/2
}

// linger counts closed streams that have begun or, if n is negative, ceased to wait for their confirmation.
func (a *account) linger(n int64) {
	a.lingering.Add(n)
	a.ownLingering.Add(n)
}

func (a *account) mayLinger() bool {
	return a.lingering.Load() < maxLingering && a.ownLingering.Load() < maxOwnLingering
}

// spent reports whether nothing more may be kept.
func (a *account) spent() bool {
	kept := a.kept.Load()
	return a.room(a.limit*7/8) <= 0 || kept >= a.limit || kept+a.unread.Used() >= 2*a.limit
}
