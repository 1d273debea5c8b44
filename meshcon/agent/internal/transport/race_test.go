package transport

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestANameWorksThroughEitherFamilyAtOnce(t *testing.T) {
	ips := []string{"2001:db8::1", "2001:db8::2", "2001:db8::3", "192.0.2.1", "192.0.2.2"}
	for _, silent := range []string{"[", "192."} {
		synctest.Test(t, func(t *testing.T) {
			reached := map[string]bool{}
			for range 200 {
				start := time.Now()
				conn, err := dialAny(t.Context(), func(ctx context.Context, addr string) (net.Conn, error) {
					if strings.HasPrefix(addr, silent) {
						<-ctx.Done()
						return nil, ctx.Err()
					}
					reached[addr] = true
					return new(net.TCPConn), nil
				}, ips, "1")
				if conn == nil || time.Since(start) > addressHeadStart {
					t.Fatalf("got %v after %v", err, time.Since(start))
				}
			}
			if len(reached) < 2 {
				t.Errorf("every dial went to %v", reached)
			}
		})
	}
}

func TestWhenEveryAddressFailsTheErrorIsAlwaysTheSame(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		for range 20 {
			refuse := func(_ context.Context, addr string) (net.Conn, error) { return nil, errors.New(addr) }
			_, err := dialAny(t.Context(), refuse, []string{"192.0.2.1", "192.0.2.2", "2001:db8::1"}, "1")
			expect(t, err, "192.0.2.1:1", false)
		}
		if time.Since(start) > 0 {
			t.Error("a refusal did not start the next attempt at once")
		}
	})
}

func TestTheLoserOfARaceIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loser, peer := net.Pipe()
		winner := new(net.TCPConn)
		conn, _ := race(t.Context(), time.Second,
			func(context.Context) (net.Conn, error) { time.Sleep(2 * time.Second); return loser, nil },
			func(context.Context) (net.Conn, error) { return winner, nil })
		if _, err := peer.Read(make([]byte, 1)); conn != winner || !errors.Is(err, io.EOF) {
			t.Errorf("got %v, and the loser's peer %v", conn, err)
		}
	})
}
