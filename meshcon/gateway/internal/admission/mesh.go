package admission

import (
	"context"
	"maps"
	"reflect"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/wake"
)

// signInterval is the least time between two certificates for one tunnel.
const signInterval = time.Second

// A MeshAuthority gives agents what they need to take callers from an Istio mesh.
type MeshAuthority interface {
	// AgentConfig returns the identity, roots and policies for a workload's agents.
	AgentConfig(*discovery.Workload) tunnel.MeshConfig
	Sign(ctx context.Context, workload discovery.Key, request tunnel.Sign) tunnel.Certificate
}

// MeshChanged says that a workload's [MeshAuthority.AgentConfig] may have changed. It does not block.
func (s *Server) MeshChanged(workload discovery.Key) {
	for _, t := range s.sessionsOf(s.Mirror.Declared(workload)) {
		wake.Nudge(t.changed)
	}
}

func (t *session) sendMeshConfig(w *discovery.Workload) error {
	if t.server.Mesh == nil {
		return nil
	}
	mesh := t.server.Mesh.AgentConfig(w)
	if own := t.instance(); own != nil && mesh.Routes != nil {
		maps.Copy(mesh.Routes, t.server.Mesh.AgentConfig(own).Routes)
	}
	if reflect.DeepEqual(mesh, t.mesh) {
		return nil
	}
	t.mesh = mesh
	return t.control.Send(tunnel.Message{Mesh: &mesh})
}

// sign answers requests for certificates. It has a goroutine of its own, so
// that a slow istiod cannot hold up a change of policy.
func (t *session) sign() error {
	for {
		select {
		case <-t.ctx.Done():
			return nil
		case request := <-t.requests:
			answer := t.server.Mesh.Sign(t.ctx, t.workload, request)
			if err := t.control.Send(tunnel.Message{Certificate: &answer}); err != nil {
				return err
			}
		}
		select {
		case <-t.ctx.Done():
		case <-time.After(signInterval):
		}
	}
}
