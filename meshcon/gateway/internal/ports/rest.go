package ports

import (
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/network"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/pkg/relay"
)

// beginRest closes a slot's listener, and frees the slot after the rest.
func (t *Table) beginRest(s *slot) {
	s.close()
	t.after(s, t.rest, t.endRest)
	if !s.mark.isUDP() {
		return
	}
	watcher, err := network.ListenUDP(t.cfg.Flows(discovery.Key{}), t.cfg.Hosts.Addrs(s.number)...)
	if err != nil {
		t.cfg.Log.Warn("cannot tell whether a withdrawn UDP port still has senders", "port", s.number, "error", err)
		return
	}
	s.watcher = watcher
	t.serving.Go(func() { watcher.Serve(relay.Reset) })
}

func (t *Table) endRest(s *slot) {
	if s.watcher != nil {
		if silence := time.Since(s.watcher.LastHeard()); silence < t.rest {
			t.after(s, t.rest-silence, t.endRest)
			return
		}
	}
	s.close()
	t.free(s)
}
