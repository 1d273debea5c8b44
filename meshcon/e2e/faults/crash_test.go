package faults

import (
	"errors"
	"fmt"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// How soon a replica must be withdrawn: when it is killed, when its node vanishes, and when only its Lease can tell.
const (
	killedTime   = 3 * time.Second
	vanishedTime = 10 * time.Second
	sweepTime    = 30 * time.Second
)

func TestAKilledAgentsEndpointIsGoneInTwoSeconds(t *testing.T) {
	w := newWorld(t, 2)
	victim, other := w.instance("a", "--gateway", w.replicas[0].Addr()), w.instance("b", "--gateway", w.replicas[1].Addr())
	all := loads{w.load(w.web.Host, w.hello())}
	others := loads{w.load(w.web.Host, w.endpointAt(w.replicas[1])), w.hold(other.vm, other.db)}
	victim.Kill()
	t.Log("gone after", w.Within(2*time.Second, "its endpoint to go", func() error { return lab.Is(len(w.endpoints()), 1) }))
	time.Sleep(3 * time.Second) // its port stays open, so nothing shows when kube-proxy has caught up
	all.unharmedSince(time.Now())
	others.unharmed()
}

// No Pod's status tells of these ends, so the other replica must find out by asking.
func TestAKilledReplicaIsSweptAndHarmsOnlyItsShare(t *testing.T) {
	t.Parallel()
	for name, victim := range map[string]int{"the leader": 0, "a follower with no Pod": 1} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1)
			w.replicas = append(w.replicas, w.podlessReplica())
			dead, live := w.replicas[victim], w.replicas[1-victim]
			in := w.instance("v1")
			w.endpointAt(dead)
			port := w.endpointAt(live)
			survivors := loads{w.load(w.web.Host, port), w.hold(w.web.Host, port)}
			all, calls := w.load(w.web.Host, w.hello()), w.load(in.vm, in.db)
			w.Eventually("both to be in status", func() error { return lab.Is(len(w.reporters()), 2) })

			dead.Kill()
			killed := time.Now()
			t.Log("swept after", w.Within(killedTime, "the sweep", func() error { return w.swept(dead) }))
			loads{all}.unharmedSince(w.settled())
			loads{calls}.unharmedSince(killed.Add(time.Second / 2))
			survivors.unharmed()
			t.Logf("%d of %d connections through the ClusterIP failed meanwhile", len(failures(all.after(killed))), len(all.after(killed)))

			w.waitLeader(live)
			w.Workload(w.shop, "later", helloSpec)
			w.WaitService(w.shop, "later")
		})
	}
}

func TestALeaderWhoseNodeVanishesIsSweptInTenSeconds(t *testing.T) {
	w := newWorld(t, 2)
	leader := w.replicas[0]
	w.instance("v1")
	w.WaitEndpoints(w.shop, "hello", 2)
	began := time.Now()
	w.filter(fmt.Sprintf("ip daddr %s drop; ip saddr %[1]s drop", leader.Pod.IP))
	leader.Kill()
	w.Within(vanishedTime-time.Since(began), "the sweep", func() error { return w.swept(leader) })
	t.Log("swept after", time.Since(began))
	w.web.WaitApp(w.hello(), "v1")
}

func TestAReplicaWhosePodHasGoneIsSweptAtOnce(t *testing.T) {
	w := newWorld(t, 2)
	leader := w.replicas[0]
	w.instance("v1")
	w.WaitEndpoints(w.shop, "hello", 2)
	leader.Freeze() // so that asking it shows nothing
	leader.Pod.Delete()
	t.Log("swept after", w.Within(killedTime, "the sweep", func() error { return w.swept(leader) }))
}

// The case ktunnel 25.
func TestWhatAnAgentAndItsReplicaLeaveTogetherIsRemoved(t *testing.T) {
	w := newWorld(t, 2)
	dead := w.replicas[0]
	in := w.instance("v1", "--gateway", dead.Addr())
	w.WaitCondition(w.shop, "hello", "Ready", true)
	dead.Freeze() // so that it cannot see its agent go
	in.Kill()
	dead.Kill()
	w.Within(killedTime, "the sweep", func() error { return w.swept(dead) })
	w.WaitCondition(w.shop, "hello", "Ready", false)
	w.Must(lab.Is(w.GetWorkload(w.shop, "hello").Status.ReadyInstances, 0))
}

