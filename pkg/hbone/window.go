package hbone

import "time"

// A window is a stream's receive window. It is sized by how fast the reader takes bytes: too small
// starves a long link, and too large queues bulk data ahead of every other stream's.
type window struct {
	size int // open + bytes unread + owed
	open int // what the peer may still send
	owed int // taken by the reader and not yet offered again

	since time.Duration // when the current measurement began
	taken int           // bytes taken since then

	share share // of the Budget, for what size has above minWindow
}

func newWindow(now time.Duration, a *account) window {
	return window{size: minWindow, open: minWindow, since: now, share: share{account: a}}
}

func (w *window) grown() bool { return w.size > minWindow }

// take notes that the reader took n bytes, and reports whether an update is worth a frame.
func (w *window) take(n int) bool {
	w.owed += n
	w.taken += n
	if w.size >= maxOwed { // half of so large a window keeps the peer busy, and each frame wakes it
		return w.owed >= min(w.size/2, maxOwed)
	}
	return w.owed >= w.size/4
}

// update resizes the window and returns the credit to send, which is 0 if it shrank by all it owed.
// Crowded means that other streams are exchanging small messages, which would wait behind this one's bytes.
func (w *window) update(now, rtt time.Duration, crowded bool, b *Budget) int {
	period := max(rtt, minWindowRTT)
	elapsed := now - w.since
	// Bytes come in bursts, so part of a period shows only that the rate is at least this.
	perNanosecond := windowGain * float64(w.taken) / float64(max(elapsed, period))
	want := perNanosecond * float64(period)
	if crowded {
		want = min(want, max(perNanosecond*float64(rtt), crowdedWindow))
	}
	if elapsed < period {
		want = max(want, float64(w.size))
	} else {
		w.since, w.taken = now, 0
	}
	// Credit cannot be taken back, only withheld.
	size := max(int(min(want, maxWindow)), minWindow, w.size-w.owed)
	size = minWindow + b.promise(&w.share, size-minWindow)
	credit := w.owed + size - w.size
	w.size, w.open, w.owed = size, w.open+credit, 0
	return credit
}

// release returns the window's growth to the budget, once no more bytes can come.
func (w *window) release(b *Budget) {
	w.size = minWindow + b.promise(&w.share, 0)
}
