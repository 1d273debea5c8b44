package pool

import (
	"context"
	"slices"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// setProfile keeps every namespace that was ever in the profile. When an egress
// rule is removed, calls to db.pay must be refused, not sent to the public db.pay.
func (p *Pool) setProfile(profile tunnel.Profile) {
	p.cfg.Profile(profile)
	p.update(func() {
		if p.profile != nil {
			all := slices.Concat(profile.Namespaces, p.profile.Namespaces)
			slices.Sort(all)
			profile.Namespaces = slices.Compact(all)
		}
		p.profile = &profile
	})
}

// KnownProfile is Profile without the wait.
func (p *Pool) KnownProfile() (profile tunnel.Profile, known bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.profile == nil {
		return profile, false
	}
	return *p.profile, true
}

// Profile returns what is known of the workload. Before the first admission it
// waits, as a call would.
func (p *Pool) Profile(ctx context.Context) (profile tunnel.Profile, err error) {
	ctx, cancel := context.WithTimeout(ctx, tunnelWait)
	defer cancel()
	err = p.await(ctx, func() bool {
		if p.profile != nil {
			profile = *p.profile
		}
		return p.profile != nil
	})
	return profile, err
}
