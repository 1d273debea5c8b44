// Package fleet is what replicas know of each other: who is alive, and who leads.
// Each holds a Lease, and there is no other state between them. A replica is judged
// by that Lease, by its Pod's status, and by whether it answers when asked directly.
package fleet

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/once"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/wake"
)

// Config is what a Fleet needs.
type Config struct {
	Self          plan.Replica
	Namespace     string
	WorkloadPorts discovery.PortRange
	// PeerPort is where this replica takes forwarded calls, or zero.
	PeerPort uint16
	// HealthPort is where other replicas can ask this one, or zero. Dial is for asking them.
	HealthPort uint16
	Dial       func(context.Context, netip.AddrPort) (net.Conn, error)
	// Client should do no other work, so that nothing can starve a renewal.
	Client *kube.Client
	Mirror *discovery.Mirror
	Log    *slog.Logger
}

// Fleet is safe for concurrent use.
type Fleet struct {
	Config
	leases  coordinationclient.LeaseInterface
	leading atomic.Bool
	started time.Time
	// look brings the next round forward, newcomer the next questions, and vacancy the next bid to lead.
	look, newcomer, vacancy chan struct{}
	// candidacy ends at Resign.
	candidacy context.Context
	resign    context.CancelFunc

	mu      sync.Mutex
	pulses  pulses
	onDeath func(replica string)
}

// New returns a Fleet that follows the mirror.
func New(cfg Config) *Fleet {
	f := &Fleet{
		Config: cfg, leases: cfg.Client.CoordinationV1().Leases(cfg.Namespace), started: time.Now(),
		look: make(chan struct{}, 1), newcomer: make(chan struct{}, 1), vacancy: make(chan struct{}, 1),
	}
	f.candidacy, f.resign = context.WithCancel(context.Background())
	cfg.Mirror.Subscribe(discovery.Handlers{
		Pod: func(before, after *discovery.Pod) {
			switch {
			case before == nil || before.Namespace != f.Namespace:
			case after == nil:
				f.podGone(before.Name)
			case !after.LastEnd.Equal(before.LastEnd) && f.knows(after.Name):
				wake.Nudge(f.look)
			}
		},
		Replica: f.leaseChanged,
		Slice: func(before, after *discovery.Slice) {
			if before == nil && after != nil && after.Ours {
				f.mu.Lock()
				defer f.mu.Unlock()
				f.pulses.published(time.Now(), after.Gateway)
			}
		},
	})
	return f
}

// Run renews this replica's Lease and watches over the others, until ctx ends. It then deletes that Lease.
func (f *Fleet) Run(ctx context.Context) {
	var asking sync.WaitGroup
	defer asking.Wait()
	asking.Go(func() { f.askAll(ctx) })
	var logged once.Causes
	for ctx.Err() == nil {
		began := time.Now()
		err := f.round(ctx)
		if err != nil && ctx.Err() == nil && logged.Began("API", err) {
			f.Log.Warn("the API server is out of reach; traffic goes on from the mirror", "error", err)
		} else if err == nil && logged.Forget("API") {
			f.Log.Info("the API server is back")
		}
		select {
		case <-ctx.Done():
		case <-time.After(f.interval() - time.Since(began)):
		case <-f.look:
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = f.leases.Delete(ctx, leasePrefix+f.Self.Name, metav1.DeleteOptions{}) // else the leader does
}

// interval is the time from one round to the next. A doubted replica keeps renewing,
// since its first renewal may be the very version that the doubter goes on to watch.
func (f *Fleet) interval() time.Duration {
	if f.Connected() && (len(f.doubted()) > 0 || slices.ContainsFunc(f.Mirror.Replicas(), f.isDoubtedBy)) {
		return doubtInterval
	}
	return renewInterval
}

func (f *Fleet) doubted() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.pulses.doubted()
}

func (f *Fleet) round(ctx context.Context) error {
	doubted := f.doubted()
	seen, err := f.renewAndList(ctx, doubted)
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil {
		f.pulses.broken()
		return err
	}
	for _, name := range f.pulses.round(time.Now(), seen, doubted) {
		f.died(name, f.pulses.byName[name].cause)
	}
	if !slices.Equal(doubted, f.pulses.doubted()) {
		wake.Nudge(f.look)
	}
	return nil
}

func (f *Fleet) knows(replica string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.pulses.byName[replica] != nil
}

func (f *Fleet) podGone(name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p := f.pulses.byName[name]; p != nil && name != f.Self.Name && (!p.dead() || p.cutOff()) {
		p.podGone = true
		f.died(name, "its Pod has gone")
	}
}

func (f *Fleet) died(name, why string) {
	if why == causeCutOff {
		f.Log.Warn("a replica seems cut off from the API server, so it keeps only the endpoints that are a Service's last", "replica", name, "cause", why)
	} else {
		f.Log.Info("a replica has ended", "replica", name, "cause", why)
	}
	wake.Nudge(f.vacancy)
	if f.onDeath != nil {
		f.onDeath(name)
	}
}

// Dead reports whether what a replica left may be swept.
func (f *Fleet) Dead(replica string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return replica != f.Self.Name && f.pulses.of(time.Now(), replica).dead()
}

// CutOff reports whether a replica that is Dead still answers. It cannot
// update what it has published, but it serves the calls that reach it.
func (f *Fleet) CutOff(replica string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.pulses.of(time.Now(), replica).cutOff()
}

// OnDeath calls report, which must not block or call the Fleet, for each replica
// that is dead and for each that dies, until it is replaced. One that is cut off is reported again when it ends.
func (f *Fleet) OnDeath(report func(replica string)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.onDeath = report
	for name, p := range f.pulses.byName {
		if p.dead() && report != nil {
			report(name)
		}
	}
}

// Connected reports whether the last round reached the API server.
func (f *Fleet) Connected() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.pulses.connected()
}
