package roster

import (
	"cmp"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// Reach is the ports of a workload that this replica can serve, and so should publish.
type Reach struct {
	// Ports are the served ports, sorted. With none, there is nothing to publish.
	Ports []tunnel.Port
	// Terminating means that only draining instances serve them.
	Terminating bool
}

func (r Reach) equal(other Reach) bool {
	return r.Terminating == other.Terminating && slices.Equal(r.Ports, other.Ports)
}

// A View is one workload's part of the roster at one moment. It never changes.
type View struct {
	Reach Reach
	// Members are all the live ways, oldest first.
	Members []Member
	// Instances has one way of each instance that can carry inbound traffic: the one whose reported state counts for the instance.
	Instances []Member

	all        []Member // with the lost ones
	ready      []*Way
	lastResort []*Way
	turn       *atomic.Uint32 // shared with later views, so that a change does not restart the round
}

func newView(all []Member, urlOnly bool, turn *atomic.Uint32) *View {
	v := &View{all: all, turn: turn}
	// An instance is judged by its newest tunnel, since an agent redials only when it doubts an older one.
	// But an agent also says Draining on a tunnel that it merely retires, so one that does not is preferred.
	chosen := map[string]Member{}
	for _, m := range all {
		if m.lost {
			continue
		}
		v.Members = append(v.Members, m)
		if older, ok := chosen[m.Instance]; m.URL == urlOnly && (!ok || !m.State.Draining || older.State.Draining) {
			chosen[m.Instance] = m
		}
	}

	var ready, draining []tunnel.Port
	for _, m := range slices.Backward(all) {
		best, live := chosen[m.Instance]
		switch {
		case m.URL != urlOnly:
		case m.lost:
			if m.Ready() && (!live || best.State.Draining) {
				ready = append(ready, m.Ports...)
			}
		case m.Way != best.Way:
			if m.State.Ready {
				v.lastResort = append(v.lastResort, m.Way)
			}
		default:
			v.Instances = append(v.Instances, m)
			if m.Ready() {
				v.ready, ready = append(v.ready, m.Way), append(ready, m.Ports...)
			} else if m.State.Ready {
				v.lastResort, draining = append(v.lastResort, m.Way), append(draining, m.Ports...)
			}
		}
	}
	if v.Reach.Ports = ready; len(ready) == 0 {
		v.Reach = Reach{Ports: draining, Terminating: len(draining) > 0}
	}
	slices.SortFunc(v.Reach.Ports, func(a, b tunnel.Port) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Protocol, b.Protocol))
	})
	v.Reach.Ports = slices.Clone(slices.Compact(v.Reach.Ports))
	return v
}

// IsReady reports whether a way is among those that new connections prefer.
func (v *View) IsReady(w *Way) bool { return slices.Contains(v.ready, w) }

// HasReady reports whether any such way serves a port.
func (v *View) HasReady(port tunnel.Port) bool {
	return slices.ContainsFunc(v.ready, func(w *Way) bool { return w.serves(port) })
}

// Ready yields the ways to a port that are fit for a new connection. Each call
// starts one further along, which spreads the connections.
func (v *View) Ready(port tunnel.Port) iter.Seq[*Way] {
	return func(yield func(*Way) bool) {
		fit := func(w *Way) bool { return w.serves(port) && !w.Overdue() }
		n := uint32(len(v.ready))
		// An unfit way gives up its turn, or its neighbour would get a double share.
		var start uint32
		for range n {
			if start = v.turn.Add(1) % n; fit(v.ready[start]) {
				break
			}
		}
		for i := range n {
			if w := v.ready[(start+i)%n]; fit(w) && !yield(w) {
				return
			}
		}
	}
}

// LastResort yields the other ways that might still serve a port: those that
// are draining or superseded, and then those that are overdue.
func (v *View) LastResort(port tunnel.Port) iter.Seq[*Way] {
	return func(yield func(*Way) bool) {
		for _, w := range v.lastResort {
			if w.serves(port) && !w.Overdue() && !yield(w) {
				return
			}
		}
		for _, ways := range [][]*Way{v.ready, v.lastResort} {
			for _, w := range ways {
				if w.serves(port) && w.Overdue() && !yield(w) {
					return
				}
			}
		}
	}
}
