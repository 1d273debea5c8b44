package main

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/load"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30
)

// A measure drives a path for about d, and returns a value for each of its figures.
type measure struct {
	figures []figure
	take    func(p *path, d time.Duration) ([]float64, error)
}

// with adds a target for the first figure.
func (m measure) with(t target) measure {
	m.figures[0].targets = append(m.figures[0].targets, t)
	return m
}

// onLoopback returns a bench with more rounds. There the paths compete for the cores with the
// caller and the app, and a median of five is noise.
func (b *bench) onLoopback() *bench {
	patient := *b
	patient.rounds = b.loopbackRounds
	return &patient
}

func (b *bench) loopback() {
	paths := b.start(false, b.eachBuild(b.tunnel(), b.haproxy(), b.ssh(), b.direct(), b.forward(), b.webSocket())...)
	defer stop(paths)
	halfAsFast := atLeast(0.5, ours).of(overWebSocket)
	b.onLoopback().compare("On loopback", paths, b.duration,
		bulk("1 connection up", 1, load.Up, atLeast(1.2, haproxy), atMost(0.85, haproxy)).with(halfAsFast),
		bulk("1 connection down", 1, load.Down, atLeast(1.2, haproxy), atMost(0.85, haproxy)).with(halfAsFast),
		bulk("8 connections down", 8, load.Down, atLeast(1.1, haproxy), atMost(0.85, haproxy)),
		roundTrips(atLeast(1.3, haproxy), atLeast(1, openSSH)),
		connects(atLeast(10, haproxy)),
		besideBulk(atMost(1, haproxy)))
}

func (b *bench) link() {
	paths := b.start(true, b.eachBuild(b.tunnel(), b.haproxy(), b.ssh(), b.direct())...)
	defer stop(paths)
	title := fmt.Sprintf("Over a %v link", longLink)
	b.compare(title, paths, 3*b.duration, bulk("1 connection down", 1, load.Down, atLeast(0.8, haproxy), target{}), firstReply())
}

func (b *bench) sni() {
	name := "backend." + b.shop + ".svc.cluster.local"
	hello, err := load.ClientHello(name)
	b.Must(err)
	recipes := b.eachBuild(b.passthrough(), b.haproxySNI(name), b.direct())
	for i, r := range recipes {
		recipes[i].start = func(p *path, via func(string) string) {
			p.Preamble = hello
			r.start(p, via)
		}
	}
	paths := b.start(false, recipes...)
	defer stop(paths)
	b.onLoopback().compare("SNI passthrough", paths, b.duration,
		bulk("1 connection down", 1, load.Down, atLeast(1, haproxy), target{}), connects(atLeast(0.8, haproxy)))
}

// idle starts each path afresh for each round, since a process keeps memory that it has once had.
func (b *bench) idle() {
	n := 5000 / b.shrink
	memory := figure{name: fmt.Sprintf("KiB per idle connection, both ends, at %d", n), targets: []target{atMost(16, "")}}
	results := newTable("Idle connections")
	peers := []recipe{b.haproxy(), b.ssh()}
	for range min(b.rounds, 3) {
		for _, p := range b.start(false, b.eachBuild(b.tunnel(), peers...)...) {
			before := usageOf(p.ends...)
			conns, err := p.Hold(n)
			b.Must(err)
			time.Sleep(b.duration)
			results.add(memory, p.name, float64(usageOf(p.ends...).resident-before.resident)/kib/float64(n))
			conns.Close()
			p.stop()
		}
		peers = nil // they take a minute to open so many, and have no collector to make them vary
	}
	results.print()
}

// compare takes each measure of every path in turn, in a new order each time, so that a ratio is of
// two figures that were taken seconds apart.
func (b *bench) compare(title string, paths []*path, d time.Duration, measures ...measure) {
	results := newTable(title)
	for _, p := range paths {
		results.columns = append(results.columns, p.name)
	}
	order := slices.Clone(paths)
	for range b.rounds {
		for _, m := range measures {
			if !b.measures.MatchString(m.figures[0].name) {
				continue
			}
			rand.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
			for _, p := range order {
				values, err := m.take(p, d)
				if err != nil {
					b.Must(fmt.Errorf("%s, through %s: %w", m.figures[0].name, p.name, err))
				}
				for i, f := range m.figures {
					results.add(f, p.name, values[i])
				}
			}
		}
	}
	results.print()
}

// cost runs work, and returns the seconds that it took and the CPU seconds that p's ends spent.
func (p *path) cost(work func()) (elapsed, cpu float64) {
	before, began := usageOf(p.ends...), time.Now()
	work()
	return time.Since(began).Seconds(), (usageOf(p.ends...).cpu - before.cpu).Seconds()
}

func bulk(name string, conns int, dir load.Direction, speed, cpu target) measure {
	return measure{
		[]figure{{"Bulk, " + name + ", MiB/s", []target{speed}}, {"CPU seconds per GiB, " + name, []target{cpu}}},
		func(p *path, d time.Duration) (_ []float64, err error) {
			var moved int64
			elapsed, cpu := p.cost(func() { moved, err = p.Bulk(conns, dir, d) })
			return []float64{float64(moved) / mib / elapsed, cpu / (float64(moved) / gib)}, err
		},
	}
}

// rate returns operations a second, and CPU microseconds for each.
func (p *path) rate(work func() (load.Timings, error)) (_ []float64, err error) {
	var timings load.Timings
	elapsed, cpu := p.cost(func() { timings, err = work() })
	return []float64{float64(len(timings)) / elapsed, cpu * 1e6 / float64(len(timings))}, err
}

func roundTrips(targets ...target) measure {
	return measure{
		[]figure{{"Round trips a second, 64 connections", targets}, {name: "CPU µs per round trip"}},
		func(p *path, d time.Duration) ([]float64, error) {
			conns, err := p.Hold(64)
			if err != nil {
				return nil, err
			}
			defer conns.Close()
			return p.rate(func() (load.Timings, error) { return conns.RoundTrips(d) })
		},
	}
}

func connects(targets ...target) measure {
	return measure{
		[]figure{{"New connections a second", targets}, {name: "CPU µs per connection"}},
		func(p *path, d time.Duration) ([]float64, error) {
			return p.rate(func() (load.Timings, error) { return p.Connects(16, d) })
		},
	}
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func besideBulk(targets ...target) measure {
	return measure{
		[]figure{{"p99 round trip beside bulk, ms", targets}, {name: "Median round trip beside bulk, ms"}, {name: "That bulk transfer, MiB/s"}},
		func(p *path, d time.Duration) ([]float64, error) {
			conns, err := p.Hold(1)
			if err != nil {
				return nil, err
			}
			defer conns.Close()
			var moved int64
			ramp, began, done := d/10, time.Now(), make(chan error)
			go func() {
				var err error
				moved, err = p.Bulk(1, load.Down, d+2*ramp)
				done <- err
			}()
			time.Sleep(ramp)
			timings, err := conns.RoundTrips(d)
			if err = cmp.Or(err, <-done); err != nil {
				return nil, err
			}
			return []float64{milliseconds(timings.Quantile(0.99)), milliseconds(timings.Quantile(0.5)), float64(moved) / mib / time.Since(began).Seconds()}, nil
		},
	}
}

func firstReply() measure {
	return measure{
		[]figure{{"Connect and first reply, ms", []target{atMost(1.1*milliseconds(longLink), "")}}},
		func(p *path, d time.Duration) ([]float64, error) {
			timings, err := p.Connects(1, d/15)
			if err != nil {
				return nil, err
			}
			return []float64{milliseconds(timings.Quantile(0.5))}, nil
		},
	}
}
