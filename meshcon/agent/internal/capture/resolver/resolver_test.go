package resolver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	dns "golang.org/x/net/dns/dnsmessage"

	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/names"
	"github.com/meshcon/meshcon/meshcon/agent/internal/dial"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// A rig is a server whose cluster lets the workload call db.shop, db-0.db.shop and api.dev.
type rig struct {
	*Server
	mu      sync.Mutex
	answer  func(ctx context.Context) error // if set, the gateway's word on every name
	lookups int
	results map[Result]int
}

func newRig(nameservers ...netip.AddrPort) *rig {
	ranges, _ := names.Choose(netip.Prefix{}, nil)
	r := &rig{results: map[Result]int{}}
	r.Server = New(Config{
		Cluster: r, Namespace: "shop", Exempt: dial.Exempt("docs.example.dev,intranet"), Ranges: ranges, Book: names.NewBook(ranges),
		Nameservers: func() []netip.AddrPort { return nameservers }, Log: slog.New(slog.DiscardHandler),
		Count: func(result Result) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.results[result]++
		},
	})
	return r
}

func (*rig) KnownProfile() (tunnel.Profile, bool) {
	return tunnel.Profile{ClusterDomain: "cluster.local", Namespaces: []string{"shop", "dev"}}, true
}

func (r *rig) Lookup(ctx context.Context, name string) error {
	r.mu.Lock()
	r.lookups++
	r.mu.Unlock()
	if r.answer != nil {
		return r.answer(ctx)
	} else if name == "db.shop" || name == "db-0.db.shop" || name == "api.dev" {
		return nil
	}
	return refusal.New(refusal.NoService, "there is none")
}

func question(name string, kind dns.Type) []byte {
	m := dns.Message{Header: dns.Header{ID: 7, RecursionDesired: true}, Questions: []dns.Question{{Name: dns.MustNewName(name), Type: kind, Class: dns.ClassINET}}}
	message, _ := m.Pack()
	return message
}

func (r *rig) send(ctx context.Context, message []byte, reply func([]byte)) {
	r.Query(ctx, message, netip.AddrPortFrom(r.cfg.Ranges.Resolver(), Port), reply)
}

// ask returns the reply's code, or its one answer.
func (r *rig) ask(t *testing.T, name string, kind dns.Type) string {
	t.Helper()
	replies := make(chan []byte, 1)
	r.send(t.Context(), question(name, kind), func(reply []byte) { replies <- reply })
	var m dns.Message
	if err := m.Unpack(<-replies); err != nil || m.ID != 7 || !m.Response || m.Questions[0].Name.String() != name {
		t.Fatalf("the reply to %s is %v, %v", name, m, err)
	}
	if len(m.Answers) != 1 {
		return strings.TrimPrefix(m.RCode.String(), "RCode")
	}
	switch body := m.Answers[0].Body.(type) {
	case *dns.AResource:
		return netip.AddrFrom4(body.A).String()
	case *dns.AAAAResource:
		return netip.AddrFrom16(body.AAAA).String()
	default:
		return body.(*dns.PTRResource).PTR.String()
	}
}

// nameserver gives every query one code, by which a test knows that the query went outside.
func nameserver(t *testing.T, code dns.RCode) netip.AddrPort {
	socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { socket.Close() })
	go func() {
		message := make([]byte, 512)
		for n, from, err := socket.ReadFrom(message); err == nil; n, from, err = socket.ReadFrom(message) {
			q, _ := parse(message[:n])
			_, _ = socket.WriteTo([]byte("noise that is no reply"), from)
			_, _ = socket.WriteTo(q.reply(code), from)
		}
	}()
	return socket.LocalAddr().(*net.UDPAddr).AddrPort()
}

func TestWhichNamesStayInside(t *testing.T) {
	const outside = "NotImplemented"
	// The first nameserver is passed over.
	r := newRig(nameserver(t, dns.RCodeRefused), nameserver(t, dns.RCodeNotImplemented))
	db, pod := r.ask(t, "db.shop.", dns.TypeA), r.ask(t, "db-0.db.shop.", dns.TypeA)
	v4, v6 := netip.MustParseAddr(db).As4(), netip.MustParseAddr(r.ask(t, "db.shop.", dns.TypeAAAA)).As16()
	var nibbles string
	for _, b := range v6 {
		nibbles = fmt.Sprintf("%x.%x.", b&15, b>>4) + nibbles
	}
	if db == pod {
		t.Errorf("a Service and its pod are both %s", db)
	}
	for _, c := range []struct {
		name string
		kind dns.Type
		want string
	}{
		{"db.", dns.TypeA, db},
		{"DB.Shop.svc.", dns.TypeA, db},
		{"db.shop.svc.cluster.local.", dns.TypeA, db},
		{"db.meshcon.internal.", dns.TypeA, db},
		{"db.shop.", dns.TypeMX, "Success"},
		{fmt.Sprintf("%d.%d.%d.%d.in-addr.arpa.", v4[3], v4[2], v4[1], v4[0]), dns.TypePTR, "db.shop.svc.cluster.local."},
		{nibbles + "ip6.arpa.", dns.TypePTR, "db.shop.svc.cluster.local."},

		{"other.shop.", dns.TypeA, "NameError"},
		{"other.", dns.TypeTXT, "NameError"},
		{"example.dev.", dns.TypeA, "NameError"},
		{"db.pay.svc.cluster.local.", dns.TypeA, "NameError"},
		{"_pg._tcp.db.shop.svc.cluster.local.", dns.TypeSRV, "NameError"},
		{"db.shop.meshcon.internal.", dns.TypeA, "NameError"},
		{"github.com.meshcon.internal.", dns.TypeA, "NameError"},
		{"intranet.meshcon.internal.", dns.TypeA, "NameError"},
		{"1.0.18.198.in-addr.arpa.", dns.TypePTR, "NameError"},

		{"github.com.", dns.TypeA, outside},
		{"db.pay.", dns.TypeA, outside},
		{"docs.example.dev.", dns.TypeA, outside},
		{"a.b.example.dev.", dns.TypeA, outside},
		{"intranet.", dns.TypeA, outside},
		{"com.", dns.TypeNS, outside},
		{".", dns.TypeSOA, outside},
		{"1.2.0.192.in-addr.arpa.", dns.TypePTR, outside},
	} {
		if got := r.ask(t, c.name, c.kind); got != c.want {
			t.Errorf("%s %s: got %s, want %s", c.name, c.kind, got, c.want)
		}
	}
}

