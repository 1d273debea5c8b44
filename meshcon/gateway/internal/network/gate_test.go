package network

import (
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func from(addr string) netip.AddrPort { return netip.AddrPortFrom(netip.MustParseAddr(addr), 1) }

func TestAFullGateMakesRoomAtTheHeaviestSource(t *testing.T) {
	var g Gate
	honest, _ := g.Enter(nil, from("192.0.2.1"))
	// One machine, using many addresses of its /64.
	flooder := netip.MustParseAddr("2001:db8::")
	for range 3 * MaxPending {
		flooder = flooder.Next()
		if _, out := g.Enter(nil, netip.AddrPortFrom(flooder, 1)); out == honest {
			t.Fatal("the flood pushed out another source")
		}
	}
	p, out := g.Enter(nil, from("192.0.2.2"))
	if p == nil || out == nil || !out.Source.Addr().Is6() {
		t.Errorf("a newcomer got pass %v and pushed out %v, want a pass at the flood's cost", p, out)
	}
	if g.Size() != MaxPending {
		t.Errorf("the gate holds %d, want %d", g.Size(), MaxPending)
	}
}

func TestACrowdBehindOneAddressKeepsItsHandshakesUntilTheyAreOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g Gate
		nat := from("192.0.2.1")
		oldest, _ := g.Enter(nil, nat)
		for range MaxPending - 1 {
			g.Enter(nil, nat)
		}
		if p, _ := g.Enter(nil, nat); p != nil {
			t.Error("a newcomer ended a handshake that had only just begun")
		}
		time.Sleep(minPendingAge)
		if p, out := g.Enter(nil, nat); p == nil || out != oldest {
			t.Error("a newcomer did not replace the oldest handshake")
		}
		g.Leave(oldest) // its own goroutine does this too
		if g.Size() != MaxPending {
			t.Errorf("the gate holds %d, want %d", g.Size(), MaxPending)
		}
	})
}

func TestOtherWorkOvertakesACrowdOfKeyExchanges(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		var g Gate
		var started atomic.Int32
		var crowd sync.WaitGroup
		begin := make(chan struct{})
		for range MaxPending {
			p, _ := g.Enter(nil, from("192.0.2.1"))
			crowd.Go(func() {
				<-begin
				if g.AwaitTurn(p) {
					started.Add(1)
				}
			})
		}
		synctest.Wait()
		close(begin)
		// These are the steps of an earlier handshake, each of which goes to the end of Go's queue.
		for range 4 {
			runtime.Gosched()
		}
		if n := started.Load(); n > MaxPending/4 {
			t.Errorf("%d key exchanges came before four steps of other work", n)
		}
		crowd.Wait()
		if n := started.Load(); n != MaxPending {
			t.Errorf("%d of %d had their turn", n, MaxPending)
		}
	})
}

func TestTheWaitForATurnEndsWithThePassOrInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g Gate
		evicted, _ := g.Enter(nil, from("192.0.2.1"))
		patient, _ := g.Enter(nil, from("192.0.2.2"))
		for range maxStarting {
			g.starting <- struct{}{}
		}
		time.AfterFunc(time.Second, func() { g.Leave(evicted) })
		for _, c := range []struct {
			pass *Pass
			want time.Duration
		}{{evicted, time.Second}, {patient, maxTurnWait}} {
			if got := g.AwaitTurn(c.pass); got || time.Since(c.pass.Since) != c.want {
				t.Errorf("got %v after %v, want false after %v", got, time.Since(c.pass.Since), c.want)
			}
		}
		<-g.starting
		if !g.AwaitTurn(patient) {
			t.Error("a late hello was refused, though nobody waited")
		}
	})
}
