package roster

import (
	"context"
	"iter"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/relay"
)

var (
	hello    = discovery.Key{Namespace: "shop", Name: "hello"}
	ready    = tunnel.State{Ready: true}
	draining = tunnel.State{Ready: true, Draining: true}
)

type stillLink struct{ overdue bool }

func (stillLink) Open(context.Context, tunnel.Inbound) (relay.Pending, error) { return nil, nil }
func (l stillLink) Overdue() bool                                             { return l.overdue }
func (stillLink) RTT() time.Duration                                          { return 0 }

// newWay is a way whose instance is the first letter of its name.
func newWay(name string, ports ...string) *Way {
	return &Way{Link: stillLink{}, Instance: name[:1], Name: name, Ports: tcpPorts(ports...)}
}

func tcpPorts(names ...string) []tunnel.Port { return (&tunnel.Hello{Ports: names}).Served() }

func names(ways iter.Seq[*Way]) (names []string) {
	for w := range ways {
		names = append(names, w.Name)
	}
	return names
}

func want[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestConnectionsAreSpreadEvenlyOverTheWaysThatAreFit(t *testing.T) {
	r := New()
	slow := newWay("d", "http")
	slow.Link = stillLink{overdue: true}
	for _, w := range []*Way{newWay("a", "http"), newWay("b", "grpc"), slow, newWay("c", "http", "grpc")} {
		r.Add(hello, w, ready)
	}
	first := map[string]int{}
	for range 100 {
		order := names(r.View(hello).Ready(tunnel.Port{Name: "http"}))
		first[order[0]]++
		want(t, "the ways on offer", slices.Sorted(slices.Values(order)), []string{"a", "c"})
	}
	want(t, "first choices", first, map[string]int{"a": 50, "c": 50})
	want(t, "last resort", names(r.View(hello).LastResort(tunnel.Port{Name: "http"})), []string{"d"})
}

func TestARedialReplacesItsHalfOpenTunnel(t *testing.T) {
	r := New()
	old, fresh := newWay("a1", "http"), newWay("a2", "http")
	r.Add(hello, old, ready)
	r.Watch(func(c Change) {
		if c.ReachChanged() {
			t.Errorf("reach changed to %v", c.After.Reach)
		}
	})
	r.Add(hello, fresh, ready)
	want(t, "ready", names(r.View(hello).Ready(tunnel.Port{Name: "http"})), []string{"a2"})
	want(t, "instances", len(r.View(hello).Instances), 1)
	r.Remove(hello, old)
	want(t, "ready after the old one's end", names(r.View(hello).Ready(tunnel.Port{Name: "http"})), []string{"a2"})
}

func TestDrainingInstancesArePublishedOnlyWhenNoOtherIsReady(t *testing.T) {
	r := New()
	a, b := newWay("a", "http", "grpc"), newWay("b", "http")
	r.Add(hello, a, draining)
	r.Add(hello, b, ready)
	want(t, "with one ready", r.View(hello).Reach, Reach{Ports: tcpPorts("http")})
	r.SetState(hello, b, tunnel.State{})
	want(t, "with none ready", r.View(hello).Reach, Reach{Ports: tcpPorts("grpc", "http"), Terminating: true})
	want(t, "last resort", names(r.View(hello).LastResort(tunnel.Port{Name: "http"})), []string{"a"})
	r.Remove(hello, a)
	want(t, "with only a failing app", r.View(hello).Reach, Reach{})
}

func TestALostTunnelStaysPublishedOnlyForARedial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New()
		w := newWay("a", "http")
		r.Add(hello, w, ready)
		r.Lose(hello, w)
		want(t, "ready", names(r.View(hello).Ready(tunnel.Port{Name: "http"})), nil)
		want(t, "reach at first", r.View(hello).Reach, Reach{Ports: tcpPorts("http")})
		time.Sleep(time.Second)
		want(t, "reach after a second", r.View(hello).Reach, Reach{})
		want(t, "workloads", len(r.Workloads()), 0)
	})
}

func TestAURLIsTheOnlyWayIn(t *testing.T) {
	r := New()
	r.Add(hello, newWay("sidecar", "http"), ready)
	r.SetURL(hello, true, nil)
	want(t, "reach while the URL is not allowed", r.View(hello).Reach, Reach{})

	url := newWay("url", "http")
	url.URL = true
	r.SetURL(hello, true, url)
	want(t, "ready", names(r.View(hello).Ready(tunnel.Port{Name: "http"})), []string{"url"})
	want(t, "last resort", names(r.View(hello).LastResort(tunnel.Port{Name: "http"})), nil)

	r.SetURL(hello, false, nil)
	want(t, "ready without a URL", names(r.View(hello).Ready(tunnel.Port{Name: "http"})), []string{"sidecar"})
}

// A released agent retires the newer of two tunnels to one replica, by saying Draining on it alone.
func TestAnInstanceDrainsOnlyOnceAllItsTunnelsSaySo(t *testing.T) {
	r := New()
	old, fresh := newWay("a1", "http"), newWay("a2", "http")
	r.Add(hello, old, ready)
	r.Add(hello, fresh, ready)
	r.SetState(hello, fresh, draining)
	want(t, "with one retired", r.View(hello).Reach, Reach{Ports: tcpPorts("http")})
	want(t, "ready", names(r.View(hello).Ready(tunnel.Port{Name: "http"})), []string{"a1"})
	want(t, "the instance's state", r.View(hello).Instances[0].State, ready)
	r.SetState(hello, old, draining)
	want(t, "with both draining", r.View(hello).Reach, Reach{Ports: tcpPorts("http"), Terminating: true})
}

// After a stall, what an agent said long ago can still arrive on the tunnel that it has given up.
func TestALateWordOnAnOlderTunnelChangesNothing(t *testing.T) {
	r := New()
	old, fresh := newWay("a1", "http"), newWay("a2", "http")
	r.Add(hello, old, ready)
	r.Add(hello, fresh, ready)
	r.SetState(hello, old, tunnel.State{})
	want(t, "ready", names(r.View(hello).Ready(tunnel.Port{Name: "http"})), []string{"a2"})
}

func TestFrequentRenewalsSeldomChangeTheExpiryAndNeverLetItPass(t *testing.T) {
	for life, most := range map[time.Duration]int{5 * time.Minute: 48, time.Hour: 6, 24 * time.Hour: 4} {
		synctest.Test(t, func(t *testing.T) {
			r, key, way := New(), discovery.Key{Name: "hello"}, &Way{FirstExpiry: time.Now().Add(life)}
			r.Add(key, way, tunnel.State{})
			shown := map[time.Time]bool{}
			for end := time.Now().Add(2 * time.Hour); time.Now().Before(end); {
				time.Sleep(min(life/2, 4*time.Minute))
				expires := r.View(key).Members[0].TokenExpires
				if shown[expires] = true; time.Until(expires) < life/2 {
					t.Errorf("a token of %v seems to end in %v", life, time.Until(expires))
				}
				r.Renewed(key, way, time.Now().Add(life))
			}
			if len(shown) > most {
				t.Errorf("a token of %v had %d ends in two hours", life, len(shown))
			}
			sooner := time.Now().Add(time.Minute)
			if r.Renewed(key, way, sooner); !r.View(key).Members[0].TokenExpires.Equal(sooner) {
				t.Error("a token that ends sooner was left out")
			}
		})
	}
}
