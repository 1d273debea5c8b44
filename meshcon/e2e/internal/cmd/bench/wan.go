package main

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/load"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/wan"
)

// wan measures over a link with real congestion control. Each path has a link of its own, so that
// none waits behind what another left in a queue.
func (b *bench) wan() {
	// The window spans most of a cycle of CUBIC's on this link. In the warm-up, slow start ends and
	// the agent opens the tunnels that the load calls for.
	window := max(10*b.duration/time.Duration(b.shrink), 4*longLink)
	warmUp := window * 2 / 3
	over := func(link wan.Settings, conditions string, m measure) {
		if !b.measures.MatchString(m.figures[0].name) {
			return
		}
		paths := b.startOver(b.wanLink(link), b.eachBuild(b.tunnel(), b.haproxy())...)
		defer stop(paths)
		b.compare(fmt.Sprintf("Over %d Mbit/s and %v, %s", link.BitsPerSecond/1e6, link.RoundTrip, conditions), paths, window, m)
	}
	link := wan.Settings{BitsPerSecond: 100e6, RoundTrip: longLink, Queue: longLink}
	over(link, "with no loss", besideSteadyBulk(warmUp, atMost(1, haproxy)))
	link.Loss = 0.01
	over(link, "with 1% loss, where BBR may be chosen", steadyBulk("1 connection", 1, warmUp, atLeast(10, haproxy)))
	link.Locked = true
	over(link, "with 1% loss, and CUBIC locked", steadyBulk("8 connections", 8, warmUp, atLeast(0.8, haproxy)))
}

func (b *bench) wanLink(settings wan.Settings) link {
	return func(p *path, addr string) string {
		l, err := wan.Open(netip.MustParseAddrPort(addr), settings)
		b.Must(err)
		p.closeLink = l.Close
		return l.Addr.String()
	}
}

func steadyBulk(name string, conns int, warmUp time.Duration, targets ...target) measure {
	return measure{
		[]figure{{"Bulk, " + name + " down, MiB/s", targets}},
		func(p *path, d time.Duration) ([]float64, error) {
			rate, err := p.During(conns, warmUp, func() error {
				time.Sleep(d)
				return nil
			})
			return []float64{rate / mib}, err
		},
	}
}

func besideSteadyBulk(warmUp time.Duration, targets ...target) measure {
	return measure{
		[]figure{{"Median round trip beside bulk, ms", targets}, {name: "The slowest of them, ms"}, {name: "That bulk transfer, MiB/s"}},
		func(p *path, d time.Duration) ([]float64, error) {
			conns, err := p.Hold(1)
			if err != nil {
				return nil, err
			}
			defer conns.Close()
			var timings load.Timings
			rate, err := p.During(1, warmUp, func() (err error) {
				timings, err = conns.RoundTrips(d)
				return err
			})
			if err != nil {
				return nil, err
			}
			return []float64{milliseconds(timings.Quantile(0.5)), milliseconds(timings.Quantile(1)), rate / mib}, nil
		},
	}
}
