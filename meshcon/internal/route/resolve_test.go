package route

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/discovery/fixture"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

var (
	home = rules{{Service: "*"}}
	both = rules{{Service: "*"}, {Namespace: "pay", Service: "*"}}
)

// newCluster has a Service of each kind. A listed port N leads to N+8000 of the pods.
func newCluster() Resolver {
	m := discovery.New()
	add := func(name, clusterIP, consent string, ports []discovery.ServicePort, endpoints ...discovery.Endpoint) {
		svc := fixture.Service(name, ports...)
		svc.Consent.RemoteCallers, svc.Headless = consent, clusterIP == ""
		svc.ClusterIPs = fixture.Addrs(strings.Fields(clusterIP)...)
		slice := &discovery.Slice{Meta: svc.Meta, Service: svc.Name, Endpoints: endpoints}
		for _, p := range ports {
			slice.Ports = append(slice.Ports, discovery.SlicePort{Name: p.Name, Port: p.Port + 8000, Protocol: p.Protocol})
		}
		m.SetService(svc.Key, svc)
		m.SetSlice(slice.Key, slice)
	}
	pod := func(name, addr string, edits ...func(*discovery.Pod)) discovery.Endpoint {
		p := &discovery.Pod{Meta: fixture.Meta(name), Addrs: fixture.Addrs(addr), Ready: true}
		for _, edit := range edits {
			edit(p)
		}
		m.SetPod(p.Key, p)
		return discovery.Endpoint{Addr: p.Addrs[0], Pod: p.Name, Hostname: p.Name, Ready: p.Ready}
	}
	http := []discovery.ServicePort{fixture.TCPPort("http", 80)}
	add("shop/db", "10.96.0.1 fd96::1", "", append(http, fixture.UDPPort("stats", 80), fixture.UDPPort("dns", 53)),
		pod("shop/db-0", "10.0.0.1"), pod("shop/db-1", "fd00::2"), pod("shop/db-2", "10.0.0.3", func(p *discovery.Pod) { p.Ready = false }))
	add("shop/kafka", "", "", nil, pod("shop/kafka-0", "10.0.1.1", func(p *discovery.Pod) { p.Mesh = &discovery.PodMesh{Sidecar: true} }),
		pod("shop/kafka-1", "10.0.1.2", func(p *discovery.Pod) { p.HostNetwork = true }))
	add("shop/redis", "", "", http, discovery.Endpoint{Addr: netip.MustParseAddr("10.0.2.1"), Ready: true})
	add("shop/guarded", "10.96.0.4", "", append(http, fixture.UDPPort("dns", 53)), pod("shop/guarded-0", "10.0.3.1"))
	m.Service(fixture.Key("shop/guarded")).Waypoint.Use.Name = "waypoint"
	add("pay/api", "10.96.0.2", "shop", http, pod("pay/api-0", "10.0.4.1"))
	add("pay/peers", "", "shop", http, pod("pay/peer-0", "10.0.5.1"))
	vault := pod("pay/vault-0", "10.0.6.1")
	add("pay/vault", "10.96.0.3", "", http, vault)
	add("shop/forged", "", "", http, discovery.Endpoint{Addr: vault.Addr, Ready: true})

	r := Resolver{Mirror: m, ClusterDomain: "cluster.local"}
	for name, target := range map[string]string{
		"shop/to-api": "api.pay.svc.cluster.local", "shop/to-vault": "vault.pay.svc.cluster.local", "shop/to-alias": "to-api.shop.svc.cluster.local",
		"shop/to-pod": "db-0.db.shop.svc.cluster.local", "shop/to-none": "none.shop.svc.cluster.local", "shop/loop": "loop.shop.svc.cluster.local",
		"shop/rds": "db.example.com", "shop/to-rds": "rds.shop.svc.cluster.local", "shop/short": "api.pay", "shop/to-ip": "10-0-0-1.shop.pod.cluster.local",
		"pay/rds": "pay.example.com",
	} {
		r.alias(name, target)
	}
	return r
}

func (r Resolver) alias(name, target string) {
	r.Mirror.SetService(fixture.Key(name), fixture.Edited(fixture.Service(name), func(s *discovery.Service) { s.ExternalName = target }))
}

// call resolves HOST:PORT[/udp].
func (r Resolver) call(egress rules, target string) (Permit, *refusal.Error) {
	hostPort, protocol, _ := strings.Cut(target, "/")
	t, refused := tunnel.ParseTarget(hostPort)
	if refused != nil {
		return Permit{}, refused
	}
	t.Protocol = tunnel.Protocol(protocol)
	return r.Resolve(callerWith(egress), t)
}

