package istio

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/once"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/retry"
)

const (
	// The delay after a failure doubles between these bounds.
	minRetryDelay = 500 * time.Millisecond
	maxRetryDelay = 10 * time.Second
	// firstWait is how long a call waits for an identity's first certificate.
	firstWait = 5 * time.Second
)

// identities are the certificates that this replica calls out with: one for each
// ServiceAccount that a workload names, and its own. They are got ahead of
// time, so that no call waits for the API server or for istiod.
type identities struct {
	queue *kube.Queue

	mu        sync.Mutex
	byAccount map[discovery.Key]identity
}

type identity struct {
	users      int
	credential *mtls.Credential
	// failure is the first of its kind since the last success, so that status does not change at each retry.
	failure error
	backoff retry.Backoff
}

func accountOf(w *discovery.Workload) discovery.Key {
	if w == nil || w.Spec.ServiceAccountName == "" {
		return discovery.Key{}
	}
	return discovery.Key{Namespace: w.Namespace, Name: w.Spec.ServiceAccountName}
}

// use counts the workloads that name an account up or down. With the last one, its key and certificate are dropped.
func (ids *identities) use(account discovery.Key, change int) {
	if account == (discovery.Key{}) {
		return
	}
	ids.mu.Lock()
	defer ids.mu.Unlock()
	id := ids.byAccount[account]
	id.backoff.First, id.backoff.Max = minRetryDelay, maxRetryDelay
	id.users += change
	if id.users <= 0 {
		delete(ids.byAccount, account)
		return
	}
	ids.byAccount[account] = id
	ids.queue.Add(account)
}

func (ids *identities) get(account discovery.Key) identity {
	ids.mu.Lock()
	defer ids.mu.Unlock()
	return ids.byAccount[account]
}

func (ids *identities) reviewAll() {
	ids.mu.Lock()
	defer ids.mu.Unlock()
	for account := range ids.byAccount {
		ids.queue.Add(account)
	}
}

// record takes the result of an attempt, and reports whether its outcome is news.
func (ids *identities) record(account discovery.Key, credential *mtls.Credential, err error) (news bool) {
	ids.mu.Lock()
	defer ids.mu.Unlock()
	id, used := ids.byAccount[account]
	if !used {
		return false
	}
	news = !once.SameCause(err, id.failure) || err == nil && id.credential == nil
	if news {
		id.failure = err
	}
	if err == nil {
		id.credential = credential
		id.backoff.Reset()
		ids.queue.AddAfter(account, time.Until(credential.Renew))
	} else {
		ids.queue.AddAfter(account, id.backoff.Next())
	}
	ids.byAccount[account] = id
	return news
}

// renew keeps one account's certificate current. It does its own retrying,
// which is slower than the queue's, since many accounts may be refused for good.
func (i *Istio) renew(ctx context.Context, account discovery.Key) error {
	have, id := i.identities.get(account), i.mesh.Identity(account.Namespace, account.Name)
	if have.users == 0 {
		return nil
	}
	if have.failure == nil && !have.credential.Due(id, i.trust.Load()) {
		i.identities.queue.AddAfter(account, time.Until(have.credential.Renew))
		return nil
	}
	credential, err := i.obtain(ctx, id)
	if errors.Is(ctx.Err(), context.Canceled) {
		return nil
	}
	if i.identities.record(account, credential, err) {
		if err != nil {
			i.cfg.Log.Warn("cannot get an Istio certificate; retrying", "identity", id.String(), "error", err)
		}
		i.changed(discovery.Key{Namespace: account.Namespace})
	}
	i.settled.Notify()
	return nil
}

func (i *Istio) obtain(ctx context.Context, id mtls.Identity) (*mtls.Credential, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	request, err := mtls.NewRequest(id)
	if err != nil {
		return nil, err
	}
	chain, trust, err := i.sign(ctx, id, request.CSR)
	if err != nil {
		return nil, err
	}
	return request.Complete(chain, id, trust)
}

// Credential returns what to make a handshake with, as a workload or as the gateway.
func (i *Istio) Credential(ctx context.Context, account discovery.Key) (*mtls.Credential, *mtls.Trust, *refusal.Error) {
	id := i.mesh.Identity(account.Namespace, account.Name)
	ctx, cancel := context.WithTimeout(ctx, firstWait)
	defer cancel()
	var have identity
	i.settled.Await(ctx, func() bool {
		have = i.identities.get(account)
		return have.credential.Valid(id) || have.failure != nil
	})
	switch {
	case have.credential.Valid(id):
		return have.credential, i.trust.Load(), nil
	case have.failure != nil:
		return nil, nil, refusal.New(refusal.NoIdentity, "the gateway has no Istio certificate for the call: %v", have.failure)
	}
	return nil, nil, refusal.New(refusal.NoIdentity, "the gateway has no Istio certificate for %s yet: check that istiod runs", id)
}
