package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// Instance is one agent, and the replicas that it holds tunnels to.
type Instance struct {
	v1alpha1.Instance

	Replicas []string `json:"replicas"`
}

// Instances merges the replicas' lists, and sorts by name. An agent is ready if any replica says so.
func Instances(gateways []v1alpha1.GatewayStatus) []Instance {
	merged := []Instance{}
	for _, g := range gateways {
		for _, in := range g.Instances {
			i := slices.IndexFunc(merged, func(m Instance) bool { return m.ID == in.ID })
			if i < 0 {
				i, merged = len(merged), append(merged, Instance{})
			}
			if !merged[i].Ready {
				merged[i].Instance = in
			}
			merged[i].Replicas = append(merged[i].Replicas, g.Name)
			slices.Sort(merged[i].Replicas)
		}
	}
	slices.SortFunc(merged, func(a, b Instance) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return merged
}

// FirstToExpire returns the instance whose token ends first, or nil if none is known to have one.
func FirstToExpire(instances []Instance) (first *Instance) {
	for i, in := range instances {
		if in.TokenExpires != nil && (first == nil || in.TokenExpires.Before(first.TokenExpires)) {
			first = &instances[i]
		}
	}
	return first
}

// TimeLeft says how long the instance's credential lasts, in a word.
func (in Instance) TimeLeft() string {
	switch {
	case in.TokenExpires != nil:
		return duration.HumanDuration(max(time.Until(in.TokenExpires.Time), 0))
	case in.Machine != "":
		return "never"
	}
	return "<unknown>" // to an older replica, or an older CRD
}

// Expiry completes "its credential expires".
func (in Instance) Expiry() string {
	if in.TokenExpires == nil {
		return in.TimeLeft()
	}
	return fmt.Sprintf("in %s (%s)", in.TimeLeft(), in.TokenExpires.UTC().Format(time.RFC3339))
}
