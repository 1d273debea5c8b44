package tunnel

import (
	"slices"
	"testing"
)

func TestAnAimTakesOnlyTheReplicasThatItIsFor(t *testing.T) {
	for name, c := range map[string]struct {
		aim  Aim
		want []string
	}{
		"none":    {nil, []string{"a", "b", "c"}},
		"only":    {Only("b"), []string{"b"}},
		"any but": {AnyBut([]string{"a", "c"}), []string{"b"}},
	} {
		aim := AimIn(append(c.aim.Protocols(), "http/1.1"))
		if got := slices.DeleteFunc([]string{"a", "b", "c"}, func(r string) bool { return !aim.Takes(r) }); !slices.Equal(got, c.want) {
			t.Errorf("%s takes %q, want %q", name, got, c.want)
		}
	}
}

// Replicas and agents of different versions must agree on it.
func TestAnAimKeepsItsForm(t *testing.T) {
	if got, want := Only("abc").Protocols(), []string{"h2", "meshcon-only/ba7816bf8f01cfea"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
