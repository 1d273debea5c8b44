package soak

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

var balancerDown = &kind{name: "its balancer is down", subject: anInstance, begin: func(w *world, n int) func() { return stop(w.instances[n].hop) }}

// cuts are the faults of an instance's path, which every open connection must survive.
var cuts = []*kind{
	{name: "its path stalls", subject: anInstance, begin: func(w *world, n int) func() { return w.instances[n].vm.Partition() }},
	balancerDown,
	{name: "its address changes", subject: anInstance, begin: func(w *world, n int) func() {
		w.instances[n].vm.Readdress()
		return func() {}
	}},
	{name: "packets to it are lost", subject: anInstance, begin: func(w *world, n int) func() { return w.dropAt(n, "iifname eth0") }},
}

// dealCuts gives each instance two cuts, of kinds that go round. The stalls are long enough
// for the agent to redial, and some for the tunnel to be closed.
func (w *world) dealCuts(r *rand.Rand) (faults []fault) {
	const (
		second    = 28 * time.Second // when the first has healed
		shortHold = 5 * time.Second  // for a balancer to be down
	)
	first := r.IntN(len(cuts))
	for i := range w.instances {
		long, short := cuts[(first+i)%len(cuts)], cuts[(first+i+1)%len(cuts)]
		length := 8*time.Second + time.Duration(r.Int64N(int64(10*time.Second))).Round(10*time.Millisecond)
		if long == balancerDown {
			length = shortHold
		}
		faults = append(faults, fault{long, i, time.Second, time.Second + length}, fault{short, i, second, second + shortHold})
	}
	return faults
}

// echoRequest takes the place of a request on a connection whose bytes the app sends back.
const echoRequest = "echo\n"

// keepOpen opens a few connections on every route, and keeps bytes going both ways on each.
// What it returns ends them, and reports those that did not survive.
func (l *ledger) keepOpen(routes []route) (finish func()) {
	const perRoute = 3 // so that both replicas are likely to have one
	var finished atomic.Bool
	var wg sync.WaitGroup
	for _, via := range routes {
		for range perRoute {
			conn := via.from.Connect(via.addr())
			_, err := io.WriteString(conn, echoRequest)
			if err = errors.Join(err, l.echo(conn)); err != nil {
				l.violate("a connection %s did not open: %v", via, err)
				continue
			}
			wg.Go(func() {
				defer conn.Close()
				for last := false; !last; time.Sleep(callInterval) {
					last = finished.Load()
					if err := l.echo(conn); err != nil {
						l.violate("a connection %s did not survive the cuts: %v", via, err)
						return
					}
				}
			})
		}
	}
	return func() { finished.Store(true); wg.Wait() }
}

func (l *ledger) echo(conn net.Conn) error {
	sent := payload(l.ids.Add(1), 1+rand.IntN(16<<10))
	got := make([]byte, len(sent))
	conn.SetDeadline(time.Now().Add(callTimeout))
	if _, err := conn.Write(sent); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, got); err != nil {
		return err
	}
	if !bytes.Equal(got, sent) {
		return fmt.Errorf("%d bytes came back changed", len(sent))
	}
	return nil
}
