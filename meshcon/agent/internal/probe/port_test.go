package probe

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"
)

// A farApp is an app whose listener the kernel does not show.
type farApp struct {
	down   bool
	probes int
}

func (a *farApp) dial() (net.Conn, error) {
	if a.down {
		return nil, errors.New("refused")
	}
	conn, _ := net.Pipe()
	return conn, nil
}

func (a *farApp) port() *Port {
	return &Port{listed: func(netip.AddrPort) bool { return false }, connect: func(context.Context, string, string) (net.Conn, error) {
		a.probes++
		return a.dial()
	}}
}

func TestAFarAppIsProbedSeldomAndNotAtAllWhileCallsSucceed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var app farApp
		port := app.port()
		// watch checks each second until the first failure, and counts the probes.
		watch := func(limit time.Duration, each func()) (passed time.Duration, probes int) {
			before := app.probes
			for ; passed < limit && port.Check(t.Context()) == nil; passed += interval {
				time.Sleep(interval)
				each()
			}
			return passed, app.probes - before
		}
		idle, call := func() {}, func() { port.Dialled(app.dial()) }

		if _, probes := watch(90*time.Second, idle); probes > 12 {
			t.Errorf("%d probes while it started", probes)
		}
		if _, probes := watch(10*time.Minute, idle); probes != 20 {
			t.Errorf("%d probes in 10 idle minutes", probes)
		}
		call()
		if _, probes := watch(10*time.Minute, call); probes != 0 {
			t.Errorf("%d probes beside calls", probes)
		}
		app.down = true
		if passed, _ := watch(time.Hour, idle); passed != maxQuiet {
			t.Errorf("an idle app's end was seen after %v", passed)
		}

		app.down = false
		watch(10*time.Minute, call)
		app.down = true
		if passed, _ := watch(time.Hour, call); passed != interval {
			t.Errorf("a failed call was followed up after %v", passed)
		}
	})
}
