package route

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/discovery/fixture"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

func sliceAt(name, service, listener string) *discovery.Slice {
	at := netip.MustParseAddrPort(listener)
	return &discovery.Slice{
		Meta: fixture.Meta(name), Service: service,
		Ports:     []discovery.SlicePort{{Name: "http", Port: at.Port(), Protocol: corev1.ProtocolTCP}},
		Endpoints: []discovery.Endpoint{{Addr: at.Addr(), Ready: true, Serving: true}},
	}
}

func publishedAt(workload, gateway, listener string) *discovery.Slice {
	s := sliceAt(workload+"-"+gateway, fixture.Key(workload).Name, listener)
	s.Ours, s.Gateway, s.Workload = true, gateway, fixture.Key(workload)
	return s
}

// mirrorWith holds some slices, and the replicas gw-1 and gw-2.
func mirrorWith(all ...*discovery.Slice) *discovery.Mirror {
	m := discovery.New()
	for _, s := range all {
		m.SetSlice(s.Key, s)
	}
	for name, addrs := range map[string][]netip.Addr{"gw-1": fixture.Addrs("10.0.9.1"), "gw-2": fixture.Addrs("10.0.9.2", "fd00::2")} {
		r := &discovery.Replica{Meta: fixture.Meta("meshcon/" + name), Gateway: name, Addrs: addrs, WorkloadPorts: discovery.PortRange{First: 20000, Last: 29999}}
		m.SetReplica(r.Key, r)
	}
	return m
}

func TestPodEndpointsComeFromEverySliceWithThePort(t *testing.T) {
	other := func(name, listener string, edit func(*discovery.Slice)) *discovery.Slice {
		return fixture.Edited(sliceAt(name, "db", listener), edit)
	}
	m := mirrorWith(
		other("shop/b", "10.0.0.2:81", func(s *discovery.Slice) { s.Endpoints[0].Hostname = "db-1" }),
		sliceAt("shop/a", "db", "10.0.0.1:80"),
		sliceAt("shop/moving", "db", "10.0.0.1:80"),
		other("shop/leaving", "10.0.0.3:80", func(s *discovery.Slice) { s.Endpoints[0].Ready, s.Endpoints[0].Terminating = false, true }),
		other("shop/unready", "10.0.0.4:80", func(s *discovery.Slice) { s.Endpoints[0].Ready, s.Endpoints[0].Serving = false, false }),
		other("shop/udp", "10.0.0.5:80", func(s *discovery.Slice) { s.Ports[0].Protocol = corev1.ProtocolUDP }),
		other("shop/unnamed", "10.0.0.6:80", func(s *discovery.Slice) { s.Ports[0].Name = "" }),
		sliceAt("pay/a", "db", "10.0.0.7:80"),
		publishedAt("shop/db", "gw-1", "10.0.9.1:20000"),
	)
	for _, c := range []struct{ port, host, want string }{
		{"http", "", "[10.0.0.1:80 10.0.0.2:81] [10.0.0.3:80]"},
		{"http", "db-1", "[10.0.0.2:81] []"},
		{"http", "db-9", "[] []"},
		{"", "", "[10.0.0.6:80] []"},
	} {
		if e := PodEndpoints(m, Destination{Service: fixture.Service("shop/db"), Port: fixture.TCPPort(c.port, 80), Host: c.host}); fmt.Sprint(e.Ready, e.Terminating) != c.want {
			t.Errorf("port %q of host %q: got %v, want %s", c.port, c.host, e, c.want)
		}
	}
}

