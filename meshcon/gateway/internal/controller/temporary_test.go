package controller

import (
	"testing"
	"time"

	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// margin covers the reaper's interval, and the time that the rig takes to settle.
const margin = 10 * time.Second

func temporary(w *v1alpha1.RemoteWorkload) {
	w.Labels, w.Spec.Ports = map[string]string{v1alpha1.LabelTemporary: "true"}, nil
}

// agentOn is the entry of a replica that has a tunnel. Its app is not ready, which makes no difference.
func agentOn(replica string) v1alpha1.GatewayStatus {
	return v1alpha1.GatewayStatus{Name: replica, Instances: []v1alpha1.Instance{{ID: "laptop"}}}
}

// expectAfter lets time pass, in which the mirror learns nothing, and checks whether the workload is left.
func (r *rig) expectAfter(wait time.Duration, name string, left bool) {
	r.t.Helper()
	time.Sleep(wait)
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := r.workloads[name] != nil; got != left {
		r.t.Fatalf("after another %v, that %s exists is %v", wait, name, got)
	}
}

// expectFullWait checks that the workload's ten minutes have just begun.
func (r *rig) expectFullWait(name string) {
	r.t.Helper()
	r.expectAfter(10*time.Minute-margin, name, true)
	r.expectAfter(2*margin, name, false)
}

func TestOnlyAWorkloadThatIsMarkedTemporaryIsDeleted(t *testing.T) {
	test(t, func(_ *testing.T, r *rig) {
		r.apply("marked", temporary)
		r.apply("plain")
		r.apply("false", temporary, func(w *v1alpha1.RemoteWorkload) { w.Labels[v1alpha1.LabelTemporary] = "false" })
		r.apply("kept", temporary)
		r.start()
		r.apply("kept", func(w *v1alpha1.RemoteWorkload) { w.Labels = nil })
		r.settle()
		r.expectFullWait("marked")
		for _, name := range []string{"plain", "false", "kept"} {
			r.expectAfter(time.Hour, name, true)
		}
	})
}

func TestATunnelOnAnyReplicaKeepsATemporaryWorkload(t *testing.T) {
	test(t, func(_ *testing.T, r *rig) {
		r.apply("tmp", temporary)
		r.start()
		r.expectAfter(9*time.Minute, "tmp", true)
		r.report("tmp", agentOn("b"))
		r.settle()
		r.expectAfter(time.Hour, "tmp", true)

		// A refusal is no tunnel, and does not restart the timer.
		r.report("tmp")
		r.settle()
		r.expectAfter(5*time.Minute, "tmp", true)
		r.report("tmp", v1alpha1.GatewayStatus{Name: "b", LastRefusal: &v1alpha1.Refusal{Reason: "bad_token"}})
		r.settle()
		r.expectAfter(5*time.Minute-margin, "tmp", true)
		r.expectAfter(2*margin, "tmp", false)
	})
}

func TestTheTenMinutesStartAgain(t *testing.T) {
	for name, event := range map[string]func(*rig){
		"under a new leader": func(r *rig) {
			r.stop()
			r.start()
		},
		"after an outage of the API server": func(r *rig) {
			r.locked(func() { r.outage = true })
			r.expectAfter(time.Hour, "tmp", true)
			r.locked(func() { r.outage = false })
		},
		"for a new workload of the same name": func(r *rig) {
			r.apply("tmp", func(w *v1alpha1.RemoteWorkload) { w.UID = "another" })
			r.settle()
		},
		"after a tunnel too short to be listed": func(r *rig) {
			r.report("tmp", v1alpha1.GatewayStatus{Name: "b", Left: true})
			r.report("tmp")
			r.settle()
		},
	} {
		t.Run(name, func(t *testing.T) {
			test(t, func(_ *testing.T, r *rig) {
				r.apply("tmp", temporary)
				r.start()
				r.expectAfter(9*time.Minute, "tmp", true)
				event(r)
				r.expectFullWait("tmp")
			})
		})
	}
}

func TestALaggingMirrorDeletesNoWorkloadThatHasATunnel(t *testing.T) {
	test(t, func(t *testing.T, r *rig) {
		r.apply("tmp", temporary)
		r.start()
		r.report("tmp", agentOn("b"))
		r.expectAfter(time.Hour, "tmp", true)
		r.locked(func() {
			if r.conflicts == 0 {
				t.Error("no deletion was tried, so the mirror did not lag")
			}
		})
	})
}
