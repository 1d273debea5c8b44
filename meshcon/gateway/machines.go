package gateway

import (
	"context"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/admission"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/enrol"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/fleet"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
)

func newMachines(b *base, members *fleet.Fleet, cert certificate) (admission.Machines, error) {
	enrolling, err := kube.NewClient(b.cfg.Kubernetes, enrolQPS)
	if err != nil {
		return admission.Machines{}, err
	}
	noting, err := kube.NewClient(b.cfg.Kubernetes, lastSeenQPS)
	if err != nil {
		return admission.Machines{}, err
	}
	sightings := enrol.NewSightings(noting, b.mirror)
	b.tasks = append(b.tasks, infallible(func(ctx context.Context) { sightings.Run(ctx, b.log) }))
	b.closers = append(b.closers, sightings.Close)
	desk := &enrol.Desk{Client: enrolling, Mirror: b.mirror, Connected: members.Connected, Log: b.log}
	return admission.Machines{Desk: desk, Sightings: sightings, Roots: cert.roots}, nil
}
