package plan

import (
	"slices"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/discovery/fixture"
)

func TestAnEntryMovesOnlyToWhereCallsWork(t *testing.T) {
	w := fixture.Member("shop/hello")
	service := func(key, ip string) *discovery.Service {
		return fixture.Edited(fixture.Service(key), func(s *discovery.Service) { s.ClusterIPs = fixture.Addrs(ip) })
	}
	const oldIP, newIP = "10.96.0.1", "10.96.0.2"
	former, wanted := service("home/relay", oldIP), service("shop/relay", newIP)
	on := func(svc *discovery.Service, replicas ...string) (found []*discovery.Slice) {
		for _, name := range replicas {
			found = append(found, &discovery.Slice{Meta: svc.Meta, Service: svc.Name, Gateway: name, ForEntry: true, Endpoints: []discovery.Endpoint{{Ready: true}}})
		}
		return found
	}
	both, all := EntryServices{Wanted: wanted, Former: former}, slices.Concat(on(former, "a", "b"), on(wanted, "a", "b"))
	type moment struct {
		after     time.Duration
		services  EntryServices
		address   string
		published []*discovery.Slice
		want      EntryStep
	}
	for name, moments := range map[string][]moment{
		"it settles, switches and lingers": {
			{0, both, oldIP, on(former, "a", "b"), EntryStep{Use: former, Weight: 1}},
			{time.Hour, both, oldIP, all, EntryStep{Use: former, Weight: 1, Wait: entrySettle}},
			{entrySettle, both, oldIP, all, EntryStep{Use: wanted, Weight: 1, Wait: entryLinger}},
			{entryLinger, both, newIP, all, EntryStep{Use: wanted, Weight: 1, DropFormer: true}},
		},
		"a replica cannot publish on the new one": {
			{0, both, oldIP, all[:3], EntryStep{Use: former, Weight: 1, Wait: entrySettle}},
			{time.Hour, both, oldIP, all[:3], EntryStep{Use: former, Weight: 1}},
		},
		"the new one cannot be made": {
			{0, EntryServices{Former: former}, oldIP, nil, EntryStep{}},
			{time.Hour, EntryServices{Former: former}, "", nil, EntryStep{}},
			{0, EntryServices{Former: former}, "", on(former, "a"), EntryStep{Use: former, Weight: 1}},
		},
		"only the new one has endpoints": {
			{0, both, oldIP, on(wanted, "a"), EntryStep{Use: wanted, Weight: 1, Wait: entryLinger}},
		},
		"a new leader takes over after the switch": {
			{0, both, newIP, all, EntryStep{Use: wanted, Weight: 1, Wait: entryLinger}},
		},
		"no instance is ready": {
			{0, both, "", nil, EntryStep{Wait: entryLinger}},
			{entryLinger, both, "", nil, EntryStep{DropFormer: true}},
		},
	} {
		var move EntryMove
		now := time.Now()
		for n, m := range moments {
			now = now.Add(m.after)
			if got := move.Step(now, w, m.services, m.address, m.published); got != m.want {
				t.Errorf("%s, step %d: got %+v, want %+v", name, n, got, m.want)
			}
		}
	}
}

func TestAnEntryServiceKeepsTheOlderFormWhileAnOlderReplicaRuns(t *testing.T) {
	for _, name := range []string{"shop/hello", "home/hello"} {
		m, w := discovery.New(), fixture.Member(name, fixture.Declared("http", 80))
		m.SetWorkload(w.Key, w)
		want := WantedEntryService(m, "home", w)
		svc := discovery.TrimService(want.New(fixture.Addrs("10.0.0.1")))
		m.SetService(svc.Key, svc)
		if svc.Namespace != w.Namespace || !want.InShape(svc) || !svc.Selector.AsSelectorPreValidated().Matches(w.EntryLabels()) || len(svc.Selector) == 0 {
			t.Errorf("%s gets %+v", name, svc)
		}
		if len(m.Selecting(w))+len(m.ServicesOwnedBy(w.Key)) > 0 {
			t.Errorf("the entry Service of %s counts as one that callers name", name)
		}

		m.SetReplica(fixture.Key("home/old"), &discovery.Replica{Meta: fixture.Meta("home/old"), Older: true})
		older := WantedEntryService(m, "home", w).New(fixture.Addrs("10.0.0.1"))
		if older.Namespace != "home" || len(older.Spec.Selector)+len(older.OwnerReferences) > 0 {
			t.Errorf("beside an older replica, %s gets %+v", name, older)
		}
	}
}
