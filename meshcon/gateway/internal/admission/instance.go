package admission

import (
	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// An instanceEntry is a session's second place in the roster, under its machine's instance workload.
type instanceEntry struct {
	key   discovery.Key // zero while it has none
	state tunnel.State
	left  bool // the session has ended
}

// instance returns the workload behind the Service of this session's machine, or nil. Only a key that was proved selects one.
func (t *session) instance() *discovery.Workload {
	if t.way.Machine == "" {
		return nil
	}
	return t.server.Mirror.InstanceOf(t.workload, t.way.Machine)
}

// updateInstance follows spec.instanceServices and what the agent last said. It needs stateMu.
func (t *session) updateInstance() {
	e, w := &t.instanceEntry, t.instance()
	if e.left || t.extra {
		return
	}
	if w == nil {
		if e.key.Name != "" {
			t.server.Roster.Remove(e.key, t.way)
		}
		*e = instanceEntry{}
		return
	}
	state := sanitized(plan.MachineState(w, t.said))
	if e.key.Name == "" {
		t.server.Roster.Add(w.Key, t.way, state)
	} else if state != e.state {
		t.server.Roster.SetState(w.Key, t.way, state)
	}
	e.key, e.state = w.Key, state
}

// leaveRoster takes the session out of each of its places.
func (t *session) leaveRoster(leave func(discovery.Key, *roster.Way)) {
	if !t.extra {
		leave(t.workload, t.way)
	}
	t.stateMu.Lock()
	defer t.stateMu.Unlock()
	if t.instanceEntry.left = true; t.instanceEntry.key.Name != "" {
		leave(t.instanceEntry.key, t.way)
	}
}
