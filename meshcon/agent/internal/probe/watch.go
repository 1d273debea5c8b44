package probe

import (
	"context"
	"time"

	"github.com/meshcon/meshcon/meshcon/agent/internal/shortage"
)

const (
	interval = time.Second
	// retryInterval follows a failure: an app that is starting is soon published,
	// and one that has stopped is soon withdrawn.
	retryInterval = 250 * time.Millisecond
	// quickRetries is how many failures in a row get that. A standby may fail its probe for months.
	quickRetries = 40
	timeout      = 2 * time.Second
	// tolerated failures in a row leave a ready app ready.
	tolerated = 1
)

// Watch runs check until ctx ends. It reports the first verdict, and each one after.
// It also reports a [shortage], which is no verdict and counts as no failure.
func Watch(ctx context.Context, check Check, report func(error)) {
	failures := tolerated // an app that was never ready gets no benefit of the doubt
	for {
		attempt, cancel := context.WithTimeout(ctx, timeout)
		err := check(attempt)
		cancel()
		if ctx.Err() != nil {
			return
		}
		wait := retryInterval
		switch {
		case err == nil:
			failures, wait = 0, interval
			report(nil)
		case shortage.Is(err):
			report(err)
		default:
			if failures++; failures > tolerated {
				report(err)
			}
			if failures > quickRetries {
				wait = interval
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}
