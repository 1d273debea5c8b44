package plan

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/discovery/fixture"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

func TestServicesThatShareAPortNameCannotMeanDifferentPorts(t *testing.T) {
	m, w := discovery.New(), fixture.Member("shop/hello", fixture.Declared("http", 80), fixture.Declared("admin", 81))
	fixture.Selecting(m, "shop/a", "web", 80, intstr.FromInt32(8080))
	fixture.Selecting(m, "shop/b", "web", 81, intstr.FromInt32(8081))
	fixture.Selecting(m, "shop/c", "", 80, intstr.FromInt32(mtls.HBONEPort))
	fixture.Selecting(m, "shop/d", "", 82, intstr.FromString("nowhere"))
	fixture.Selecting(m, "other/e", "http", 80, intstr.FromInt32(80))

	e := EntryOf(m, w)
	want := map[string]string{"a.shop.svc.x:80": "http", "b.shop.svc.x:81": "http", "10.96.0.9:80": "http", "10.96.0.9:81": "http"}
	if diff := cmp.Diff(want, e.Authorities(nil, "x")); diff != "" {
		t.Error(diff)
	}
	if len(e.Mismatches) != 3 || !strings.Contains(e.Mismatches[0], "shop/b leads to http and not to admin") ||
		!strings.Contains(e.Mismatches[1], "shop/c") || !strings.Contains(e.Mismatches[2], "shop/d") {
		t.Errorf("the mismatches are %q", e.Mismatches)
	}
}

func TestSpecLabelsCannotClaimAnotherWorkloadsService(t *testing.T) {
	m, victim, thief := discovery.New(), fixture.Member("shop/hello", fixture.Declared("http", 80)), fixture.Member("shop/thief", fixture.Declared("http", 80))
	thief.Spec.Labels = map[string]string{v1alpha1.LabelWorkload: "hello"}
	m.SetWorkload(victim.Key, victim)
	m.SetWorkload(thief.Key, thief)
	if got := m.SelectedBy(discovery.TrimService(NewService(victim, fixture.Addrs("10.0.0.1")))); len(got) != 1 || got[0] != victim {
		t.Errorf("its Service selects %v", got)
	}
}

func TestEntryServiceNamesAreValidAndDistinct(t *testing.T) {
	long, seen := strings.Repeat("n", 63), map[string]bool{}
	for _, name := range []string{"a-b/c", "a/b-c", "a/b.c", "1/2", long + "/a", long + "/b"} {
		entrySvc := discovery.EntryServiceName(fixture.Key(name))
		if faults := validation.IsDNS1035Label(entrySvc); len(faults) > 0 || seen[entrySvc] {
			t.Errorf("%s gets %s: %v", name, entrySvc, faults)
		}
		seen[entrySvc] = true
	}
}

func TestAnEntryOutlastsADrainingReplicaButNotADrainingAgent(t *testing.T) {
	byEntry := func(e discovery.Endpoint) []*discovery.Slice {
		return []*discovery.Slice{{ForEntry: true, Endpoints: []discovery.Endpoint{e}}}
	}
	ready, terminating := discovery.Endpoint{Ready: true, Serving: true}, discovery.Endpoint{Serving: true, Terminating: true}
	for name, c := range map[string]struct {
		slices          []*discovery.Slice
		instances, want int32
	}{
		"nothing is published":      {nil, 2, 0},
		"only a plain slice is":     {[]*discovery.Slice{{Endpoints: []discovery.Endpoint{ready}}}, 2, 0},
		"status lags":               {byEntry(ready), 0, 1},
		"three instances are ready": {byEntry(ready), 3, 3},
		"the replica drains":        {byEntry(terminating), 2, 2},
		"the agent drains":          {byEntry(terminating), 0, 0},
	} {
		w := fixture.Member("shop/hello")
		w.Status.Gateways = []v1alpha1.GatewayStatus{{ReadyInstances: c.instances}}
		if got := EntryWeight(w, c.slices); got != c.want {
			t.Errorf("when %s, the weight is %d, want %d", name, got, c.want)
		}
	}
}