func TestPodEndpointsDoNotDependOnHowTheyAreSliced(t *testing.T) {
	fixture.CheckSeeded(t, func(t *rapid.T) {
		var want []netip.AddrPort
		parts := make([]*discovery.Slice, 3)
		for i := range parts {
			parts[i] = sliceAt(fmt.Sprint("shop/", i), "db", "10.0.0.1:80")
			parts[i].Endpoints = nil
		}
		for n := range rapid.ByteRange(0, 6).Draw(t, "endpoints") {
			e := discovery.Endpoint{Addr: netip.AddrFrom4([4]byte{10, 0, 0, n}), Ready: rapid.Bool().Draw(t, "ready")}
			for _, part := range rapid.SliceOfN(rapid.SampledFrom(parts), 1, 3).Draw(t, "in") {
				part.Endpoints = slices.Insert(part.Endpoints, 0, e)
			}
			if e.Ready {
				want = append(want, netip.AddrPortFrom(e.Addr, 80))
			}
		}
		if got := PodEndpoints(mirrorWith(parts...), Destination{Service: fixture.Service("shop/db"), Port: fixture.TCPPort("http", 80)}); !slices.Equal(got.Ready, want) || len(got.Terminating) > 0 {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestOnlyAPeersOwnListenerIsForwardedTo(t *testing.T) {
	good := publishedAt("shop/hello", "gw-2", "10.0.9.2:20000")
	for name, c := range map[string]struct {
		slices []*discovery.Slice
		want   int
	}{
		"a peer's":                  {[]*discovery.Slice{good}, 1},
		"our own":                   {[]*discovery.Slice{publishedAt("shop/hello", "gw-1", "10.0.9.1:20000")}, 0},
		"ours, in a peer's name":    {[]*discovery.Slice{publishedAt("shop/hello", "gw-2", "10.0.9.1:20000")}, 0},
		"no replica's address":      {[]*discovery.Slice{publishedAt("shop/hello", "gw-2", "10.0.0.5:20000")}, 0},
		"not a workload port":       {[]*discovery.Slice{publishedAt("shop/hello", "gw-2", "10.0.9.2:15000")}, 0},
		"also another workload's":   {[]*discovery.Slice{good, publishedAt("pay/api", "gw-2", "10.0.9.2:20000")}, 0},
		"another's, by IPv6":        {[]*discovery.Slice{good, publishedAt("pay/api", "gw-2", "[fd00::2]:20000")}, 0},
		"a slice with no endpoints": {[]*discovery.Slice{fixture.Edited(publishedAt("shop/hello", "gw-2", "10.0.9.2:20000"), func(s *discovery.Slice) { s.Endpoints = nil })}, 0},
	} {
		if got := PeerEndpoints(mirrorWith(c.slices...), Remote{Workload: fixture.Workload("shop/hello"), Published: "http"}, "gw-1"); len(got.Ready) != c.want {
			t.Errorf("%s: got %v, want %d endpoints", name, got, c.want)
		}
	}
}

func TestRemotesAreTheWorkloadsThatAServiceAccepts(t *testing.T) {
	m, svc := discovery.New(), fixture.Accepting("v1, v3", fixture.TCPPort("web", 80), fixture.TCPPort("grpc", 90))
	for name, port := range map[string]int32{"shop/v1": 80, "shop/v2": 80, "shop/v3": 90, "pay/v1": 80} {
		w := fixture.Workload(name, fixture.Declared("main", port))
		w.Spec.ServiceName = "hello"
		m.SetWorkload(w.Key, w)
	}
	if got := Remotes(m, svc, fixture.TCPPort("web", 80)); len(got) != 1 || got[0].Workload.Key != fixture.Key("shop/v1") || got[0].Port != (tunnel.Port{Name: "main"}) {
		t.Errorf("got %+v, want the port main of shop/v1", got)
	}
}

func TestASliceCannotBorrowAnAddress(t *testing.T) {
	m := mirrorWith()
	for name, addr := range map[string]string{"shop/db": "10.0.0.1", "pay/api": "10.0.0.2"} {
		m.SetPod(fixture.Key(name), &discovery.Pod{Meta: fixture.Meta(name), Addrs: fixture.Addrs(addr)})
	}
	m.SetService(fixture.Key("pay/api"), fixture.Edited(fixture.Service("pay/api"), func(s *discovery.Service) { s.ClusterIPs = fixture.Addrs("10.96.0.5") }))
	for addr, refused := range map[string]string{
		"10.0.0.1": "", "192.0.2.7": "", "2001:db8::7": "",
		"10.0.0.2": "another namespace", "10.0.9.2": "gateway replica", "10.96.0.5": "ClusterIP",
		"127.0.0.1": "special", "127.9.9.9": "special", "::1": "special", "0.0.0.0": "special", "::": "special",
		"169.254.0.1": "special", "fe80::1": "special", "224.0.0.1": "special", "255.255.255.255": "special",
		"fd00:ec2::254": "special", "100.100.100.200": "special",
	} {
		err := MayDial(m, "shop", netip.MustParseAddr(addr))
		if (err == nil) != (refused == "") || err != nil && !strings.Contains(err.Error(), refused) {
			t.Errorf("%s: got %v, want %q", addr, err, refused)
		}
	}
}