func TestAReplicaCutOffFromTheAPIKeepsOnlyLastPathsAndPublishesAgain(t *testing.T) {
	w := newWorld(t, 0)
	cut, api := w.relayedReplica()
	w.waitLeader(cut)
	other := w.gateway.StartReplica()
	in := w.instance("v1")
	port := w.endpointAt(cut)
	w.endpointAt(other)
	load := append(w.traffic(in), w.load(w.web.Host, port), w.hold(w.web.Host, port))
	w.Workload(w.shop, "pinned", helloSpec)
	w.gateway.StartAgent(in.vm, w.shop, "pinned", "--gateway", cut.Addr(), "--port", "http="+in.vm.App("pinned").Addr)
	pinned := w.ServiceAddr(w.shop, "pinned", 80)
	w.web.WaitApp(pinned, "pinned")
	w.WaitCondition(w.shop, "pinned", "Ready", true)
	load = append(load, w.load(w.web.Host, pinned))

	api.Stop()
	w.waitLeader(other)
	cut.WaitLog("no longer leads")
	w.Eventually("it to be withdrawn where there is another path", func() error {
		return errors.Join(lab.Is(len(w.endpoints()), 1), lab.Is(len(w.reporters()), 1))
	})
	w.Consistently(2*time.Second, "the last path", func() error {
		ready := meta.IsStatusConditionTrue(w.GetWorkload(w.shop, "pinned").Status.Conditions, "Ready")
		return errors.Join(lab.Is(len(w.Endpoints(w.shop, "pinned", discoveryv1.AddressTypeIPv4)), 1), lab.Is(ready, true))
	})
	w.Must(cut.Ready())

	api.Start()
	t.Log("back after", w.Within(15*time.Second, "it to publish again", func() error { return lab.Is(len(w.endpoints()), 2) }))
	w.Eventually("it to report again", func() error { return lab.Is(len(w.reporters()), 2) })
	w.staysAt(cut, port)
	load.unharmed()

	// It still stands for election.
	other.Kill()
	other.Pod.Delete()
	w.waitLeader(cut)
}

func TestALeaseIsJudgedByWhetherItMovesNotByItsClock(t *testing.T) {
	w := newWorld(t, 1)
	renew := func(name string, clock time.Time) {
		w.Apply(w.gateway.Namespace, `{apiVersion: coordination.k8s.io/v1, kind: Lease,
			metadata: {name: meshcon-replica-`+name+`, labels: {meshcon.io/gateway: `+name+`}},
			spec: {holderIdentity: `+name+`, leaseDurationSeconds: 18, renewTime: "`+clock.UTC().Format("2006-01-02T15:04:05.000000Z")+`"}}`)
	}
	const day = 24 * time.Hour
	renew("behind", time.Now().Add(-day))
	renew("ahead", time.Now().Add(day))
	ahead := &lab.Replica{Process: &lab.Process{Name: "ahead"}}
	w.Within(sweepTime, "the still Lease to be swept", func() error {
		renew("behind", time.Now().Add(-day))
		return w.swept(ahead)
	})
	for _, r := range w.gateway.Requests() {
		if r.Verb == "delete" && r.ObjectRef.Name == "meshcon-replica-behind" {
			t.Errorf("a live replica with a slow clock was swept: %v", r)
		}
	}
}

// The case Istio 49202.
func TestShortTokensAndARestartNeedNoManualStep(t *testing.T) {
	const life = 8 * time.Second
	w := newWorld(t, 1)
	r, in := w.replicas[0], w.newInstance("v1")
	rotateFor := func(period time.Duration) {
		for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(time.Second) {
			w.Rewrite(in.TokenFile, w.ShortToken(w.shop, "hello", lab.Audience, life))
		}
	}
	serving := func() error {
		rotateFor(time.Second)
		if err := w.web.Accepts(w.hello()); err != nil {
			return err
		}
		return in.Ready()
	}
	rotateFor(time.Second)
	in.Start()
	w.Eventually("the agent to serve", serving)

	r.Kill()
	rotateFor(life + time.Second) // every token that it has shown expires
	r.Start()
	w.Eventually("the agent to serve again", serving)
	w.waitServing(in)
	load := w.traffic(in)
	rotateFor(life + time.Second)
	load.unharmed()
}
