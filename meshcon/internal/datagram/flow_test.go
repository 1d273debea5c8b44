package datagram

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/meshcon/meshcon/pkg/relay"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A rig is a Mux with no socket, whose flows the test takes.
type rig struct {
	Mux
	started chan *Flow
	drops   map[Drop]int
}

func newRig() *rig {
	r := &rig{started: make(chan *Flow, 4*MaxFlows), drops: map[Drop]int{}}
	r.Table = NewTable(func(why Drop) { r.drops[why]++ })
	r.Handle = func(f *Flow) { r.started <- f }
	r.Send = func(Key, []byte) error { return nil }
	return r
}

func sender(n int) Key { return Key{Remote: netip.AddrPortFrom(netip.IPv6Loopback(), uint16(n))} }

func TestAFlowEndsWhenItHasBeenIdleBothWays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := newRig(), time.Now()
		r.Receive(sender(1), []byte("a"))
		f := <-r.started
		time.Sleep(time.Minute)
		r.Receive(sender(1), nil)
		time.Sleep(90 * time.Second)
		must(f.Write(AppendCapsule(nil, nil)))
		got, err := io.ReadAll(f)
		if string(got) != "\x00\x02\x00a\x00\x01\x00" || err != nil || time.Since(began) != 150*time.Second+IdleTimeout {
			t.Errorf("read %q, %v, after %v", got, err, time.Since(began))
		}

		r.Receive(sender(1), nil)
		next := <-r.started
		_ = f.Close()
		r.Table.Drain(time.Second)
		r.Receive(sender(1), nil)
		began = time.Now()
		if got := must(io.ReadAll(next)); len(got) != 6 || time.Since(began) != time.Second {
			t.Errorf("in a drain, the sender's next flow gave %q and ended after %v", got, time.Since(began))
		}
	})
}

func TestAFloodOfFlowsIsBoundedAndIdleOnesMakeRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		flood := func(first int) int {
			for n := range MaxFlows + 10 {
				r.Receive(sender(first+n), nil)
			}
			synctest.Wait()
			return len(r.started)
		}
		if n := flood(0); n != MaxFlows || r.drops[DropFlowLimit] != 10 {
			t.Errorf("%d flows, dropped %v", n, r.drops)
		}
		time.Sleep(evictAfter)
		r.Receive(sender(0), nil)
		if n := flood(10_000); n != 2*MaxFlows-1 || r.flows[sender(0)].place == nil {
			t.Errorf("%d flows: all but the one in use should have made room", n)
		}
		time.Sleep(evictAfter)
		if n := flood(20_000); n != 2*MaxFlows {
			t.Errorf("%d flows are held, though none was closed", n)
		}
		for len(r.started) > 0 {
			_ = (<-r.started).Close()
		}
		if r.Table.held != 0 || r.Table.queued != 0 || len(r.flows) != 0 {
			t.Errorf("left over: %d flows, %d bytes, %d keys", r.Table.held, r.Table.queued, len(r.flows))
		}
	})
}

func TestWhatIsNotReadIsDroppedPastTheBounds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, payload := newRig(), make([]byte, MaxSize)
		for range 20 {
			r.Receive(sender(0), payload)
		}
		if kept := maxFlowQueue / MaxSize; r.drops[DropQueueFull] != 20-kept {
			t.Errorf("dropped %v", r.drops)
		}
		for n := range 1000 {
			r.Receive(sender(n), payload)
		}
		if queued := r.Table.queued; queued > maxTableQueue || queued < maxTableQueue-readSize {
			t.Errorf("%d bytes are queued", queued)
		}
	})
}

func TestARefusedSenderIsTriedOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, refusals := newRig(), 0
		r.Handle, r.Refused = (*Flow).Reset, func(Key) { refusals++ }
		for range 100 {
			r.Receive(sender(1), nil)
			time.Sleep(30 * time.Millisecond)
			synctest.Wait()
		}
		if refusals != 3 || r.drops[DropRefused] != 97 {
			t.Errorf("%d refusals, dropped %v", refusals, r.drops)
		}
	})
}

func TestDatagramsCrossARelayAndReturnFromTheAddressThatWasAsked(t *testing.T) {
	var wg sync.WaitGroup
	defer wg.Wait()
	table := NewTable(func(why Drop) { t.Errorf("dropped: %s", why) })
	echo := must(table.Listen(t.Context(), "[::1]:0"))
	defer echo.Close()
	wg.Go(func() {
		echo.Serve(func(f *Flow) {
			defer f.Close()
			_, _ = io.Copy(f, f)
		})
	})
	front := must(table.Listen(t.Context(), ":0"))
	defer front.Close()
	wg.Go(func() {
		front.Serve(func(f *Flow) {
			relay.Join(t.Context(), f, must(table.Dial(t.Context(), net.Dialer{}, "test", echo.Addr().String())), nil)
		})
	})

	// A connected client takes replies from no other address.
	for _, host := range []string{"127.0.0.1", "::1", "127.0.0.2"} {
		to := netip.AddrPortFrom(netip.MustParseAddr(host), front.addr.Port())
		client := must(net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to)))
		_, _ = client.SetDeadline(time.Now().Add(time.Minute)), client.SetWriteBuffer(socketBuffer)
		for _, size := range []int{0, 1, 1500, MaxSize} {
			sent, got := bytes.Repeat([]byte{byte(size)}, size), make([]byte, readSize)
			must(client.Write(sent))
			if n, err := client.Read(got); err != nil || !bytes.Equal(got[:n], sent) {
				t.Errorf("to %s: %d bytes came back as %d, %v", to, size, n, err)
			}
		}
		_ = client.Close()
	}
	if time.Since(front.LastHeard()) > time.Minute {
		t.Errorf("last heard at %v", front.LastHeard())
	}
}

func TestAFlowToAClosedPortFails(t *testing.T) {
	table := NewTable(func(Drop) {})
	gone := must(table.Listen(t.Context(), "127.0.0.1:0"))
	_ = gone.Close()
	f := must(table.Dial(t.Context(), net.Dialer{}, "test", gone.Addr().String()))
	defer f.Close()
	_ = f.SetDeadline(time.Now().Add(time.Minute))
	must(f.Write(AppendCapsule(nil, nil)))
	if _, err := io.ReadAll(f); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("got %v", err)
	}
}

func TestOneSendersFloodLeavesRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		defer r.Close()
		for n := range MaxFlows + 10 {
			r.Receive(sender(n), nil)
		}
		for n := range fewFlows + 1 {
			r.Receive(Key{Remote: netip.AddrPortFrom(netip.MustParseAddr("10.0.0.1"), uint16(n))}, nil)
		}
		synctest.Wait()
		if len(r.started) != MaxFlows+fewFlows || r.drops[DropFlowLimit] != 10+1 {
			t.Errorf("%d flows started, and these datagrams were dropped: %v", len(r.started), r.drops)
		}
	})
}