func TestWhereACallLeads(t *testing.T) {
	only := func(service string, ports ...int32) rules { return rules{{Service: service, Ports: ports}} }
	r := newCluster()
	for _, c := range []struct {
		egress rules
		target string
		want   string // the ready endpoints, or a refusal's reason and a part of its message
	}{
		{home, "db:80", "[10.0.0.1:8080 [fd00::2]:8080]"},
		{home, "db:53/udp", "[10.0.0.1:8053 [fd00::2]:8053]"},
		{home, "db:53", "no_port no TCP port 53"},
		{home, "redis:80/udp", "no_port no UDP port 80"},
		{home, "db:80/sctp", "other only TCP and UDP"},
		{home, "db:8080", "no_port call one of its ports"},

		{home, "db-0.db.shop:80", "[10.0.0.1:8080]"},
		{home, "db-0.db.shop:8080", "[10.0.0.1:8080]"},
		{home, "db-2.db.shop:80", "[]"},
		{only("db", 22), "db-0.db.shop:22", "no_port call one of its ports"},
		{home, "10-0-2-1.redis.shop:80", "[10.0.2.1:8080]"},
		{home, "guarded-0.guarded.shop:80", "forbidden skip its waypoint"},

		{home, "kafka:9093", "[10.0.1.1:9093]"},
		{home, "kafka-0.kafka.shop:9093/udp", "[10.0.1.1:9093]"},
		{home, "kafka-1.kafka.shop:10250", "[]"},
		{home, "kafka-0.kafka.shop:15008", "[]"},
		{only("kafka", 9093), "kafka:22", "forbidden on port 22"},
		{home, "redis:8080", "[10.0.2.1:8080]"},
		{home, "redis:9121", "no_port name this one in the ports of its rule"},
		{only("redis", 9121), "redis:9121", "[10.0.2.1:9121]"},
		{rules{{Namespace: "pay", Service: "peers", Ports: []int32{22}}}, "peers.pay:22", "no_port call one of its ports"},

		{both, "to-api:80", "[10.0.4.1:8080]"},
		{rules{{Namespace: "pay", Service: "api"}}, "to-alias:80", "[10.0.4.1:8080]"},
		{home, "to-api:80", "forbidden leads to pay/api, and shop/hello may not call pay/api"},
		{both, "to-vault:80", "forbidden does not take calls"},
		{home, "to-pod:80", "[10.0.0.1:8080]"},
		{home, "to-none:80", "no_service shop/none"},
		{home, "loop:80", "bad_name loop of ExternalNames"},
		{home, "to-ip:80", "bad_name names no Service"},

		{home, "10.96.0.1:80", "[10.0.0.1:8080 [fd00::2]:8080]"},
		{home, "[fd96::1]:53/udp", "[10.0.0.1:8053 [fd00::2]:8053]"},
		{home, "10.96.0.1:8080", "no_port call one of its ports"},
		{only("db", 53), "10.96.0.1:80", "forbidden on port 80"},
		{only("db", 80), "10.0.0.1:8080", "[10.0.0.1:8080]"},
		{home, "[::ffff:10.0.0.1]:8080", "[10.0.0.1:8080]"},
		{home, "[fd00::2]:8080", "[[fd00::2]:8080]"},
		{home, "10.0.0.3:8080", "[10.0.0.3:8080]"},
		{both, "10.0.4.1:8080", "[10.0.4.1:8080]"},
		{home, "10.0.1.1:9093", "[10.0.1.1:9093]"},
		{home, "10.0.3.1:8080", "forbidden skip its waypoint"},
		{home, "10.0.3.1:8053/udp", "[10.0.3.1:8053]"},
		{home, "10.0.6.1:8080", "forbidden a Pod in another namespace"},
	} {
		permit, refused := r.call(c.egress, c.target)
		if refused != nil {
			if reason, advice, _ := strings.Cut(c.want, " "); string(refused.Reason) != reason || !strings.Contains(refused.Message, advice) || refused.ExternalName != "" {
				t.Errorf("%s with %v: got %+v, want %s", c.target, c.egress, *refused, c.want)
			}
		} else if got := fmt.Sprint(PodEndpoints(r.Mirror, permit.Destination).Ready); got != c.want || permit.Check(callerWith(c.egress)) != nil {
			t.Errorf("%s with %v: got %s and then %v, want %s", c.target, c.egress, got, permit.Check(callerWith(c.egress)), c.want)
		}
	}
}

func TestARefusalTellsNothingOfWhatMayNotBeCalled(t *testing.T) {
	full, empty := newCluster(), Resolver{Mirror: discovery.New(), ClusterDomain: "cluster.local"}
	egress := rules{{Service: "db", Ports: []int32{80}}, {Service: "kafka"}, {Namespace: "pay", Service: "vault"}}
	for _, target := range []string{
		"to-api:80", "to-vault:80", "to-none:80", "loop:80", "rds:80", "to-rds:80", "to-ip:80", "rds.pay:80", "redis:80", "x.redis.shop:80",
		"10.96.0.2:80", "10.96.0.3:80", "10.96.0.4:81", "10.0.4.1:8080", "10.0.6.1:8080", "10.0.3.1:8080", "10.0.1.2:10250", "10.0.1.1:15008",
		"10.0.0.1:80", "10.0.0.1:22", "10.0.0.1:8053/udp", "10.0.0.1:8053",
	} {
		_, got := full.call(egress, target)
		if _, blind := empty.call(egress, target); got == nil || *got != *blind {
			t.Errorf("%s: got %v, and in an empty cluster %v", target, got, blind)
		}
		name, _, _ := strings.Cut(target, ":")
		if got, blind := full.Lookup(callerWith(egress), name), empty.Lookup(callerWith(egress), name); got == nil || *got != *blind {
			t.Errorf("a lookup of %s: got %v, and in an empty cluster %v", name, got, blind)
		}
	}
}

