package fleet

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

const (
	leaderLease = "meshcon-leader"

	leaderDuration = 15 * time.Second
	leaderDeadline = 10 * time.Second
	leaderRetry    = time.Second
)

// Leading reports whether this replica leads.
func (f *Fleet) Leading() bool { return f.leading.Load() }

// Resign ends this replica's term, if it has one, and it does not stand again.
func (f *Fleet) Resign() { f.resign() }

// Lead stands for election until ctx ends or Resign, and runs lead for each term
// that it wins. Elections do not fence, so every write of lead must be safe when
// it is made twice, or late.
func (f *Fleet) Lead(ctx context.Context, lead func(context.Context)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(f.candidacy, cancel)()
	for ctx.Err() == nil {
		terms := make(chan context.Context, 1)
		elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
			Lock: &leaderLock{fleet: f, Interface: &resourcelock.LeaseLock{
				LeaseMeta:  metav1.ObjectMeta{Namespace: f.Namespace, Name: leaderLease},
				Client:     f.Client.CoordinationV1(),
				LockConfig: resourcelock.ResourceLockConfig{Identity: f.Self.Name},
				Labels:     map[string]string{plan.LabelManagedBy: v1alpha1.ManagedBy},
			}},
			LeaseDuration: leaderDuration, RenewDeadline: leaderDeadline, RetryPeriod: leaderRetry,
			ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(term context.Context) { terms <- term },
				OnStoppedLeading: func() {},
			},
		})
		if err != nil {
			return fmt.Errorf("setting up the election: %w", err)
		}
		bid, withdraw := context.WithCancel(ctx)
		over := make(chan struct{})
		go func() {
			defer close(over)
			elector.Run(bid)
		}()
		select {
		case term := <-terms:
			f.serveTerm(term, lead)
		case <-f.vacancy: // a new elector tries at once, where this one might sleep for 2 s
			withdraw()
		case <-over:
		}
		<-over
		withdraw()
	}
	return nil
}

func (f *Fleet) serveTerm(term context.Context, lead func(context.Context)) {
	f.Log.Info("this replica leads")
	f.leading.Store(true)
	lead(term)
	f.leading.Store(false)
	f.Log.Info("this replica no longer leads")
}

// leaderLock bounds each request, and shows the Lease as free when its holder is
// known to be dead, so that the sweep need not wait for it to run out.
type leaderLock struct {
	resourcelock.Interface
	fleet *Fleet
}

func (l *leaderLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, renewInterval)
	defer cancel()
	record, raw, err := l.Interface.Get(ctx)
	if err == nil && record.HolderIdentity != "" && l.fleet.Dead(record.HolderIdentity) {
		record.HolderIdentity = ""
	}
	return record, raw, err
}

func (l *leaderLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	ctx, cancel := context.WithTimeout(ctx, renewInterval)
	defer cancel()
	return l.Interface.Create(ctx, record)
}

func (l *leaderLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	ctx, cancel := context.WithTimeout(ctx, renewInterval)
	defer cancel()
	return l.Interface.Update(ctx, record)
}
