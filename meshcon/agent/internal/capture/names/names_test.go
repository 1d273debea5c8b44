package names

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

var small = Ranges{V4: netip.MustParsePrefix("100.80.3.0/24"), V6: netip.MustParsePrefix("fd00::/64")}

// room is how many names fit in small.
const room = 252

func TestRangesStayOutOfWhatIsInUse(t *testing.T) {
	for _, c := range []struct{ asked, used, want string }{
		{"", "", "198.18.0.0/18 fd6d:6573:6863::/114"},
		{"", "198.18.0.1/32 198.18.64.0/24 fd6d:6573:6863::1/128", "198.18.128.0/18 fd6d:6573:6863::4000/114"},
		{"", "198.18.0.0/16", "198.19.0.0/18 fd6d:6573:6863::/114"},
		{"", "198.18.0.0/15", "clashes with 198.18.0.0/15: give --capture-range"},
		{"100.80.0.0/16", "198.18.0.0/15", "100.80.0.0/16 fd6d:6573:6863::/114"},
		{"fd00::/64", "", "198.18.0.0/18 fd00::/64"},
		{"100.80.0.0/16", "100.64.0.0/10", "--capture-range 100.80.0.0/16 clashes with 100.64.0.0/10"},
	} {
		var used []Use
		for text := range strings.FieldsSeq(c.used) {
			used = append(used, Use{netip.MustParsePrefix(text), text})
		}
		asked, _ := netip.ParsePrefix(c.asked)
		r, err := Choose(asked, used)
		if got := fmt.Sprint(r.V4, r.V6); err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("asked for %q beside %q: got %s, %v, want %s", c.asked, c.used, got, err, c.want)
		}
	}
}

// fill gives out every address, and checks that each leads back to its name.
func fill(t *testing.T, b *Book) map[netip.Addr]string {
	t.Helper()
	given := map[netip.Addr]string{}
	for i := range room {
		name := fmt.Sprintf("s%d.shop", i)
		addrs, err := b.Confirm(name)
		if err != nil || len(addrs) != 2 {
			t.Fatalf("%s got %v, %v", name, addrs, err)
		}
		for _, addr := range addrs {
			if given[addr] != "" || !small.Contains(addr) || addr == small.Resolver() || addr == Machine(small.V4) {
				t.Fatalf("%s got %s", name, addr)
			}
			given[addr] = name
		}
	}
	wantNames(t, b, given)
	return given
}

func wantNames(t *testing.T, b *Book, want map[netip.Addr]string) {
	t.Helper()
	for addr, name := range want {
		if got, _ := b.Name(addr); got != name {
			t.Fatalf("%s is %q, want %q", addr, got, name)
		}
	}
}

func TestAnAddressPassesOnOnlyAfterADayWithoutUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBook(small)
		given := fill(t, b)
		idle, _ := b.Confirmed("s7.shop")
		b.Deny("s7.shop")
		time.Sleep(reuseAfter - time.Second)
		if addrs, err := b.Confirm("new.shop"); !errors.Is(err, ErrFull) {
			t.Fatalf("a full book gave %v, %v", addrs, err)
		}

		delete(given, idle[0])
		delete(given, idle[1])
		wantNames(t, b, given) // as calls to them would
		time.Sleep(2 * time.Second)
		if addrs, err := b.Confirm("new.shop"); err != nil || addrs[0] != idle[0] {
			t.Fatalf("got %v, %v, want the idle %v", addrs, err, idle)
		}
		wantNames(t, b, given)
		wantNames(t, b, map[netip.Addr]string{idle[1]: "new.shop", netip.MustParseAddr("fd00::1:5"): "", netip.MustParseAddr("10.0.0.5"): ""})
	})
}

func TestAddressesKeepTheirNamesAcrossARestart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "names")
	start := func() *Book {
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { file.Close() })
		b := NewBook(small)
		if err := b.Keep(file); err != nil {
			t.Fatal(err)
		}
		return b
	}
	if err := os.WriteFile(path, []byte(strings.Repeat("not a name\n", 10000)), 0o600); err != nil {
		t.Fatal(err)
	}
	given := fill(t, start())

	b := start()
	if addrs, _ := b.Confirmed("s1.shop"); addrs != nil {
		t.Errorf("a stored name resolves to %v before a gateway has confirmed it", addrs)
	}
	if addrs, err := b.Confirm("new.shop"); !errors.Is(err, ErrFull) {
		t.Errorf("a new name got %v, %v, which a cache may hold for another", addrs, err)
	}
	wantNames(t, b, given)
}
