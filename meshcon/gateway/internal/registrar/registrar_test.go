package registrar

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/telemetry"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

func TestAWorkloadThatHadToBeTakenBackIsKept(t *testing.T) {
	h := handovers{takenBack: map[discovery.Key]bool{}}
	for i, step := range []struct{ hasSuccessor, handsOver bool }{{false, false}, {true, true}, {true, true}, {false, false}, {true, false}} {
		if got := h.decide(discovery.Key{Name: "hello"}, step.hasSuccessor); got != step.handsOver {
			t.Errorf("step %d: got %v", i, got)
		}
	}
}

func TestTheLargestEntriesOfTwentyReplicasFitInOneObject(t *testing.T) {
	w := &discovery.Workload{Meta: discovery.Meta{Key: discovery.Key{Namespace: "shop", Name: "hello"}}}
	var ports []tunnel.Port
	for i := range 64 {
		ports = append(ports, tunnel.Port{Name: fmt.Sprintf("%063d", i)})
		w.Spec.Ports = append(w.Spec.Ports, v1alpha1.Port{Name: ports[i].Name})
	}
	mirror, agents := discovery.New(), roster.New()
	mirror.SetWorkload(w.Key, w)
	for i := range 200 {
		agents.Add(w.Key, &roster.Way{Instance: fmt.Sprintf("%064d", i), Name: strings.Repeat("<", 100), Ports: ports}, tunnel.State{Reason: strings.Repeat("<", 300)})
	}
	r := newTestReporter(t, mirror, agents)
	long := strings.Repeat("<", 1<<20)
	r.setProblem(w.Key, publishing, errors.New(long))
	r.Refused(w.Key, long, refusal.New(refusal.Forbidden, "%s", long))

	entry, _ := r.notes[w.Key].entryFor(w, agents.View(w.Key))
	text, err := json.Marshal(entry)
	if err != nil || len(entry.Instances) == 0 || 20*len(text) > 1536<<10 {
		t.Errorf("an entry lists %d instances in %d bytes: %v", len(entry.Instances), len(text), err)
	}
}

func newTestReporter(t *testing.T, mirror *discovery.Mirror, agents *roster.Roster) *Reporter {
	log := slog.New(slog.DiscardHandler)
	r := NewReporter(ReporterConfig{Mirror: mirror, Roster: agents, Telemetry: telemetry.New(log, false), Log: log})
	t.Cleanup(r.Close)
	return r
}
