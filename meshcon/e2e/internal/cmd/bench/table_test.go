package main

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestATargetIsJudgedByTheMedianOfSameRoundRatios(t *testing.T) {
	results := newTable("Title")
	speed := figure{"Speed", []target{atLeast(1.25, haproxy), atLeast(1, openSSH)}}
	// The ratio of the medians would be 2.
	for _, round := range [][2]float64{{100, 100}, {200, 100}, {12345, 12345}} {
		results.add(speed, ours, round[0])
		results.add(speed, haproxy, round[1])
	}
	results.add(figure{"Memory", []target{atMost(16, "")}}, ours, 15.96)
	wrapped := figure{"Wrapped", []target{atLeast(0.5, ours).of(haproxy)}}
	results.add(wrapped, ours, 100)
	results.add(wrapped, haproxy, 40)
	want := `
### Title

| | meshcon | HAProxy | Target |
|---|---|---|---|
| Speed | 200 (100–12300) | 100 (100–12300) | at least 1.25 × HAProxy: 1 (1–2), **missed** |
| Memory | 16 |  | at most 16: met |
| Wrapped | 100 | 40 | HAProxy at least 0.5 × meshcon: 0.4, **missed** |
`
	if diff := cmp.Diff(want, results.String()); diff != "" {
		t.Error(diff)
	}
}
