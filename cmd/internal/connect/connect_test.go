package connect

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

func TestTheGrantingCommandKeepsAUsersNameWhole(t *testing.T) {
	for _, user := range []string{"ann@example.com", "https://issuer.example/v2#ann", `Ann O'Neil $(id) "100%"`} {
		command := portForwardGrant("home").command(user)
		out, err := exec.CommandContext(t.Context(), "sh", "-c", `kubectl() { printf '%s\n' "$@"; }; `+command).Output()
		args := strings.Split(strings.TrimSpace(string(out)), "\n")
		if err != nil || len(args) != 9 || args[8] != user || strings.ContainsAny(args[4], "/%") {
			t.Errorf("%s: got %q, %v", command, args, err)
		}
	}
}

func TestPortForwardsTakeTheReadyReplicasInTurn(t *testing.T) {
	endpoint := func(pod string, ready bool) discoveryv1.Endpoint {
		return discoveryv1.Endpoint{TargetRef: &corev1.ObjectReference{Name: pod}, Conditions: discoveryv1.EndpointConditions{Ready: &ready}}
	}
	slice := discoveryv1.EndpointSlice{
		Ports:     []discoveryv1.EndpointPort{{Name: new("health"), Port: new(int32(1))}, {Name: new("tunnel"), Port: new(int32(2))}},
		Endpoints: []discoveryv1.Endpoint{endpoint("a", true), endpoint("draining", false), endpoint("b", true), {}},
	}
	var f forwarder
	next := func() replica { return f.next(readyReplicas([]discoveryv1.EndpointSlice{slice, slice})) } // one for each family
	for range 3 {
		if got := []replica{next(), next()}; !slices.Contains(got, replica{"a", 2}) || !slices.Contains(got, replica{"b", 2}) {
			t.Fatalf("got %v", got)
		}
	}
	slice.Endpoints[0] = endpoint("new", true)
	if got := next(); got.pod != "new" || len(f.dialled) != 2 {
		t.Errorf("got %v, and it remembers %v", got, f.dialled)
	}
}