func TestAnAliasThatPointsOutsideGivesItsNameToThoseWhoMayCallIt(t *testing.T) {
	r := newCluster()
	for name, want := range map[string]string{"rds": "db.example.com", "to-rds": "db.example.com", "short": "api.pay", "rds.pay": "", "x.rds.shop": ""} {
		_, refused := r.call(both, name+":5432")
		for _, got := range []*refusal.Error{refused, r.Lookup(callerWith(both), name)} {
			if got == nil || got.ExternalName != want {
				t.Errorf("%s: got %#v, want a refusal with the name %q", name, got, want)
			}
		}
	}
}

func TestOnlyWhatMayBeCalledResolves(t *testing.T) {
	r := newCluster()
	for _, c := range []struct {
		egress rules
		name   string
		reason refusal.Reason
	}{
		{home, "db", ""},
		{home, "DB.shop.svc.cluster.local.", ""},
		{home, "db-2.db.shop", ""},
		{home, "kafka", ""},
		{both, "to-alias", ""},
		{rules{{Service: "db", Ports: []int32{53}}}, "db", ""},
		{rules{{Service: "redis", Ports: []int32{9121}}}, "redis", ""},
		{rules{{Service: "db", Ports: []int32{54}}}, "db", refusal.Forbidden},
		{home, "api.pay", refusal.Forbidden},
		{home, "to-api", refusal.Forbidden},
		{both, "vault.pay", refusal.Forbidden},
		{home, "none", refusal.NoService},
		{home, "to-none", refusal.NoService},
		{home, "db-9.db.shop", refusal.NoEndpoint},
		{home, "", refusal.BadName},
		{home, "_http._tcp.db.shop", refusal.BadName},
	} {
		t.Run(c.name, func(t *testing.T) { wantRefusal(t, r.Lookup(callerWith(c.egress), c.name), c.reason, "") })
	}
}

func TestAPermitEndsWithWhatItRestsOn(t *testing.T) {
	edit := func(name string, change func(*discovery.Service)) func(Resolver) {
		return func(r Resolver) {
			r.Mirror.SetService(fixture.Key(name), fixture.Edited(new(*r.Mirror.Service(fixture.Key(name))), change))
		}
	}
	noConsent := edit("pay/api", func(s *discovery.Service) { s.Consent.RemoteCallers = "" })
	addWaypoint := edit("shop/db", func(s *discovery.Service) { s.Waypoint.Use.Name = "waypoint" })
	for target, change := range map[string]func(Resolver){
		"to-api:80":       noConsent,
		"10.96.0.2:80":    noConsent,
		"10.0.4.1:8080":   noConsent,
		"to-alias:80":     func(r Resolver) { r.alias("shop/to-api", "db.shop.svc.cluster.local") },
		"to-pod:80":       func(r Resolver) { r.Mirror.SetService(fixture.Key("shop/to-pod"), nil) },
		"kafka:9093":      edit("shop/kafka", func(s *discovery.Service) { s.Ports = append(s.Ports, fixture.TCPPort("tls", 9094)) }),
		"10.0.2.1:8080":   func(r Resolver) { r.Mirror.SetSlice(fixture.Key("shop/redis"), nil) },
		"10.0.0.1:8080":   addWaypoint,
		"db-0.db.shop:80": addWaypoint,
	} {
		r := newCluster()
		permit, refused := r.call(both, target)
		if refused != nil {
			t.Fatalf("%s: %v", target, refused)
		}
		if permit.Check(callerWith(nil)) == nil {
			t.Errorf("%s outlasts spec.egress", target)
		}
		if change(r); permit.Check(callerWith(both)) == nil {
			t.Errorf("%s outlasts the change", target)
		}
	}
}

func FuzzOnlyAllowedServicesAreReached(f *testing.F) {
	for _, seed := range []string{"db:80", "to-alias:80", "10.0.4.1:8080", "[fd00::2%eth0]:8080/udp", "a.b.c.svc:1", "vault.pay.svc.cluster.local.:80"} {
		f.Add(seed)
	}
	r := newCluster()
	f.Fuzz(func(t *testing.T, target string) {
		if permit, refused := r.call(home, target); refused == nil && permit.Service.Namespace != "shop" {
			t.Errorf("%q leads to %s", target, permit.Service.Key)
		}
		name, _, _ := strings.Cut(target, ":")
		if r.Lookup(callerWith(nil), name) == nil {
			t.Errorf("%q resolves with no rule", name)
		}
	})
}
