package ports

import (
	"io"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/network"
	"github.com/meshcon/meshcon/meshcon/internal/datagram"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var loopback = network.Hosts{netip.MustParseAddr("127.0.0.1")}

func owner(name string) Owner {
	return Owner{Workload: discovery.Key{Namespace: "shop", Name: name}, Port: tunnel.Port{Name: "http"}}
}

func keepNone(uint16) bool { return false }

// newTable has a range of size ports, each of which answers with its owner's name.
func newTable(t *testing.T, size uint16) *Table {
	const first = 19400 // below the ephemeral range, and the gateway's default one
	table := New(Config{
		Range: discovery.PortRange{First: first, Last: first + size - 1}, Hosts: loopback, Log: slog.New(slog.DiscardHandler),
		Flows: func(discovery.Key) *datagram.Table { return datagram.NewTable(func(datagram.Drop) {}) },
		Handle: func(o Owner, conn net.Conn) {
			_, _ = io.WriteString(conn, o.Workload.Name)
			_ = conn.Close()
		},
	})
	t.Cleanup(table.Close)
	return table
}

func open(t *testing.T, table *Table, name string) uint16 {
	t.Helper()
	number, err := table.Open(owner(name))
	if err != nil {
		t.Fatal(err)
	}
	return number
}

func answer(number uint16) string {
	conn, err := net.Dial("tcp", loopback.Addrs(number)[0])
	if err != nil {
		return ""
	}
	defer conn.Close()
	name, _ := io.ReadAll(conn)
	return string(name)
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func TestAWorkloadGetsTheSamePortAfterARestart(t *testing.T) {
	table := newTable(t, 100)
	number := open(t, table, "a")
	table.Close()
	if again := open(t, newTable(t, 100), "a"); again != number {
		t.Errorf("got %d, and before it %d", again, number)
	}
}

func TestAPortThatAnotherProgramHoldsIsPassedOver(t *testing.T) {
	taken := open(t, newTable(t, 2), "other")
	table := newTable(t, 2)
	if number := open(t, table, "other"); number == taken {
		t.Errorf("got the port that is taken")
	}
	if _, err := table.Open(owner("b")); err == nil || !strings.Contains(err.Error(), "widen --workload-ports") {
		t.Errorf("with the range used up, got %v", err)
	}
}

func TestAWithdrawnPortLingersAndThenRests(t *testing.T) {
	table := newTable(t, 1)
	number := open(t, table, "a")
	table.Release(owner("a").Workload, keepNone)
	if got := answer(number); got != "a" {
		t.Errorf("a straggler reached %q", got)
	}

	open(t, table, "a")
	table.linger = time.Millisecond
	table.Release(owner("a").Workload, keepNone)
	eventually(t, "the port closes", func() bool { return answer(number) == "" })
	if _, err := table.Open(owner("b")); err == nil {
		t.Fatal("a resting port went to another workload")
	}
	if open(t, table, "a"); answer(number) != "a" {
		t.Error("its owner did not get it back")
	}

	table.rest = time.Millisecond
	table.Release(owner("a").Workload, keepNone)
	eventually(t, "the rest ends", func() bool { return table.Used() == 0 })
	if got := answer(open(t, table, "b")); got != "b" {
		t.Errorf("after the rest, the port leads to %q", got)
	}
}

func TestAnEarlierProcessesPortGoesOnlyToItsOwner(t *testing.T) {
	table := newTable(t, 1)
	if table.Reserve(owner("a"), 1) || !table.Reserve(owner("a"), table.cfg.Range.First) {
		t.Fatal("Reserve mistakes the range")
	}
	if _, err := table.Open(owner("b")); err == nil {
		t.Error("the reserved port went to another workload")
	}
	open(t, table, "a")
}
