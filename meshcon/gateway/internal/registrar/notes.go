package registrar

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

const (
	// A refusal stays in status for refusalLife. Its repeats move its time only after refusalRepeat.
	refusalLife   = time.Hour
	refusalRepeat = time.Minute
	// leftLife is how long an entry says that its agents have left, for the leader to see.
	leftLife = 10 * time.Second
	// maxText bounds each text of an entry, in characters.
	maxText = 1024
)

// A task is a part of the registrar's work that can have a problem.
type task int

const (
	publishing task = iota
	withdrawing
	tasks
)

// notes are what an entry holds beside the roster's instances.
type notes struct {
	entry    v1alpha1.GatewayStatus
	problems [tasks]string
	// emptied is when the last instance went, or zero while there is one.
	emptied time.Time
	history history
}

// note edits a workload's notes, if it exists, and has its status looked at.
func (r *Reporter) note(key discovery.Key, edit func(*notes)) {
	if r.Mirror.Workload(key) != nil {
		r.mu.Lock()
		edit(r.notesOf(key))
		r.mu.Unlock()
		r.Changed(key)
	}
}

func (r *Reporter) notesOf(key discovery.Key) *notes {
	if r.notes[key] == nil {
		r.notes[key] = &notes{}
	}
	return r.notes[key]
}

// Note changes what this replica says of a workload. The edit must replace
// whatever it changes behind a pointer, and must not block.
func (r *Reporter) Note(key discovery.Key, edit func(*v1alpha1.GatewayStatus)) {
	r.note(key, func(n *notes) { edit(&n.entry) })
}

// Refused records that a verified identity was turned away from a workload.
func (r *Reporter) Refused(key discovery.Key, identity string, refused *refusal.Error) {
	now := time.Now().Truncate(time.Second) // as the API stores it
	next := &v1alpha1.Refusal{Time: metav1.NewTime(now), Identity: safetext.Printable(identity, maxText), Reason: string(refused.Reason), Message: refused.ForOwner()}
	r.Note(key, func(e *v1alpha1.GatewayStatus) {
		last := e.LastRefusal
		if last == nil || last.Identity != next.Identity || last.Message != next.Message || now.Sub(last.Time.Time) >= refusalRepeat {
			e.LastRefusal = next
		}
	})
}

func (r *Reporter) setProblem(key discovery.Key, t task, problem error) {
	// Of several joined errors, the first is enough to act on.
	if joined, ok := problem.(interface{ Unwrap() []error }); ok {
		problem = joined.Unwrap()[0]
	}
	text := ""
	if problem != nil {
		text = safetext.Printable(problem.Error(), maxText)
	}
	r.note(key, func(n *notes) { n.problems[t] = text })
}

// instanceProblem returns what keeps one of a workload's machines from its own Service. It needs the lock.
func (r *Reporter) instanceProblem(key discovery.Key) string {
	var problems []string
	for _, w := range r.Mirror.InstancesOf(key) {
		if n := r.notes[w.Key]; n != nil {
			if problem := cmp.Or(n.problems[:]...); problem != "" {
				problems = append(problems, safetext.Printable("for Service "+w.Instance.Machine+": "+problem, maxText))
			}
		}
	}
	if len(problems) == 0 {
		return ""
	}
	return slices.Min(problems) // the same one each time
}

// rosterChanged notes whether the last instances are stopping cleanly. That does not count
// if their apps were already down, since the workload then has an outage either way.
func (n *notes) rosterChanged(c roster.Change) {
	staying := func(m roster.Member) bool { return !m.State.Draining }
	healthy := func(m roster.Member) bool { return m.State.Ready }
	switch before, after := c.Before.Instances, c.After.Instances; {
	case len(after) > 0:
		n.emptied = time.Time{}
		n.entry.Left = !slices.ContainsFunc(after, staying) && (n.entry.Left || slices.ContainsFunc(after, healthy))
	case len(before) > 0:
		n.emptied = time.Now()
	}
}

// entryFor returns this replica's entry, without its name, and how soon time alone will change it.
func (n *notes) entryFor(w *discovery.Workload, view *roster.View) (entry v1alpha1.GatewayStatus, expires time.Duration) {
	entry = n.entry
	entry.Problem = cmp.Or(n.problems[:]...)
	entry.Instances, entry.ReadyInstances = instances(w, view)
	if entry.LastRefusal != nil {
		expires = refusalLife - time.Since(entry.LastRefusal.Time.Time)
		if expires <= 0 {
			entry.LastRefusal = nil
		}
	}
	if entry.Left && !n.emptied.IsZero() {
		left := leftLife - time.Since(n.emptied)
		entry.Left = left > 0
		if entry.Left {
			expires = left
		}
	}
	return entry, expires
}