func TestANameIsCachedBrieflyAndOutlastsAnOutageButNotARefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		db := r.ask(t, "db.shop.", dns.TypeA)
		want := func(name, want string, lookups int) {
			t.Helper()
			if got := r.ask(t, name, dns.TypeA); got != want || r.lookups != lookups {
				t.Errorf("%s is %s after %d lookups, want %s after %d", name, got, r.lookups, want, lookups)
			}
		}
		want("db.", db, 1)

		time.Sleep(ttl)
		outage := func(context.Context) error { return errors.New("no tunnel") }
		r.answer = outage
		want("db.shop.", db, 2)
		want("api.dev.", "ServerFailure", 3)

		r.answer = func(context.Context) error { return refusal.New(refusal.Forbidden, "no more") }
		want("db.shop.", "NameError", 4)
		r.answer = outage
		want("db.shop.", "ServerFailure", 5)
		r.answer = nil
		want("db.shop.", db, 6)
	})
}

func TestAFloodOfNamesIsBoundedAndLeavesOtherQueriesAlone(t *testing.T) {
	r := newRig(nameserver(t, dns.RCodeNameError))
	r.answer = func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}
	ctx, cancel := context.WithCancel(t.Context())
	for i := range 1000 {
		r.send(ctx, question(fmt.Sprintf("n%d.shop.", i), dns.TypeA), func([]byte) {})
	}
	if got := r.ask(t, "example.com.", dns.TypeA); got != "NameError" {
		t.Errorf("an outside name got %s", got)
	}
	cancel()
	r.Wait()
	if r.lookups != maxPending || r.results[Dropped] != 1000-maxPending {
		t.Errorf("%d lookups, and the results %v", r.lookups, r.results)
	}
}

func TestResolvConf(t *testing.T) {
	for _, c := range []struct{ text, servers, through string }{
		{"", "[127.0.0.1:53]", "search meshcon.internal\n"},
		{
			"# nameserver 192.0.2.9\r\nnameserver\t192.0.2.1 # ours\r\nnameserver fe80::1%eth0\nnameserver x\ndomain old\nsearch a.example b.example\noptions  ndots:2",
			"[192.0.2.1:53 [fe80::1%eth0]:53]", "search meshcon.internal a.example b.example\noptions ndots:2\n",
		},
		{"nameserver 127.0.0.53\nsearch . meshcon.internal\n", "[127.0.0.53:53]", "search meshcon.internal\n"},
	} {
		conf := Conf{Path: filepath.Join(t.TempDir(), "resolv.conf")}
		if err := os.WriteFile(conf.Path, []byte(c.text), 0o600); err != nil {
			t.Fatal(err)
		}
		servers, through := fmt.Sprint(conf.Nameservers()), conf.Through(netip.MustParseAddr("198.18.0.2"))
		if servers != c.servers || through != "nameserver 198.18.0.2\n"+c.through {
			t.Errorf("%q gives %s and %q", c.text, servers, through)
		}
	}
}

func FuzzQuery(f *testing.F) {
	for _, name := range []string{"db.shop.", "example.com.", "5.0.18.198.in-addr.arpa.", "a.ip6.arpa.", "db.meshcon.internal."} {
		f.Add(question(name, dns.TypeA))
		f.Add(question(name, dns.TypePTR)[:15])
	}
	f.Add([]byte("\x00\x07\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\xc0\x0c\x00\x01\x00\x01")) // a name that points at itself
	f.Fuzz(func(t *testing.T, message []byte) {
		r := newRig() // it has no nameserver, so nothing is sent anywhere
		r.send(t.Context(), message, func(reply []byte) {
			var m dns.Message
			if err := m.Unpack(reply); err != nil || !m.Response || string(reply[:2]) != string(message[:2]) || message[2]&0x80 != 0 {
				t.Errorf("the reply is %x: %v", reply, err)
			}
		})
		if r.Wait(); len(r.results) != 1 {
			t.Errorf("the query was counted as %v", r.results)
		}
	})
}
