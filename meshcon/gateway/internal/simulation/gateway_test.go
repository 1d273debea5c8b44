package simulation

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/admission"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/identity"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/resume"
	"github.com/meshcon/meshcon/pkg/hbone"
)

const budgetSize = 256 << 20

var workload = discovery.Key{Namespace: "shop", Name: "hello"}

// A replica is one gateway process, as far as tunnels go.
type replica struct {
	name      string
	admission *admission.Server
	roster    *roster.Roster
	mirror    *discovery.Mirror
}

// startReplica starts a replica, and adds it to the balancer.
func (w *world) startReplica() {
	w.mu.Lock()
	defer w.mu.Unlock()
	r := &replica{name: fmt.Sprint("gw-", len(w.started)+1), roster: roster.New(), mirror: discovery.New()}
	r.mirror.SetWorkload(workload, &discovery.Workload{Meta: discovery.Meta{Key: workload}})
	log := w.log.With("in", r.name)
	budget := hbone.NewBudget(budgetSize)
	r.admission = admission.New(admission.Config{
		Replica: r.name, Secure: noTLS, Verifier: issuer{}, Mirror: r.mirror, Roster: r.roster,
		Budget: budget, Keeper: resume.NewKeeper(budget, budgetSize),
		Call:    func(_ discovery.Key, _ *roster.Way, s tunnel.Stream) { w.serve(s) },
		Refused: func(discovery.Key, string, *refusal.Error) {}, Telemetry: telemetry.New(log, false), Log: log,
	})
	w.started, w.replicas = append(w.started, r), append(w.replicas, r)
	for _, other := range w.replicas {
		r.sawLease(other)
		other.sawLease(r)
	}
}

func (r *replica) sawLease(of *replica) {
	key := discovery.Key{Name: of.name}
	r.mirror.SetReplica(key, &discovery.Replica{Meta: discovery.Meta{Key: key}, Gateway: of.name})
}

// removeReplica takes a replica out of the balancer, and its Lease from the others' mirrors.
func (w *world) removeReplica(r *replica) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.replicas = slices.DeleteFunc(w.replicas, func(other *replica) bool { return other == r })
	for _, other := range w.replicas {
		other.mirror.SetReplica(discovery.Key{Name: r.name}, nil)
	}
}

func (w *world) liveReplicas() []*replica {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.replicas)
}

// ready reports whether the replica's EndpointSlice would hold a ready endpoint.
func (r *replica) ready() bool {
	reach := r.roster.View(workload).Reach
	return len(reach.Ports) > 0 && !reach.Terminating
}

// hide takes a replica out of the balancer. The others can still pass tunnels on to it.
func (w *world) hide(r *replica) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.replicas = slices.DeleteFunc(w.replicas, func(other *replica) bool { return other == r })
	w.hidden = append(w.hidden, r)
}

// A balancer is the gateway's address. It leads to a replica at random, or always to the first if it hashes.
type balancer struct{ *world }

func (balancer) String() string { return "gateway:15441" }

// A reached connection has got as far as the balancer.
type reached struct {
	*socket
	connection
}

func (b balancer) Reach(ctx context.Context) (net.Conn, error) {
	// A handshake needs both directions, and its lost packets are sent again as a SYN is.
	both := direction{delay: b.up.delay + b.down.delay, losses: slices.Concat(b.up.losses, b.down.losses)}
	if !sleep(ctx, time.Until(both.arrival(synRetransmit))) {
		return nil, ctx.Err()
	}
	c := newConnection(&b.up, &b.down)
	return reached{c.agent, c}, nil
}

// Secure stands in for the splice as well, since there is no ClientHello to aim with.
func (b balancer) Secure(_ context.Context, raw net.Conn, aim tunnel.Aim) (net.Conn, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.replicas) == 0 {
		return nil, syscall.ECONNREFUSED
	}
	d := dialled{connection: raw.(reached).connection, to: b.pickReplica()}
	if aim.Takes(d.to.name) {
		go d.to.admission.Handle(d.replica)
	} else {
		all := slices.Concat(b.replicas, b.hidden)
		b.picks.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		i := slices.IndexFunc(all, func(r *replica) bool { return aim.Takes(r.name) })
		if i < 0 {
			return nil, &net.OpError{Op: "remote error", Err: tls.AlertError(tunnel.NoSuchReplicaAlert[len(tunnel.NoSuchReplicaAlert)-1])}
		}
		d.via, d.to = d.to, all[i]
		go d.to.admission.HandleSpliced(d.replica, loopback.AddrPort(), d.via.name)
	}
	b.tunnels = append(b.tunnels, d)
	return d.agent, nil
}

// maxRun bounds how often in a row the balancer picks one replica. Without a bound, no time
// for finding a second one would hold in every schedule.
const maxRun = 4

func (w *world) pickReplica() *replica {
	if w.hashes {
		return w.replicas[0]
	}
	i := w.picks.IntN(len(w.replicas))
	recent := w.tunnels[max(0, len(w.tunnels)-maxRun):]
	if len(recent) == maxRun && !slices.ContainsFunc(recent, func(d dialled) bool { return d.to != w.replicas[i] }) {
		i++
	}
	return w.replicas[i%len(w.replicas)]
}

func noTLS(_ context.Context, raw net.Conn) (net.Conn, error) { return raw, nil }

// The issuer's tokens are the time of their expiry.
type issuer struct{}

func (issuer) Verify(_ context.Context, token string) (identity.Identity, *refusal.Error) {
	expires, err := time.Parse(time.RFC3339Nano, token)
	if err != nil || time.Now().After(expires) {
		return nil, refusal.New(refusal.TokenExpired, "the token has expired")
	}
	return holder{expires}, nil
}

type holder struct{ expires time.Time }

func (holder) String() string                                               { return "holder" }
func (h holder) Expires() time.Time                                         { return h.expires }
func (holder) MayConnect(discovery.Key, *discovery.Workload) *refusal.Error { return nil }
func (holder) Eligible(discovery.Key, *discovery.Workload) bool             { return true }
func (holder) Review(context.Context) error                                 { return nil }
