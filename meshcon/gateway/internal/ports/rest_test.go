package ports

import (
	"encoding/hex"
	"net"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

func TestAUDPPortPassesOnOnlyAfterItHasBeenSilent(t *testing.T) {
	const rest = 1500 * time.Millisecond // a port notes a datagram's time once a second
	stats := owner("stats")
	stats.Port.Protocol = tunnel.UDP
	table := newTable(t, 1)
	number, err := table.Open(stats)
	if err != nil {
		t.Fatal(err)
	}
	sender, err := net.Dial("udp", loopback.Addrs(number)[0])
	if err != nil {
		t.Fatal(err)
	}
	defer sender.Close()
	keptWhileSending := func(when string) {
		for end := time.Now().Add(rest * 4 / 3); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
			_, _ = sender.Write(nil) // it fails if one came between two sockets
			if table.Used() == 0 {
				t.Fatalf("%s, the port was freed while it had a sender", when)
			}
		}
	}

	table.linger, table.rest = 0, rest
	table.Release(stats.Workload, keepNone)
	keptWhileSending("once withdrawn")
	if again, err := table.Open(stats); again != number || err != nil {
		t.Fatalf("its owner got %d, %v", again, err)
	}

	records, _ := table.records()
	table.Close()
	table = newTable(t, 1)
	table.rest = rest
	table.restore(records)
	keptWhileSending("after a restart")
	eventually(t, "the silent port is freed", func() bool { return table.Used() == 0 })
}

// A replica that is upgraded in place must give each port back to the same workload.
func TestTheMarkOfATCPPortIsAsItWasStored(t *testing.T) {
	var table Table
	if got := table.markOf(owner("hello")); hex.EncodeToString(got[:]) != "91af777ae2eb" {
		t.Errorf("got %x", got)
	}
}
